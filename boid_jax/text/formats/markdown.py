"""Markdown, by way of HTML."""

import html
import itertools
import re
from collections.abc import Iterator
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.formats import plain
from boid_jax.text.formats.pages import TEXT_TAGS, read_html
from boid_jax.text.paragraph import MAX_DEPTH, Line, Passage
from boid_jax.text.sentences import ends_sentence

_RENDERED = {
    "math_block": "<p></p>",
    "footnote_ref": "",
    "footnote_reference_open": "<footer>",
    "footnote_reference_close": "</footer>",
}
_FRONT_MATTER = re.compile(
    r"\s*(---|\+\+\+) *\n(?=[\w\"-]+ *[:=]).*?\n(\1|\.\.\.) *(?=\n|$)", re.DOTALL
)


def read_markdown(text: str, name: str, language: str) -> Iterator[Passage]:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin
    from mdit_py_plugins.footnote import footnote_plugin

    if front := _FRONT_MATTER.match(text):
        text = "\n" * front[0].count("\n") + text[front.end() :]
    for _ in plain.read_plain(map(Line, itertools.count(1), text.split("\n")), "lines", name):
        pass  # It refuses an overlong paragraph, which the parser would be slow to.
    parser = MarkdownIt("js-default", {"html": True, "maxNesting": MAX_DEPTH + 2})
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, allow_labels=False)
    parser.use(footnote_plugin, inline=False, move_to_end=False)
    for kind, shown in _RENDERED.items():
        parser.add_render_rule(kind, lambda *_, shown=shown: shown)
    tokens = parser.parse(text)
    _part_lists(tokens, text.split("\n"))
    for index, token in enumerate(tokens):
        line = token.map[0] + 1 if token.map else 0
        if token.level > MAX_DEPTH:
            raise UserError(f"{name}, line {line}: nested past the limit of {MAX_DEPTH} levels")
        if token.type == "list_item_open":
            token.attrSet("data-label", token.info + token.markup)
        elif token.markup == "-" and token.tag == "h2" and token.nesting == 1:
            if tokens[index + 1].content.endswith("."):  # Its writer meant a rule under prose.
                token.tag = "p"
        elif token.type == "code_block":  # Writers also indent prose.
            parts = (html.escape(part) for part in token.content.split("\n\n"))
            kept = (f"<{'p' if ends_sentence(x) else 'pre'}>{x}</pre></p>" for x in parts)
            token.type, token.content = "html_block", "\n\n".join(kept)
        for child in token.children or ():
            tag = re.match(r"</?(\w+)", child.content) if child.type == "html_inline" else None
            if child.type == "math_inline" or (tag and tag[1].lower() not in TEXT_TAGS):
                child.type, child.content = "text", child.markup + child.content + child.markup
        if token.type == "html_block":
            token.content = f"<line n={line}>{token.content}"
        elif token.children:
            token.children.insert(0, token.copy(type="html_inline", content=f"<line n={line}>"))
    return read_html(parser.renderer.render(tokens, parser.options, {}), name, language)


def _part_lists(tokens: list[Any], source: list[str]) -> None:
    """To Markdown, two lists with only a blank line between are one. To their writer, seldom."""
    outer = (token for token in tokens if token.level == 0 or token.type == "list_item_open")
    for level, group in itertools.groupby((t for t in outer if t.level < 2), lambda t: t.level):
        pairs = list(itertools.pairwise(group)) if level else []
        gaps = [(a, b) for a, b in pairs if not source[b.map[0] - 1].strip()]
        for above, item in gaps:
            if item.info == "1" != above.info or (not item.info and len(gaps) < len(pairs)):
                item.attrSet("data-first", "")
