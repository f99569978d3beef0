"""Tables of scores, and their Markdown and CSV. Whatever a cell holds, it stays text."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Sequence

from boid_jax.analysis import names, paper
from boid_jax.analysis.runs import gain
from boid_jax.analysis.systems import SIGNIFICANCE_LEVEL, System, by_test_set
from boid_jax.scoring import metrics
from boid_jax.terminal import printable

Rows = list[list[str]]
"""A table. Its first row is the header."""
_Record = dict[str, str]
"""One row's cells, by the titles of their columns."""

PAPER_SCORES = ("tau", "pmr", "acc_macro")
"""The scores that papers on sentence ordering report."""
_PUBLISHED_COLUMNS = {
    "tau": "Paper's tau",
    "pmr": "Paper's PMR",
    "acc": "Paper's Acc (average not stated)",
}
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@")
_MARKDOWN_SYNTAX = re.compile(
    r"[|<>*`~$&\\]"
    r"|\](?=\()"  # the middle of a link
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore that lacks a letter or digit on either side
)


def all_scores(systems: list[System]) -> Rows:
    """Return a table with every score of each system, and its gains over the baseline."""
    records = []
    for system in systems:
        deviation = f"{system.deviations['tau']:.3f}" if system.deviations else "-"
        cells = _system_cells(system, list(metrics.LABELS), split_cells=False)
        records.append({"Data": system.test_set, **cells, "SD of tau": deviation})
    return _from_records(records, last=["SD of tau"])


def beside_paper(systems: list[System], split_cells: bool = False) -> Rows:
    """Return a table of the systems' main scores, beside the figures in Table 2 of Bai et al.

    On each test set the systems come first, and then the paper's rows that no system reproduces.

    Args:
        systems: The systems, of any test sets.
        split_cells: Whether each number has a column of its own, as a spreadsheet needs.
    """
    records = []
    for test_set, test_set_systems in by_test_set(systems).items():
        reproduced_rows = []
        for system in test_set_systems:
            paper_row = paper.row_of(system.runs[0].config)
            reproduced_rows.append(paper_row)
            record = {"Data": test_set, "Model": ""}  # The empty cell makes this the second column.
            record |= _system_cells(system, PAPER_SCORES, split_cells)
            if paper_row:
                record |= _published_cells(paper_row)
            records.append(record)
        for paper_row in paper.published(test_set_systems[0].corpus).values():
            if paper_row not in reproduced_rows:
                records.append({"Data": test_set} | _published_cells(paper_row))
    return _from_records(records, last=_PUBLISHED_COLUMNS.values())


def paired_tests(systems: list[System]) -> Rows:
    """Return a table with a paired test of every two systems of one test set."""
    rows = [["A", "B", *(metrics.LABELS[score] for score in PAPER_SCORES)]]
    for first, second in itertools.combinations(systems, 2):
        gains = gain(first.runs, second.runs)
        row = [first.name, second.name]
        for score in PAPER_SCORES:
            row.append(f"{metrics.show_gain(score, gains)}, p = {gains[score]['p']:.3f}")
        rows.append(row)
    return rows


def setting_differences(systems: list[System]) -> Rows:
    """Return a table of how the systems of one test set differ from the baseline, or the first."""
    reference = systems[0].baseline or systems[0]
    rows = [["System", f"How it differs from {reference.name}"]]
    for system in systems:
        run, reference_run = system.runs[0], reference.runs[0]
        if system.name != reference.name and not run.is_file and not reference_run.is_file:
            differences = names.differences(run, reference_run)
            rows.append([system.name, "; ".join(differences.values()) or "in no setting"])
    return rows


def _published_cells(row: dict[str, str]) -> _Record:
    """Return the cells for a row of the paper's table: its model's name, and its scores."""
    scores = {title: row[score] for score, title in _PUBLISHED_COLUMNS.items()}
    return {"Model": row["model"], **scores}


def _system_cells(system: System, scores: Sequence[str], split_cells: bool) -> _Record:
    """Return a system's name, seeds, scores and gains over the baseline, with their intervals."""
    cells = {"Our system": system.name, "Seeds": str(len(system.runs))}
    for score in scores:
        cells |= _score_cells(system, score, split_cells)
    if system.gains:
        for score in scores:
            cells |= _gain_cells(system, score, split_cells)
    if system.baseline:
        cells["Baseline"] = system.baseline.name
    # An outside system may give answers that are not valid orders. "completed" counts those that
    # were repaired before scoring. Our own runs have no such count.
    if "completed" in system.runs[0].metrics:
        completed = sum(run.metrics["completed"] for run in system.runs)
        cells["Answers completed"] = str(completed)
    return cells


def _score_cells(system: System, score: str, split_cells: bool) -> _Record:
    """Return one score of a system with its interval, in one cell or split into three."""
    title = metrics.LABELS[score]
    value = system.scores[score]
    low, high = system.scores["intervals"][score]
    if not split_cells:
        return {title: metrics.show(score, value, (low, high))}
    return {
        title: metrics.show(score, value),
        f"{title} low": metrics.show(score, low),
        f"{title} high": metrics.show(score, high),
    }


def _gain_cells(system: System, score: str, split_cells: bool) -> _Record:
    """Return a system's gain in one score and its paired test, in one cell or split into five."""
    title = f"{metrics.LABELS[score]} gain"
    test = system.gains[score]
    star = "*" if test["p"] < SIGNIFICANCE_LEVEL else ""
    if not split_cells:
        shown = metrics.show_gain(score, system.gains)
        return {f"{title} (* p < {SIGNIFICANCE_LEVEL})": shown + star}
    low, high = test["interval"]
    return {
        title: metrics.show(score, test["difference"], sign="+"),
        f"{title} low": metrics.show(score, low),
        f"{title} high": metrics.show(score, high),
        f"{title} p": f"{test['p']:.3f}",
        f"{title} significant": star,
    }


def _from_records(records: list[_Record], last: Collection[str]) -> Rows:
    """Return a header and a row for each record, which maps the titles of columns to cells.

    The table has every column that any record has, and a missing cell is empty. The columns whose
    titles are in `last` go at the end.
    """

    def leading_column_count(record: _Record) -> int:
        return len([title for title in record if title not in last])

    # Columns are ordered by their first appearance, so the fullest record should be read first.
    fullest_first = sorted(records, key=leading_column_count, reverse=True)
    titles = dict.fromkeys(title for record in fullest_first for title in record)
    header = [title for title in titles if title not in last]
    header += [title for title in titles if title in last]
    rows = [header]
    for record in records:
        rows.append([record.get(title, "") for title in header])
    return rows


def one_line(text: str) -> str:
    """Return text with single spaces for its line breaks, and control characters spelled out."""
    return printable(" ".join(text.split()))


def as_markdown(rows: Rows) -> str:
    """Return a table as Markdown, with a backslash before any character that is syntax there."""
    lines = []
    for row in rows:
        cells = [_MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(cell)) for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    header, *body = lines
    rule = "|" + "---|" * len(rows[0])
    return "\n".join([header, rule, *body]) + "\n"


def as_csv(rows: Rows) -> str:
    """Return a table as CSV, in which no cell is a spreadsheet's formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in rows:
        writer.writerow(_without_formula(one_line(cell)) for cell in row)
    return text.getvalue()


def _without_formula(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would take for a formula."""
    if cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
