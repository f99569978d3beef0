"""Markdown, with the extensions of GitHub, MkDocs, Quarto and MDX. It is read by way of HTML."""

import html
import itertools
import re
from collections.abc import Iterator
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.formats import pages, plain
from boid_jax.text.paragraph import MAX_DEPTH, Line, Passage
from boid_jax.text.sentences import CODE_END, CODE_START, ends_sentence

# YAML or TOML. After any comments comes a key or a table, which tells it from text between rules.
FRONT_MATTER = re.compile(
    r"""\s*(---|\+\+\+) *\n(?=\s*(?:#.*\n\s*)*+(?:[\w"'$.-]+ *[:=]|\[[\w.\[\]]+\]\n))"""
    r"(?s:.*?)\n(\1|\.\.\.) *(?=\n|$)"
)
# Markup that fills whole lines and holds no prose. What stands between two such lines is read.
_DIRECTIVE = re.compile(
    r"""(?: (?: ::: | /// | --8<-- ) .* | \[TOC\]                    # fenced divs and includes
      | \[![\w-]+\] [^.!?\n(\[]{0,40}                                # an alert's kind and title
      | (?: \$\$[^$]++\$\$ | \\\[\n[^]]+\\\] ) [ ]* (?:\{\#.*\}|\(\S*\))?  # a formula, its label
      | \{[:.\#][^{}\n]*\} | \{%[^%]*%\} | \{\{[<%\#][^{}]*\}\}      # attributes and templates
      | \{/\* (?:[^*]|(?<!\{/)\*(?!/))*+ \*/\}                       # from here on, MDX
      | import[ ] (?:[\w*, ]*(?:\{[^{}]*\})?[ ]from[ ])? ['"]\S+['"];?
      | export[ ] (?:\w+[ ]\w+[ ]?[=(]|default[ ](?:function|[({A-Z])) .* (?:\n+[ \t})\]].*)*
      | </?[A-Z]+[a-z] (?:[^<>{}]|\{(?:[^{}]|\{[^{}]*\})*+\})*+ >
    )[ \t]*$""",
    re.VERBOSE | re.MULTILINE,
)
_INLINE_DIRECTIVE = re.compile(r"\{/\*.{0,999}?\*/\}|^\[![A-Z]+\] |^\{(: |#|\w+=)[^{}]*\}")
_TAB = re.compile(r'^([ \t>]*)===[!+]{0,2} +(?=")', re.MULTILINE)
_TEMPLATE_LINK = re.compile(r"\]\(\{[{%][^()\n]*\)")
# So that prices and stray dollar signs do not open a formula.
_STRICT_MATH = {"allow_space": False, "allow_digits": False, "allow_blank_lines": False}
_RENDERED = {
    **dict.fromkeys(("directive", "math_block", "math_block_label", "amsmath"), "<p></p>"),
    **dict.fromkeys(("footnote_reference_open", "admonition_title_open"), "<footer>"),
    **dict.fromkeys(("footnote_reference_close", "admonition_title_close"), "</footer>"),
    "footnote_ref": "",
}


def parse(text: str, name: str) -> list[Any]:
    """Return markdown-it's tokens. Inline code is text between `CODE_START` and `CODE_END`."""
    from markdown_it import MarkdownIt
    from mdit_py_plugins import admon, amsmath, attrs, deflist, dollarmath, footnote

    if front := FRONT_MATTER.match(text):
        text = "\n" * front[0].count("\n") + text[front.end() :]
    for _ in plain.read_plain(map(Line, itertools.count(1), text.split("\n")), "lines", name):
        pass  # This refuses an overlong paragraph before the much slower parser sees it.
    parser = MarkdownIt("js-default", {"html": True, "maxNesting": MAX_DEPTH + 2})
    parser.use(admon.admon_plugin).use(amsmath.amsmath_plugin).use(deflist.deflist_plugin)
    parser.use(attrs.attrs_plugin, spans=True)
    parser.use(dollarmath.dollarmath_plugin, **_STRICT_MATH)
    parser.use(footnote.footnote_plugin, inline=False, move_to_end=False)
    parser.block.ruler.before("table", "directive", _directive_rule, {"alt": ["paragraph"]})
    if is_mdx := name.lower().endswith(".mdx"):
        parser.disable("code")  # MDX has no indented code.
    text = _TAB.sub(r"\1!!! tab ", text)  # MkDocs lays out a tab as it does an admonition.
    text = _TEMPLATE_LINK.sub("](#)", text)
    tokens = parser.parse(text)
    for token in tokens:
        if token.level > MAX_DEPTH and token.map:
            where = f"{name}, line {token.map[0] + 1}"
            raise UserError(f"{where}: nested past the limit of {MAX_DEPTH} levels")
        for child in token.children or ():
            _normalise_inline(child, is_mdx)
    return tokens


