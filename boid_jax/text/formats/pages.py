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
_BREAKING = _BLOCKS | _HEADINGS
# Elements that have no content and no end tag.
_VOID = {"area", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
# Elements whose end tag may be left out, with the start tags that end them.
_ENDED_BY = {"p": TEXT_TAGS - _INLINE, "li": {"li"}, "tr": {"tr"}}
_ENDED_BY |= dict.fromkeys(("td", "th", "dt", "dd"), {"td", "th", "tr", "dt", "dd"})
_ENDED_BY |= dict.fromkeys(("rt", "rp"), {"rt", "rp", "rb"})
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SHOWING_STYLE = re.compile(r"display\s*:\s*+(?!none)")
_CSS_COMMENT_OR_AT_RULE = re.compile(r"/\*.*?(\*/|$)|@[^{;]*\{.*?(\}\s*\}|$)", re.DOTALL)
_TAG_START = re.compile(r"<[a-zA-Z/!?]")
_BULLET = "•"
_ITEM_DIGITS = 3  # A longer number would not be taken for a label.
_ALPHABETS = {"a": string.ascii_lowercase, "A": string.ascii_uppercase}  # by a list's `type`
_LINE_DIGITS = 9  # the most that are read of a line's number
# Two of Unicode's noncharacters enclose raised text until its line is complete.
_UP, _DOWN = "\ufdd2", "\ufdd3"
_RAISED = f"{_UP}[^{_UP}]*?{_DOWN}"
_CITATION = re.compile(
    rf" ?{_UP} ?\[[^{_UP}]*?\] ?{_DOWN}"  # in brackets
    rf"|(?<=[.,;:!?…。\"”])(?:{_RAISED}| {_RAISED}(?!\w))"  # after punctuation
    rf"|(?:(?<=[^\W\d]{{4}})|(?<=[.!?][)’'])){_UP}[\d, –*†‡-]+{_DOWN}"  # after a long word
)
# A soft hyphen at a line's end stays, so that its word is joined later.
_INVISIBLE = re.compile(f"[{_UP}{_DOWN}]|\xad(?!$)")
_EXPONENT = re.compile(rf"{_UP}([-−+]?\d+){_DOWN}")
_SUPERSCRIPTS = str.maketrans("0123456789-−+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁺")


class OnlyMarkup(UserError):
    """A document has no running text."""


class _OpenTag(NamedTuple):
    name: str
    line: int


def read_html(text: str, name: str, language: str) -> Iterator[Passage]:
    """Yield a page's paragraphs. If each is one sentence, those under one heading are joined."""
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
    """Return the blocks of text in each section of a page, or refuse the page as broken."""
    page = _Page()
    try:
        page.feed(text)
        # `rawdata` is the text left unparsed. If it opens a tag, `close` would take quadratic time.
        if _TAG_START.match(page.rawdata):
            raise UserError(f"{name}, line {page.line}: a tag or comment is not closed")
        page.close()
    except AssertionError as error:  # The parser raises this for a bad declaration.
        raise UserError(f"{name}, line {page.line}: broken HTML ({error})") from error
    page.end_block()
    # A skipped element that is still open has hidden the rest of the page. That is a fault unless
    # the element's end tag may be left out.
    for tag in page.skipping:
        if tag.name not in _ENDED_BY:
            raise UserError(f"{name}, line {tag.line}: <{tag.name}> is not closed")
    return page.sections


def _join(lines: list[Line]) -> Line:
    """Join wrapped lines into one line, which has the number of the first."""
    return Line(lines[0].number, unwrap("\n".join(line.text for line in lines)))


def _is_one_sentence(passage: Passage, language: str) -> bool:
    """Whether a passage is a single sentence. Several lines with no closing stop are not."""
    if passage.kind != "text":
        return False
    if len(passage.lines) > 1 and not ends_sentence(passage.lines[-1].text):
        return False
    return len(split_sentences(_join(passage.lines).text, language)) == 1


def _clean(text: str) -> str:
    """Collapse spaces, drop citation marks and soft hyphens, and write exponents as in "m²"."""
    text = re.sub("[ \t]+", " ", text)
    text = text.replace(_DOWN + _UP, "")  # Two raised pieces that touch become one piece.
    text = _CITATION.sub("", text)
    text = _EXPONENT.sub(lambda found: found[1].translate(_SUPERSCRIPTS), text)
    return _INVISIBLE.sub("", text).strip()


class _Page(html.parser.HTMLParser):
    """Collects passages, in sections that headings divide.

    A *block* is a paragraph, a list or a table's row, and becomes a passage. A *part* of a block is
    a list's item, a row's cell, or the whole of a paragraph.

    In converted Markdown, `<line n=...>` gives the line in the source, `data-label` gives a list
    item's label, and `data-first` starts a new list.

    Attributes:
        sections: The passages so far.
        skipping: The open tags, from the outermost tag whose content is not read.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sections: list[list[Passage]] = [[]]
        self.skipping: list[_OpenTag] = []
        self._hidden_selectors = {".sr-only", ".visually-hidden"}
        self._part: list[tuple[int, list[str]]] = []  # each line's number and pieces of text
        self._block: list[Line] = []  # the finished parts
        self._lists: list[Iterator[str]] = []  # the labels to come, for each open list
        self._label = ""  # of the current item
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
        while self.skipping and tag in _ENDED_BY.get(self.skipping[-1].name, ()):
            self.skipping.pop()
        if tag == "line" and attributes.get("n", "").isdecimal():  # from the Markdown reader
            source_line = int(attributes["n"][:_LINE_DIGITS])
            self._line_offset = source_line - self.getpos()[0]
        elif self.skipping or tag in _SKIPPED or self._is_hidden(tag, attributes):
            if tag not in _VOID:
                self.skipping.append(_OpenTag(tag, self.line))
        elif tag in ("ol", "ul"):
            self._start_list(_labels(tag, attributes))
        elif tag == "li":
            self._start_item(attributes)
        else:
            self._boundary(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        skipped = [each.name for each in self.skipping]
        if tag in skipped:
            while self.skipping.pop().name != tag:
                pass  # The tags that were left open inside this tag end with it.
            return
        if skipped:
            # A parent's end tag also ends a skipped child that needs no end tag of its own.
            ends_skipping = skipped[0] in _ENDED_BY and tag not in _INLINE | _VOID
            if not ends_skipping:
                return
            self.skipping.clear()
        if tag in ("ol", "ul") and self._lists:
            self._end_list()
        else:
            self._boundary(tag, opens=False)

    def handle_data(self, data: str) -> None:
        """Add text to the lines of the current item, cell or paragraph, unless it is skipped."""
        if self.skipping and self.skipping[-1].name == "style":
            self._hidden_selectors.update(_hidden_selectors(data))
        if self.skipping or self._in_heading:
            return
        for number, text in enumerate(data.split("\n"), self.line):
            if self._part and not self._after_line_break:
                last_number, pieces = self._part[-1]
                # The line goes on unless the number has grown. The number may even have fallen: a
                # `<line>` tag resets the count, and the parser does not count "&#10;" as a line.
                if number <= last_number:
                    pieces.append(text)
                    continue
            self._part.append((number, [text]))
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
        """Open a list. The items of a nested list join the outer list's block."""
        if self._lists:
            self._end_part()
        else:
            self.end_block()
        self._lists.append(labels)

    def _end_list(self) -> None:
        """Close the innermost list. Only the outermost list ends a block."""
        if len(self._lists) > 1:
            self._end_part()
        else:
            self.end_block()
        self._lists.pop()

    def _start_item(self, attributes: dict[str, str]) -> None:
        """Finish the item before, and choose the label of the item that an `<li>` opens."""
        if "data-first" in attributes:
            self.end_block()
        else:
            self._end_part()
        if attributes.get("data-label"):
            self._label = attributes["data-label"]
        elif self._lists:
            self._label = next(self._lists[-1])
        else:
            self._label = _BULLET

    def _boundary(self, tag: str, opens: bool) -> None:
        """Handle a tag that may start or end raised text, a line, a cell or a block."""
        if tag == "sup":
            self.handle_data(_UP if opens else _DOWN)
        elif tag == "br" or (self._lists and tag in _BREAKING):
            self._after_line_break = True  # Inside a list, a block only starts a line of its item.
        elif tag in ("td", "th"):
            self._end_part()
            self._in_cell = opens
            self._in_heading = False
        elif tag in _BREAKING:
            self.end_block()
            self._in_heading = opens and tag in _HEADINGS and tag != "hr"
            if tag in ("tr", "table"):
                self._in_cell = False
            if tag in _HEADINGS:
                self.sections.append([])

    def _end_part(self) -> None:
        """Add the current part to its block. A cell counts only if it ends like a sentence."""
        cleaned = [Line(number, _clean("".join(pieces))) for number, pieces in self._part]
        self._part = []
        lines = [line for line in cleaned if line.text]
        if not lines:
            return
        if self._lists or self._label:  # An item becomes one line, which starts with its label.
            number, text = _join(lines)
            self._block.append(Line(number, f"{self._label or _BULLET} {text}"))
            self._label = ""
        elif not self._in_cell or ends_sentence(lines[-1].text):
            self._block += lines

    def end_block(self) -> None:
        """Finish a paragraph, a list or a table's row."""
        self._end_part()
        if self._block:
            self.sections[-1].append(Passage("sentences" if self._lists else "text", self._block))
        self._block = []
        self._label = ""


def _hidden_selectors(css: str) -> Iterator[str]:
    """Yield the selectors that a style sheet hides outside `@media`, and that no rule shows."""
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
