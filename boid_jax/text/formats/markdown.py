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

# YAML or TOML. Its first entry tells front matter from text between two rules.
_COMMENT_LINES = r"\s*(?:#.*\n\s*)*+"
_KEY_OR_TABLE = r"""(?:[\w"'$.-]+ *[:=]|\[[\w.\[\]]+\]\n)"""
FRONT_MATTER = re.compile(
    rf"\s*(---|\+\+\+) *\n(?={_COMMENT_LINES}{_KEY_OR_TABLE})"  # the opening fence
    r"(?s:.*?)\n(\1|\.\.\.) *(?=\n|$)"  # all up to the same fence, or YAML's "..."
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
_INLINE_DIRECTIVE = re.compile(
    r"\{/\*.{0,999}?\*/\}"  # MDX's comment
    r"|^\[![A-Z]+\] "  # an alert's kind
    r"|^\{(: |#|\w+=)[^{}]*\}"  # the attributes of the element before
)
_TAB = re.compile(r'^([ \t>]*)===[!+]{0,2} +(?=")', re.MULTILINE)  # MkDocs: === "Title"
_TEMPLATE_LINK = re.compile(r"\]\(\{[{%][^()\n]*\)")  # [text]({{ site.url }})
_TAG = re.compile(r"</?(?P<name>\w+)")
# So that prices and stray dollar signs do not open a formula.
_STRICT_MATH = {"allow_space": False, "allow_digits": False, "allow_blank_lines": False}
# The HTML for tokens whose text is not read. The HTML reader skips a footer.
_HTML_OF_UNREAD_TOKENS = {
    **dict.fromkeys(("directive", "math_block", "math_block_label", "amsmath"), "<p></p>"),
    **dict.fromkeys(("footnote_reference_open", "admonition_title_open"), "<footer>"),
    **dict.fromkeys(("footnote_reference_close", "admonition_title_close"), "</footer>"),
    "footnote_ref": "",
}


def parse(text: str, name: str) -> list[Any]:
    """Parse the Markdown of the file `name` into markdown-it's tokens, without any front matter.

    Inline code becomes a text token, with the characters `CODE_START` and `CODE_END` around it.
    """
    if front := FRONT_MATTER.match(text):
        blank_lines = "\n" * front[0].count("\n")  # These keep the line numbers.
        text = blank_lines + text[front.end() :]
    _refuse_overlong_paragraphs(text, name)
    is_mdx = name.lower().endswith(".mdx")
    # The parser lacks MkDocs's content tabs, so turn them into admonitions, which indent alike.
    text = _TAB.sub(r"\1!!! tab ", text)
    text = _TEMPLATE_LINK.sub("](#)", text)  # "[text]({{ url }})" would not parse as a link.
    tokens = _parser(is_mdx).parse(text)
    for token in tokens:
        if token.level > MAX_DEPTH and token.map:
            where = f"{name}, line {token.map[0] + 1}"
            raise UserError(f"{where}: nested past the limit of {MAX_DEPTH} levels")
        for child in token.children or ():
            _normalise_inline(child, is_mdx)
    return tokens


def _refuse_overlong_paragraphs(text: str, name: str) -> None:
    """Check the size of each paragraph with the plain reader, which is far quicker than parsing."""
    lines = map(Line, itertools.count(1), text.split("\n"))
    for _ in plain.read_plain(lines, "lines", name):
        pass  # The reader raises when it comes to an overlong paragraph.


def _parser(is_mdx: bool) -> Any:
    """Return a markdown-it parser that knows the extensions."""
    from markdown_it import MarkdownIt
    from mdit_py_plugins import admon, amsmath, attrs, deflist, dollarmath, footnote

    # markdown-it silently drops what is past `maxNesting`. The margin lets us see and refuse it.
    parser = MarkdownIt("js-default", {"html": True, "maxNesting": MAX_DEPTH + 2})
    parser.use(admon.admon_plugin)
    parser.use(amsmath.amsmath_plugin)
    parser.use(deflist.deflist_plugin)
    parser.use(attrs.attrs_plugin, spans=True)
    parser.use(dollarmath.dollarmath_plugin, **_STRICT_MATH)
    parser.use(footnote.footnote_plugin, inline=False, move_to_end=False)
    parser.block.ruler.before("table", "directive", _directive_rule, {"alt": ["paragraph"]})
    if is_mdx:
        parser.disable("code")  # MDX has no indented code.
    return parser


def _directive_rule(state: Any, first_line: int, _end_line: int, silent: bool) -> bool:
    """A block rule for markdown-it that makes one token of markup without prose, such as "[TOC]".

    Returns whether such markup starts on `first_line`. If `silent`, no token is made.
    """
    after_indent = state.bMarks[first_line] + state.tShift[first_line]  # line start + indent
    found = _DIRECTIVE.match(state.src, after_indent)
    if found and not silent:
        state.line = first_line + found[0].count("\n") + 1
        token = state.push("directive", tag="", nesting=0)
        token.content = found[0]
        token.map = [first_line, state.line]
    return bool(found)


def _normalise_inline(token: Any, is_mdx: bool) -> None:
    """Turn a token of inline code, a formula or a false tag into a text token, in place.

    A false tag is the "<int>" of "List<int>". Comments and attributes in braces are removed.
    """
    if token.type == "text":
        token.content = _INLINE_DIRECTIVE.sub("", token.content)
    elif token.type == "code_inline":
        _make_text(token, CODE_START + token.content + CODE_END)
    elif token.type == "math_inline":
        _make_text(token, token.markup + token.content + token.markup)
    elif token.type == "html_inline" and (tag := _TAG.match(token.content)):
        # Case matters only in MDX, where <table> is HTML and <Table> is a component with no text.
        is_component = is_mdx and tag["name"] not in pages.TEXT_TAGS
        is_false_tag = tag["name"].lower() not in pages.TEXT_TAGS
        if is_component:
            _make_text(token, "")
        elif is_false_tag:
            _make_text(token, token.content)


def _make_text(token: Any, content: str) -> None:
    token.type = "text"
    token.content = content


def read_markdown(text: str, name: str, language: str) -> Iterator[Passage]:
    """Read the paragraphs of a Markdown file, by rendering it as HTML for the HTML reader.

    The HTML keeps each paragraph's line number, and each list item's label as it was typed.
    """
    tokens = parse(text, name)
    _mark_adjacent_lists(tokens, text.split("\n"))
    for index, token in enumerate(tokens):
        if token.type == "list_item_open":
            token.attrSet("data-label", token.info + token.markup)  # "1" and ".", or "" and "-"
        elif token.type == "heading_open" and token.markup == "-":  # underlined with dashes
            heading_text = tokens[index + 1].content
            if heading_text.endswith("."):  # This is prose with a horizontal rule below it.
                token.tag = "p"
        elif token.type == "code_block":  # indented text, which may be prose and not code
            token.type = "html_block"
            token.content = "\n\n".join(map(_indented_as_html, token.content.split("\n\n")))
        _add_line_tag(token)
    return pages.read_html(_render(tokens), name, language)


def _indented_as_html(block: str) -> str:
    """Render an indented block as prose if it ends like a sentence, and otherwise as code."""
    escaped = html.escape(block)
    return f"<p>{escaped}</p>" if ends_sentence(escaped) else f"<pre>{escaped}</pre>"


def _add_line_tag(token: Any) -> None:
    """Start a token's HTML with a tag that gives the token's line in the source."""
    number = token.map[0] + 1 if token.map else 0  # `map` is the token's range of lines, from 0.
    line_tag = f"<line n={number}>"
    if token.type == "html_block":
        token.content = line_tag + token.content
    elif token.children:
        token.children.insert(0, token.copy(type="html_inline", content=line_tag))


def _render(tokens: list[Any]) -> str:
    """Render markdown-it's tokens as HTML, without the text of footnotes and other non-prose."""
    from markdown_it import MarkdownIt

    printer = MarkdownIt("js-default")
    for token_type, fixed_html in _HTML_OF_UNREAD_TOKENS.items():
        # The default argument gives each rule its own `fixed_html`, and not the loop's last.
        printer.add_render_rule(token_type, lambda *_, fixed_html=fixed_html: fixed_html)
    return printer.renderer.render(tokens, printer.options, {})


def _mark_adjacent_lists(tokens: list[Any], source: list[str]) -> None:
    """Set `data-first` on each list item that starts a new list, for the HTML reader.

    Markdown joins two lists that only a blank line separates. An item after a blank line starts a
    new list if its number is 1 again, or if it is a bullet and other items have no blank line
    between them. `source` has the lines of the Markdown.
    """
    for items in _outer_lists(tokens):
        neighbours = list(itertools.pairwise(items))
        # `map[0]` is the index of an item's first line, so this tests the line above the item.
        separated = [
            (above, item) for above, item in neighbours if not source[item.map[0] - 1].strip()
        ]
        has_tight_items = len(separated) < len(neighbours)
        for above, item in separated:
            is_bullet = not item.info  # `info` is an item's number.
            restarts = item.info == "1" and above.info != "1"
            if restarts or (is_bullet and has_tight_items):
                item.attrSet("data-first", "")


def _outer_lists(tokens: list[Any]) -> Iterator[list[Any]]:
    """Yield the tokens that open the items of each list that is not inside another block."""
    items = []
    for token in tokens:
        if token.type == "list_item_open" and token.level == 1:
            items.append(token)
        elif token.level == 0 and items:  # the list's end
            yield items
            items = []