def _directive_rule(state: Any, first_line: int, _end_line: int, silent: bool) -> bool:
    """A block rule for markdown-it that makes one token of each match of `_DIRECTIVE`."""
    found = _DIRECTIVE.match(state.src, state.bMarks[first_line] + state.tShift[first_line])
    if found and not silent:
        state.line = first_line + found[0].count("\n") + 1
        token = state.push("directive", "", 0)
        token.content, token.map = found[0], [first_line, state.line]
    return bool(found)


def _normalise_inline(token: Any, is_mdx: bool) -> None:
    """Turn code, formulas and what only looks like a tag, as in List<int>, into text."""
    tag = re.match(r"</?(\w+)", token.content) if token.type == "html_inline" else None
    if token.type == "text":
        token.content = _INLINE_DIRECTIVE.sub("", token.content)
    elif token.type == "code_inline":
        token.type, token.content = "text", CODE_START + token.content + CODE_END
    elif tag and is_mdx and tag[1] not in pages.TEXT_TAGS:  # a component
        token.type, token.content = "text", ""
    elif token.type == "math_inline" or (tag and tag[1].lower() not in pages.TEXT_TAGS):
        token.type, token.content = "text", token.markup + token.content + token.markup


def read_markdown(text: str, name: str, language: str) -> Iterator[Passage]:
    """Render the text as HTML, with a `<line>` tag where each block starts, and read that."""
    from markdown_it import MarkdownIt

    tokens = parse(text, name)
    _mark_adjacent_lists(tokens, text.split("\n"))
    for index, token in enumerate(tokens):
        line_tag = f"<line n={token.map[0] + 1 if token.map else 0}>"
        if token.type == "list_item_open":
            token.attrSet("data-label", token.info + token.markup)
        elif token.markup == "-" and token.tag == "h2" and token.nesting == 1:
            if tokens[index + 1].content.endswith("."):  # prose above a rule, and no heading
                token.tag = "p"
        elif token.type == "code_block":  # Indented text that ends like a sentence is prose.
            parts = map(html.escape, token.content.split("\n\n"))
            blocks = (f"<p>{x}</p>" if ends_sentence(x) else f"<pre>{x}</pre>" for x in parts)
            token.type, token.content = "html_block", "\n\n".join(blocks)
        if token.type == "html_block":
            token.content = line_tag + token.content
        elif token.children:
            token.children.insert(0, token.copy(type="html_inline", content=line_tag))
    printer = MarkdownIt("js-default")
    for kind, shown in _RENDERED.items():
        printer.add_render_rule(kind, lambda *_, shown=shown: shown)
    return pages.read_html(printer.renderer.render(tokens, printer.options, {}), name, language)


def _mark_adjacent_lists(tokens: list[Any], source: list[str]) -> None:
    """Mark where a second list starts, since Markdown joins two that a blank line separates.

    A list starts after a blank line if its numbers restart, or if other bullets have no such gap.
    """
    outer = (token for token in tokens if token.level == 0 or token.type == "list_item_open")
    for level, group in itertools.groupby((t for t in outer if t.level < 2), lambda t: t.level):
        pairs = list(itertools.pairwise(group)) if level else []
        gaps = [(above, item) for above, item in pairs if not source[item.map[0] - 1].strip()]
        for above, item in gaps:
            restarts = item.info == "1" and above.info != "1"
            if restarts or (not item.info and len(gaps) < len(pairs)):
                item.attrSet("data-first", "")
