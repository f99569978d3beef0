"""Read HTML: the paragraphs and lists that a reader sees, without the markup."""

import html.parser
import itertools
import re
from collections.abc import Iterator
from typing import Any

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
_VOID = {"area", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
# Elements whose end tag may be left out, with the start tags that end them.
_ENDED_BY = {"p": TEXT_TAGS - _INLINE, "li": {"li"}, "tr": {"tr"}}
_ENDED_BY |= dict.fromkeys(("td", "th", "dt", "dd"), {"td", "th", "tr", "dt", "dd"})
_ENDED_BY |= dict.fromkeys(("rt", "rp"), {"rt", "rp", "rb"})
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
# Two of Unicode's noncharacters enclose raised text until its line is complete.
_UP, _DOWN = "\ufdd2", "\ufdd3"
_CITATION = re.compile(
    rf" ?{_UP} ?\[[^{_UP}]*?\] ?{_DOWN}"  # in brackets
    rf"|(?<=[.,;:!?…。\"”])(?:{_UP}[^{_UP}]*?{_DOWN}| {_UP}[^{_UP}]*?{_DOWN}(?!\w))"  # at a stop
    rf"|(?:(?<=[^\W\d]{{4}})|(?<=[.!?][)’'])){_UP}[\d, –*†‡-]+{_DOWN}"  # after a long word
)
_EXPONENT = re.compile(rf"{_UP}([-−+]?\d+){_DOWN}")
_SUPERSCRIPTS = str.maketrans("0123456789-−+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁺")


class OnlyMarkup(UserError):
    """A document has no running text."""


def read_html(text: str, name: str, language: str) -> Iterator[Passage]:
    """A page's paragraphs. If each is a single sentence, those under one heading are joined."""
    page = _Page()
    try:
        page.feed(text)
        if re.match(r"<[a-zA-Z/!?]", page.rawdata):  # Closing would take quadratic time.
            raise UserError(f"{name}, line {page.line}: a tag or comment is not closed")
        page.close()
    except AssertionError as error:  # The parser raises this for a bad declaration.
        raise UserError(f"{name}, line {page.line}: broken HTML ({error})") from error
    page.end_block()
    if unclosed := next((tag for tag in page.skipping if tag.text not in _ENDED_BY), None):
        raise UserError(f"{name}, line {unclosed.number}: <{unclosed.text}> is not closed")
    sections = [list(plain.gather_lists(section, name)) for section in page.sections]
    passages = list(itertools.chain(*sections))
    if text.strip() and not passages:
        raise OnlyMarkup(
            f"{name}: it holds only headings, code or other markup; to read it as plain text, "
            f"set {flag('format')} to prose or lines"
        )
    if all(_is_one_sentence(passage, language) for passage in passages):
        passages = [
            Passage("sentences", [_join(p.lines) for p in each]) for each in sections if each
        ]
    yield from passages


def _join(lines: list[Line]) -> Line:
    return Line(lines[0].number, unwrap("\n".join(line.text for line in lines)))


def _is_one_sentence(passage: Passage, language: str) -> bool:
    if passage.kind != "text" or (passage.lines[1:] and not ends_sentence(passage.lines[-1].text)):
        return False
    return len(split_sentences(_join(passage.lines).text, language)) == 1


def _clean(text: str) -> str:
    """Collapse spaces, drop citation marks and soft hyphens, and write exponents as in "m²"."""
    text = _CITATION.sub("", re.sub("[ \t]+", " ", text).replace(_DOWN + _UP, ""))
    text = _EXPONENT.sub(lambda found: found[1].translate(_SUPERSCRIPTS), text)
    return re.sub(f"[{_UP}{_DOWN}]|\xad(?!$)", "", text).strip()


class _Page(html.parser.HTMLParser):
    """Collects passages, in sections that headings divide.

    In converted Markdown, `<line n=...>` gives the line in the source, `data-label` gives a list
    item's label, and `data-first` starts a new list.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sections: list[list[Passage]] = [[]]
        self.skipping: list[Line] = []  # the open tags, from the first whose content is not read
        self._hidden_selectors = {".sr-only", ".visually-hidden"}
        self._lines: list[tuple[int, list[str]]] = []  # of the current block, cell or list item
        self._parts: list[Line] = []  # the list's items or the row's cells so far
        self._lists: list[Iterator[str]] = []  # the labels to come, for each open list
        self._label, self._shift = "", 0
        self._in_heading = self._in_cell = self._new_line = False

    @property
    def line(self) -> int:
        return self.getpos()[0] + self._shift

    def handle_starttag(self, tag: str, attrs: list[tuple[str, Any]]) -> None:
        given = {name: value or "" for name, value in attrs}
        while self.skipping and tag in _ENDED_BY.get(self.skipping[-1].text, ()):
            self.skipping.pop()
        if tag == "line" and given.get("n", "").isdecimal():
            self._shift = int(given["n"][:9]) - self.getpos()[0]
        elif self.skipping or tag in _SKIPPED or self._is_hidden(tag, given):
            if tag not in _VOID:
                self.skipping.append(Line(self.line, tag))
        elif tag in ("ol", "ul"):
            self._end_part() if self._lists else self.end_block()
            self._lists.append(_labels(tag, given))
        elif tag == "li":
            self.end_block() if "data-first" in given else self._end_part()
            self._label = given.get("data-label") or (next(self._lists[-1]) if self._lists else "•")
        else:
            self._boundary(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        opened = [line.text for line in self.skipping]
        if tag in opened:
            del self.skipping[len(opened) - 1 - opened[::-1].index(tag) :]
        elif not opened or (opened[0] in _ENDED_BY and tag not in _INLINE | _VOID):
            self.skipping.clear()  # A parent's end tag also ends a child that needs none.
            if tag in ("ol", "ul") and self._lists:
                self._end_part() if self._lists[1:] else self.end_block()
                self._lists.pop()
            else:
                self._boundary(tag, opens=False)

    def handle_data(self, data: str) -> None:
        if self.skipping and self.skipping[-1].text == "style":
            self._hidden_selectors.update(_hidden_selectors(data))
        if self.skipping or self._in_heading:
            return
        for number, text in enumerate(data.split("\n"), self.line):
            if self._new_line or not self._lines or self._lines[-1][0] < number:
                self._lines.append((number, []))
            self._lines[-1][1].append(text)
            self._new_line = False

    def _is_hidden(self, tag: str, given: dict[str, str]) -> bool:
        """Whether an element's attributes, or the page's style sheet, hide it."""
        selectors = [f"#{given.get('id')}", *(f".{c}" for c in given.get("class", "").split())]
        if "hidden" in given or (tag == "dialog" and "open" not in given):
            return True
        in_sheet = any({each, tag + each} & self._hidden_selectors for each in selectors)
        style = given.get("style", "")
        return bool(_HIDING_STYLE.search(style)) or (in_sheet and "display" not in style)

    def _boundary(self, tag: str, opens: bool) -> None:
        """Handle a tag that may start or end raised text, a line, a cell or a block."""
        if tag == "sup":
            self.handle_data(_UP if opens else _DOWN)
        elif tag == "br" or (self._lists and tag in _BLOCKS | _HEADINGS):
            self._new_line = True
        elif tag in ("td", "th"):
            self._end_part()
            self._in_cell, self._in_heading = opens, False
        elif tag in _BLOCKS | _HEADINGS:
            self.end_block()
            self._in_heading = opens and tag in _HEADINGS - {"hr"}
            self._in_cell &= tag not in ("tr", "table")
            if tag in _HEADINGS:
                self.sections.append([])

    def _end_part(self) -> None:
        """Finish a list item or a cell. A cell counts only if it ends like a sentence."""
        cleaned = (Line(number, _clean("".join(parts))) for number, parts in self._lines)
        lines, self._lines = [line for line in cleaned if line.text], []
        if lines and (self._lists or self._label):
            self._parts.append(Line(lines[0].number, f"{self._label or '•'} {_join(lines).text}"))
            self._label = ""
        elif lines and (not self._in_cell or ends_sentence(lines[-1].text)):
            self._parts += lines

    def end_block(self) -> None:
        """Finish a paragraph, a list or a table's row."""
        self._end_part()
        if self._parts:
            self.sections[-1].append(Passage("sentences" if self._lists else "text", self._parts))
        self._parts, self._label = [], ""


def _hidden_selectors(css: str) -> Iterator[str]:
    """The selectors that a style sheet always hides: outside `@media`, and shown by no rule."""
    shown = "".join(rule for rule in css.split("}") if re.search(r"display\s*:\s*+(?!none)", rule))
    for rule in re.sub(r"/\*.*?(\*/|$)|@[^{;]*\{.*?(\}\s*\}|$)", "", css, flags=re.S).split("}"):
        selectors, _, style = rule.partition("{")
        if _HIDING_STYLE.search(style):
            yield from (each for each in map(str.strip, selectors.split(",")) if each not in shown)


def _labels(tag: str, attributes: dict[str, str]) -> Iterator[str]:
    """The labels that a browser shows before a list's items."""
    start, kind = attributes.get("start", "")[:3], attributes.get("type", "")
    for number in itertools.count(int(start) if start.isdecimal() else 1):
        letter = chr(ord(kind) + number - 1) if kind in ("a", "A") and 0 < number <= 26 else ""
        yield f"{letter or number}." if tag == "ol" and number < 1000 else "•"
