"""Read HTML: the paragraphs and lists that a reader sees, without the markup."""

import html.parser
import itertools
import re
import string
from collections.abc import Iterator
from typing import Any, NamedTuple

from boid_jax.errors import UserError
from boid_jax.text.formats import plain
from boid_jax.text.paragraph import Line, Passage, flag
from boid_jax.text.sentences import ends_sentence, split_sentences
from boid_jax.text.wrapping import unwrap

_SKIPPED = {"title", "script", "style", "template", "svg", "pre", "nav", "footer", "button", "del"}
_SKIPPED |= {"select", "textarea", "rt", "rp", "noscript", "iframe", "video", "audio", "canvas"}
_SKIPPED |= {"object", "datalist", "annotation", "annotation-xml"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6", "hr", "caption", "summary"}
_BLOCKS = {"p", "div", "blockquote", "section", "article", "main", "header", "aside", "body", "dl"}
_BLOCKS |= {"dt", "dd", "figure", "figcaption", "address", "details", "form", "table", "tr"}
_INLINE = {"a", "abbr", "b", "br", "cite", "code", "em", "font", "i", "img", "ins", "kbd", "mark"}
_INLINE |= {"q", "s", "small", "span", "strong", "sub", "sup", "u"}
TEXT_TAGS = _HEADINGS | _BLOCKS | _INLINE | {"ol", "ul", "li", "td", "th"}
_BLOCKS_AND_HEADINGS = _BLOCKS | _HEADINGS
# Elements that have no content and no end tag.
_VOID = {"area", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
# Elements whose end tag may be left out, with the start tags that end them.
_IMPLICITLY_ENDED_BY = {"p": TEXT_TAGS - _INLINE, "li": {"li"}, "tr": {"tr"}}
_IMPLICITLY_ENDED_BY |= dict.fromkeys(("td", "th", "dt", "dd"), {"td", "th", "tr", "dt", "dd"})
_IMPLICITLY_ENDED_BY |= dict.fromkeys(("rt", "rp"), {"rt", "rp", "rb"})
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SHOWING_STYLE = re.compile(r"display\s*:\s*+(?!none)")
_CSS_COMMENT_OR_AT_RULE = re.compile(r"/\*.*?(\*/|$)|@[^{;]*\{.*?(\}\s*\}|$)", re.DOTALL)
_TAG_START = re.compile(r"<[a-zA-Z/!?]")
_BULLET = "•"
_ITEM_DIGITS = 3  # A longer number would not be taken for a label.
_ALPHABETS = {"a": string.ascii_lowercase, "A": string.ascii_uppercase}  # by a list's `type`
_LINE_DIGITS = 9  # the most that are read of a line's number
# Two of Unicode's noncharacters enclose the text of a <sup> until its line is complete.
_SUP_START, _SUP_END = "\ufdd2", "\ufdd3"
_RAISED = f"{_SUP_START}[^{_SUP_START}]*?{_SUP_END}"
_CITATION = re.compile(
    rf" ?{_SUP_START} ?\[[^{_SUP_START}]*?\] ?{_SUP_END}"  # in brackets
    rf"|(?<=[.,;:!?…。\"”])(?:{_RAISED}| {_RAISED}(?!\w))"  # after punctuation
    # After a long word, or after the bracket or quote that closes a sentence.
    rf"|(?:(?<=[^\W\d]{{4}})|(?<=[.!?][)’'])){_SUP_START}[\d, –*†‡-]+{_SUP_END}"
)
# A soft hyphen at a line's end stays, so that its word is joined later.
_INVISIBLE = re.compile(f"[{_SUP_START}{_SUP_END}]|\xad(?!$)")
_EXPONENT = re.compile(rf"{_SUP_START}([-−+]?\d+){_SUP_END}")
_SUPERSCRIPTS = str.maketrans("0123456789-−+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁺")


class OnlyMarkup(UserError):
    """A document has no running text."""


class _OpenTag(NamedTuple):
    name: str
    line: int


def read_html(text: str, name: str, language: str) -> Iterator[Passage]:
    """Yield the paragraphs of an HTML page.

    If every paragraph is a single sentence, the sentences under each heading form one paragraph.
    """
    sections = [list(plain.gather_lists(blocks, name)) for blocks in _parse(text, name)]
    passages = list(itertools.chain.from_iterable(sections))
    if text.strip() and not passages:
        raise OnlyMarkup(
            f"{name}: it holds only headings, code or other markup; to read it as plain text, "
            f"set {flag('format')} to prose or lines"
        )
    if not all(_is_one_sentence(passage, language) for passage in passages):
        yield from passages
        return
    for section in filter(None, sections):
        yield Passage("sentences", [_join(passage.lines) for passage in section])


def _parse(text: str, name: str) -> list[list[Passage]]:
    """Return the paragraphs under each heading of an HTML page, or refuse the page as broken."""
    page = _Page()
    try:
        page.feed(text)
        # `rawdata` is the text left unparsed. If it opens a tag, `close` would take quadratic time.
        if _TAG_START.match(page.rawdata):
            raise UserError(f"{name}, line {page.line}: a tag or comment is not closed")
        page.close()
    except AssertionError as error:  # The parser raises this for a bad declaration.
        raise UserError(f"{name}, line {page.line}: broken HTML ({error})") from error
    page.end_passage()
    # An unclosed <script>, or another element whose content is skipped, hides all that follows.
    for tag in page.skipped_tags:
        needs_end_tag = tag.name not in _IMPLICITLY_ENDED_BY
        if needs_end_tag:
            raise UserError(f"{name}, line {tag.line}: <{tag.name}> is not closed")
    return page.sections


def _join(lines: list[Line]) -> Line:
    """Join wrapped lines into one line, which has the number of the first."""
    return Line(lines[0].number, unwrap("\n".join(line.text for line in lines)))


def _is_one_sentence(passage: Passage, language: str) -> bool:
    """Whether a passage is a single sentence, and not a list or some unpunctuated lines."""
    if passage.kind != "text":
        return False
    if len(passage.lines) > 1 and not ends_sentence(passage.lines[-1].text):
        return False
    return len(split_sentences(_join(passage.lines).text, language)) == 1


def _clean(text: str) -> str:
    """Collapse spaces, drop citation marks and soft hyphens, and write exponents as in "m²"."""
    text = re.sub("[ \t]+", " ", text)
    text = text.replace(_SUP_END + _SUP_START, "")  # Merge adjacent <sup> elements.
    text = _CITATION.sub("", text)
    text = _EXPONENT.sub(lambda found: found[1].translate(_SUPERSCRIPTS), text)
    return _INVISIBLE.sub("", text).strip()


class _Page(html.parser.HTMLParser):
    """Collects passages, in sections that headings divide.

    A paragraph, a list or a table's row becomes a passage. Its text is pending until the end of
    each list item, cell or paragraph.

    In converted Markdown, `<line n=...>` gives the line in the source, `data-label` gives a list
    item's label, and `data-first` starts a new list.

    Attributes:
        sections: The passages so far.
        skipped_tags: The open tags, from the outermost tag whose content is not read.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sections: list[list[Passage]] = [[]]
        self.skipped_tags: list[_OpenTag] = []
        self._hidden_selectors = {".sr-only", ".visually-hidden"}
        # The current list item, cell or paragraph, as each line's number and pieces of text.
        self._pending_lines: list[tuple[int, list[str]]] = []
        self._passage_lines: list[Line] = []  # the finished lines of the current passage
        self._open_lists: list[Iterator[str]] = []  # the labels to come, for each open list
        self._item_label = ""
        self._line_offset = 0  # from a line of the HTML to the line of its Markdown
        self._in_heading = False
        self._in_cell = False
        self._after_line_break = False

    @property
    def line(self) -> int:
        """The line in the source that the parser has reached."""
        return self.getpos()[0] + self._line_offset

    def handle_starttag(self, tag: str, attrs: list[tuple[str, Any]]) -> None:
        """Skip an element that is not read, or else open a list, an item or another element."""
        attributes = {name: value or "" for name, value in attrs}
        # A start tag may end a skipped element that needs no end tag, as one <li> ends another.
        while self.skipped_tags and tag in _IMPLICITLY_ENDED_BY.get(self.skipped_tags[-1].name, ()):
            self.skipped_tags.pop()
        if tag == "line" and attributes.get("n", "").isdecimal():  # our tag in converted Markdown
            source_line = int(attributes["n"][:_LINE_DIGITS])
            self._line_offset = source_line - self.getpos()[0]
        elif self.skipped_tags or tag in _SKIPPED or self._is_hidden(tag, attributes):
            if tag not in _VOID:
                self.skipped_tags.append(_OpenTag(tag, self.line))
        elif tag in ("ol", "ul"):
            self._start_list(_labels(tag, attributes))
        elif tag == "li":
            self._start_item(attributes)
        else:
            self._handle_other_tag(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        """Close an element. `skipped_tags` has the open elements whose content is not read."""
        skipped_names = [each.name for each in self.skipped_tags]
        if tag in skipped_names:
            while self.skipped_tags.pop().name != tag:
                pass  # The tags that were left open inside this tag end with it.
            return
        if skipped_names:
            # A hidden <li> or <p> needs no end tag, so the end of its parent closes it too.
            outermost_skipped = skipped_names[0]
            needs_end_tag = outermost_skipped not in _IMPLICITLY_ENDED_BY
            may_be_parent = tag not in _INLINE and tag not in _VOID
            if needs_end_tag or not may_be_parent:
                return
            self.skipped_tags.clear()
        if tag in ("ol", "ul") and self._open_lists:
            self._end_list()
        else:
            self._handle_other_tag(tag, opens=False)

    def handle_data(self, data: str) -> None:
        """Add text to the lines of the current item, cell or paragraph, unless it is skipped."""
        if self.skipped_tags and self.skipped_tags[-1].name == "style":
            self._hidden_selectors.update(_hidden_selectors(data))
        if self.skipped_tags or self._in_heading:
            return
        for number, text in enumerate(data.split("\n"), self.line):
            if self._pending_lines and not self._after_line_break:
                last_number, pieces = self._pending_lines[-1]
                # Only a higher number starts a new line. A lower one is possible, for example after
                # "&#10;", which is a line break in `data` but not in the source.
                if number <= last_number:
                    pieces.append(text)
                    continue
            self._pending_lines.append((number, [text]))
            self._after_line_break = False

    def _is_hidden(self, tag: str, attributes: dict[str, str]) -> bool:
        """Whether an element's attributes, or the page's style sheet, hide the element."""
        if "hidden" in attributes or (tag == "dialog" and "open" not in attributes):
            return True
        style = attributes.get("style", "")
        if _HIDING_STYLE.search(style):
            return True
        if "display" in style:  # The element's own style outranks the sheet.
            return False
        selectors = [f".{name}" for name in attributes.get("class", "").split()]
        if "id" in attributes:
            selectors.append(f"#{attributes['id']}")
        # A rule may name the class or the id alone, as ".note", or with the tag, as "p.note".
        return any({each, tag + each} & self._hidden_selectors for each in selectors)

    def _start_list(self, labels: Iterator[str]) -> None:
        """Open a list. The items of a nested list join the outer list's passage."""
        if self._open_lists:
            self._flush_text()
        else:
            self.end_passage()
        self._open_lists.append(labels)

    def _end_list(self) -> None:
        """Close the innermost list. Only the outermost list ends a passage."""
        if len(self._open_lists) > 1:
            self._flush_text()
        else:
            self.end_passage()
        self._open_lists.pop()

    def _start_item(self, attributes: dict[str, str]) -> None:
        """Finish the item before, and choose the label of the item that an `<li>` opens.

        In HTML that was converted from Markdown, `read_markdown` sets two attributes: `data-first`
        on an item that starts a new list, and `data-label` to the label that the author typed.
        """
        if "data-first" in attributes:
            self.end_passage()
        else:
            self._flush_text()
        if attributes.get("data-label"):
            self._item_label = attributes["data-label"]
        elif self._open_lists:
            self._item_label = next(self._open_lists[-1])  # Each open list yields its labels.
        else:
            self._item_label = _BULLET

    def _handle_other_tag(self, tag: str, opens: bool) -> None:
        """Handle a tag that delimits a superscript, a line, a cell, a paragraph or a heading.

        `opens` is true for a start tag, and false for an end tag.
        """
        if tag == "sup":
            self.handle_data(_SUP_START if opens else _SUP_END)
        elif tag == "br" or (self._open_lists and tag in _BLOCKS_AND_HEADINGS):
            self._after_line_break = True  # Inside a list item, even <p> only starts a line.
        elif tag in ("td", "th"):
            self._flush_text()
            self._in_cell = opens
            self._in_heading = False
        elif tag in _BLOCKS_AND_HEADINGS:
            self.end_passage()
            # <hr> starts a section as a heading does, but it has no text and no end tag.
            encloses_heading = tag in _HEADINGS and tag != "hr"
            self._in_heading = opens and encloses_heading
            if tag in ("tr", "table"):
                self._in_cell = False
            if tag in _HEADINGS:
                self.sections.append([])

    def _flush_text(self) -> None:
        """Move the text of the current list item, cell or paragraph into the current passage.

        A table's cell is dropped unless it ends like a sentence.
        """
        cleaned = [Line(number, _clean("".join(pieces))) for number, pieces in self._pending_lines]
        self._pending_lines = []
        lines = [line for line in cleaned if line.text]
        if not lines:
            return
        if self._open_lists or self._item_label:
            # A list item becomes one line, which starts with its label.
            number, text = _join(lines)
            self._passage_lines.append(Line(number, f"{self._item_label or _BULLET} {text}"))
            self._item_label = ""
        elif not self._in_cell or ends_sentence(lines[-1].text):
            self._passage_lines += lines

    def end_passage(self) -> None:
        """Finish the current paragraph, list or table row, and add it to the current section."""
        self._flush_text()
        if self._passage_lines:
            passage = Passage("sentences" if self._open_lists else "text", self._passage_lines)
            self.sections[-1].append(passage)
        self._passage_lines = []
        self._item_label = ""


def _hidden_selectors(css: str) -> Iterator[str]:
    """Yield the selectors whose elements a style sheet always hides.

    A selector does not count if only a rule under `@media` hides it, or if any rule shows it.
    """
    showing_rules = "".join(rule for rule in css.split("}") if _SHOWING_STYLE.search(rule))
    unconditional = _CSS_COMMENT_OR_AT_RULE.sub("", css)
    for rule in unconditional.split("}"):
        selectors, _, style = rule.partition("{")
        if _HIDING_STYLE.search(style):
            for selector in map(str.strip, selectors.split(",")):
                if selector not in showing_rules:
                    yield selector


def _labels(tag: str, attributes: dict[str, str]) -> Iterator[str]:
    """Yield, without end, the labels that a browser shows before the items of `<ol>` or `<ul>`."""
    start = attributes.get("start", "")[:_ITEM_DIGITS]
    alphabet = _ALPHABETS.get(attributes.get("type", ""), "")
    for number in itertools.count(int(start) if start.isdecimal() else 1):
        if tag == "ul" or number >= 10**_ITEM_DIGITS:
            yield _BULLET
        elif 1 <= number <= len(alphabet):
            yield f"{alphabet[number - 1]}."
        else:
            yield f"{number}."
