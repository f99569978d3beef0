"""HTML: the running text and the lists, without the markup."""

import html
import html.parser
import itertools
import re
from collections.abc import Iterator
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.formats import plain
from boid_jax.text.paragraph import Line, Passage, flag
from boid_jax.text.sentences import ends_sentence, split_sentences, unwrap

_SKIPPED = {"title", "script", "style", "template", "svg", "pre", "nav", "footer", "button"}
_SKIPPED |= {"select", "textarea", "rt", "del", "noscript"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6", "hr", "caption", "summary"}
_BLOCKS = {"p", "div", "blockquote", "section", "article", "main", "header", "aside", "body", "dl"}
_BLOCKS |= {"dt", "dd", "figure", "figcaption", "address", "details", "form", "table", "tr"}
_INLINE = {"a", "abbr", "b", "br", "cite", "code", "em", "font", "i", "img", "ins", "kbd", "mark"}
_INLINE |= {"q", "s", "small", "span", "strong", "sub", "sup", "u"}
TEXT_TAGS = _HEADINGS | _BLOCKS | _INLINE | {"ol", "ul", "li", "td", "th"}


def read_html(text: str, name: str, language: str) -> Iterator[Passage]:
    page = _Page()
    try:
        page.feed(text)
        if re.match(r"<[a-zA-Z/!?]", page.rawdata):  # Closing would take quadratic time.
            raise UserError(f"{name}, line {page.getpos()[0]}: a tag or comment is not closed")
        page.close()
    except AssertionError as error:  # the parser's word for a bad declaration
        raise UserError(f"{name}, line {page.getpos()[0]}: broken HTML ({error})") from error
    page.end_block()
    sections = [list(plain.gather_lists(section, name)) for section in page.sections]
    passages = list(itertools.chain(*sections))
    if page.skipping:
        raise UserError(
            f"{name}, line {page.skipping[0].number}: <{page.skipping[0].text}> is not closed"
        )
    if text.strip() and not passages:
        raise UserError(
            f"{name}: it holds only headings, code or other markup; to read it as plain text, "
            f"set {flag('format')} to prose or lines"
        )
    if all(_is_one_sentence(passage, language) for passage in passages):
        passages = [Passage("sentences", list(map(_as_line, each))) for each in sections if each]
    yield from passages


def _as_line(passage: Passage) -> Line:
    return Line(passage.lines[0].number, unwrap("\n".join(line.text for line in passage.lines)))


def _is_one_sentence(passage: Passage, language: str) -> bool:
    if passage.kind != "text" or (passage.lines[1:] and not ends_sentence(passage.lines[-1].text)):
        return False
    return len(split_sentences(_as_line(passage).text, language)) == 1


class _Page(html.parser.HTMLParser):
    """Collects passages, in sections that headings divide.

    Converted documents say where they are in their source with a tag `<line n=...>`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sections: list[list[Passage]] = [[]]
        self.skipping: list[Line] = []  # the open tags whose content is not text
        self._lines: list[tuple[int, list[str]]] = []  # of the block, the cell or the list's item
        self._parts: list[Line] = []  # the list's items or the row's cells so far
        self._lists: list[Iterator[str]] = []  # the labels to come, for each open list
        self._label, self._shift = "", 0
        self._in_heading = self._in_cell = self._new_line = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, Any]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "line" and given.get("n", "").isdecimal():
            self._shift = int(given["n"][:9]) - self.getpos()[0]
        elif tag in _SKIPPED:
            self.skipping.append(Line(self.getpos()[0] + self._shift, tag))
        elif self.skipping:
            return
        elif tag in ("ol", "ul"):
            self._end_part() if self._lists else self.end_block()
            self._lists.append(_labels(tag, given))
        elif tag == "li":
            self.end_block() if "data-first" in given else self._end_part()
            self._label = given.get("data-label") or (next(self._lists[-1]) if self._lists else "•")
        else:
            self._boundary(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        if self.skipping:
            if tag in (opened := [line.text for line in self.skipping]):
                del self.skipping[len(opened) - 1 - opened[::-1].index(tag) :]
        elif tag in ("ol", "ul") and self._lists:
            self._end_part() if self._lists[1:] else self.end_block()
            self._lists.pop()
        else:
            self._boundary(tag, opens=False)

    def handle_data(self, data: str) -> None:
        if self.skipping or self._in_heading:
            return
        for number, text in enumerate(data.split("\n"), self.getpos()[0] + self._shift):
            if self._new_line or not self._lines or self._lines[-1][0] < number:
                self._lines.append((number, []))
            self._lines[-1][1].append(text)
            self._new_line = False

    def _boundary(self, tag: str, opens: bool) -> None:
        if tag == "br" or (self._lists and tag in _BLOCKS | _HEADINGS):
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
        found = ((n, re.sub("[ \t]+", " ", "".join(parts)).strip()) for n, parts in self._lines)
        lines = [Line(number, text) for number, text in found if text]
        self._lines = []
        if lines and (self._lists or self._label):
            number, text = _as_line(Passage("text", lines))
            self._parts.append(Line(number, f"{self._label or '•'} {text}"))
            self._label = ""
        elif lines and (not self._in_cell or ends_sentence(lines[-1].text)):
            self._parts += lines

    def end_block(self) -> None:
        self._end_part()
        if self._parts:
            self.sections[-1].append(Passage("sentences" if self._lists else "text", self._parts))
        self._parts, self._label = [], ""


def _labels(tag: str, attributes: dict[str, str]) -> Iterator[str]:
    start, kind = attributes.get("start", "")[:3], attributes.get("type")
    for number in itertools.count(int(start) if start.isdecimal() else 1):
        letter = kind in ("a", "A") and 0 < number <= 26 and chr(ord(str(kind)) + number - 1)
        yield f"{letter or number}." if tag == "ol" and number < 1000 else "•"
