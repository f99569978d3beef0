"""Writes the tables into a page, between `<!-- table: NAME -->` and `<!-- end -->`.

NAME is that of a function in one of this package's modules, which lists it in its `TABLES`. The
function yields the rows of a table, or returns a passage of text.
"""

import re

from scripts.tables import bundled, interaction, scores, speed

_MAKERS = {
    make.__name__: make
    for make in (*scores.TABLES, *interaction.TABLES, *bundled.TABLES, *speed.TABLES)
}
_MARKED_TABLE = re.compile(r"<!-- table: (\w+) -->.*?<!-- end -->", re.DOTALL)


def with_tables(page: str) -> str:
    """Return a page's text with each marked table made anew."""
    return _MARKED_TABLE.sub(_remake, page)


def _remake(marked: re.Match[str]) -> str:
    """Return the present content of a marked table, with its marks."""
    name = marked[1]
    content = _MAKERS[name]()
    text = content if isinstance(content, str) else _as_markdown(*content)
    return f"<!-- table: {name} -->\n\n{text}\n\n<!-- end -->"


def _as_markdown(header: list[str], *rows: list[str]) -> str:
    rule = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
