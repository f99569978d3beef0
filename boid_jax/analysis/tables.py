"""Tables of scores as Markdown, CSV or LaTeX. Whatever a cell holds, it stays text."""

import csv
import io
import re
from collections.abc import Collection, Sequence

from boid_jax.analysis.runs import System
from boid_jax.scoring import metrics
from boid_jax.terminal import printable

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


def score_cells(system: System, names: Sequence[str], apart: bool = False) -> dict[str, str]:
    """A system's scores and its gains over the baseline, by column, each with its interval.

    With `apart`, each number has a column of its own, as a spreadsheet needs.
    """
    cells = {"Our system": system.name, "Seeds": str(len(system.runs))}

    def add(label: str, name: str, value: float, interval: list[float], sign: str = "") -> None:
        cells[label] = metrics.show(name, value, () if apart else interval, sign)
        if apart:
            cells[f"{label} low"], cells[f"{label} high"] = (
                metrics.show(name, x) for x in interval
            )

    for name in names:
        add(metrics.LABELS[name], name, system.scores[name], system.scores["intervals"][name])
    for name in names if system.baseline else ():
        label = f"{metrics.LABELS[name]} gain" + ("" if apart else " (* p < 0.05)")
        if gap := system.gains.get(name):
            add(label, name, gap["difference"], gap["interval"], "+")
            mark = "*" if gap["p"] < 0.05 else ""
            if apart:
                cells |= {f"{label} p": f"{gap['p']:.3f}", f"{label} significant": mark}
            else:
                cells[label] += mark
    if system.baseline:
        cells["Baseline"] = system.baseline.name
    if "completed" in system.runs[0].metrics:
        cells["Answers completed"] = str(system.runs[0].metrics["completed"])
    return cells


def from_records(records: list[dict[str, str]], last: Collection[str] = ()) -> Rows:
    """A table with every column that a record has, in the order of the fullest one."""
    fullest_first = sorted(records, key=lambda record: -len(record.keys() - last))
    names = dict.fromkeys(name for record in fullest_first for name in record)
    header = sorted(names, key=lambda name: name in last)
    return [header, *([record.get(name, "") for name in header] for record in records)]


def _on_one_line(rows: Rows) -> Rows:
    return [[printable(" ".join(cell.split())) for cell in row] for row in rows]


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
