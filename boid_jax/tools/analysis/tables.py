"""A table of text cells as Markdown, CSV or LaTeX. Whatever a cell holds, it stays text."""

import csv
import io
import re

Rows = list[list[str]]
"""The first is the header."""

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_IN_LATEX = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # After a row's end they would be options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def _on_one_line(rows: Rows) -> Rows:
    return [[" ".join(cell.split()) for cell in row] for row in rows]


def as_markdown(rows: Rows) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"[|<>*`~$&\\]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)

    header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in _on_one_line(rows))
    return "\n".join([header, "|" + "---|" * len(rows[0]), *body, ""])


def as_csv(rows: Rows) -> str:
    """A cell that a spreadsheet would take for a formula gets an apostrophe."""

    def guarded(cell: str) -> str:
        return "'" * (cell.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell)) + cell

    text = io.StringIO()
    csv.writer(text).writerows(map(guarded, row) for row in _on_one_line(rows))
    return text.getvalue()


def as_latex(rows: Rows) -> str:
    """A `tabular` that needs no package."""
    columns = zip(*rows[1:], strict=True)
    sides = "".join("lr"[all(map(_NUMBER.fullmatch, filter(None, each)))] for each in columns)
    header, *body = (
        " & ".join(cell.translate(_IN_LATEX) for cell in row) + r" \\" for row in _on_one_line(rows)
    )
    lines = [header, r"\hline", *body]
    return "\n".join(
        [rf"\begin{{tabular}}{{{sides}}}", r"\hline", *lines, r"\hline", r"\end{tabular}", ""]
    )


BY_SUFFIX = {".md": as_markdown, ".markdown": as_markdown, ".csv": as_csv, ".tex": as_latex}
