"""The table for a paper: LaTeX that fits one column of a two-column page, with its caption."""

import logging
import re
import string
import textwrap
from typing import NamedTuple

from boid_jax.analysis import paper
from boid_jax.analysis.systems import SIGNIFICANCE_LEVEL, System, by_test_set
from boid_jax.analysis.tables import PAPER_SCORES, one_line
from boid_jax.scoring import metrics

log = logging.getLogger(__name__)

_TABLE = string.Template(r"""% Needs \usepackage{booktabs}, or else its rules are plain ones.
\begin{table}[t]
\providecommand\toprule\hline \providecommand\midrule\hline \providecommand\bottomrule\hline
\centering\small
\setlength{\tabcolsep}{0pt}
\begin{tabular*}{\columnwidth}{@{\extracolsep{\fill}}p{\dimexpr\columnwidth-${width_of_scores}em}lll}
\toprule
Model & $$\tau$$ & PMR & Acc \\
$body
\bottomrule
\end{tabular*}
\caption{$caption}
\label{$label}
\end{table}
""")
_CORPUS_TITLES = {
    "aan": "AAN",
    "acl": "ACL",
    "arxiv": "arXiv",
    "nips": "NIPS",
    "nips402": "NIPS",
    "roc": "ROCStories",
    "sind": "SIND",
}

# Widths in ems, which decide how much of the page's column is left for the names.
_DIGIT_WIDTH = 0.5
_SUBSCRIPT_WIDTH = 0.42
_COLUMN_GAP = 0.6
_LETTERS_IN_A_LINE = 14  # Small letters that are sure to fit the column of names.
_CHARACTERS_BETWEEN_HYPHENS = 6

_GREEK = {
    "α": "alpha",
    "β": "beta",
    "γ": "gamma",
    "δ": "delta",
    "ε": "epsilon",
    "η": "eta",
    "θ": "theta",
    "λ": "lambda",
    "μ": "mu",
    "σ": "sigma",
    "τ": "tau",
    "Δ": "Delta",
}
"""The Greek letters that name settings. pdfLaTeX has them only as mathematics."""
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # Without braces, a "[" or "*" that starts a row is read as an option of the `\\` before it.
        **{character: f"{{{character}}}" for character in "[*"},
        **{letter: f"$\\{name}$" for letter, name in _GREEK.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class _ScoreCell(NamedTuple):
    """A score as it is printed.

    Attributes:
        value: The score, rounded.
        spread: The number after the plus-minus sign, if there is one.
        is_best: Whether no system on the test set has a higher score.
        is_significant: Whether the score is significantly higher than the baseline's.
    """

    value: str
    spread: str = ""
    is_best: bool = False
    is_significant: bool = False


class _RowGroup(NamedTuple):
    """The rows between two rules: a heading, and each row's cells by the row's name."""

    heading: str
    rows: dict[str, list[_ScoreCell]]


def table(systems: list[System], label: str, with_published: bool = False) -> str:
    """Return a `table` environment with each system's tau, PMR and accuracy, and a caption.

    Args:
        systems: The rows. Those of each test set form a group, below the previous test set's.
        label: The name that a paper refers to the table by, after `tab:`.
        with_published: Whether the rows of Bai et al.'s Table 2 follow each test set's systems.
    """
    test_sets = by_test_set(systems)
    groups = []
    has_published = False
    for test_set_systems in test_sets.values():
        heading = _test_set_title(test_set_systems[0]) if len(test_sets) > 1 else ""
        groups.append(_RowGroup(heading, _system_rows(test_set_systems, systems)))
        corpus = test_set_systems[0].corpus
        if with_published and paper.published(corpus):
            groups.append(_published_rows(corpus))
            has_published = True
        elif with_published:
            log.warning("warning: Bai et al. have no rows for %r", test_set_systems[0].test_set)

    cells_by_row = [cells for group in groups for cells in group.rows.values()]
    columns = list(zip(*cells_by_row, strict=True))
    width_of_scores = sum(_COLUMN_GAP + max(map(_cell_width, column)) for column in columns)
    most_digits = [max(map(_digits_before_point, column)) for column in columns]
    return _TABLE.substitute(
        width_of_scores=f"{width_of_scores:.1f}",
        body="\n".join(_group_latex(group, most_digits) for group in groups),
        caption="\n".join(_caption_sentences(systems, has_published)),
        label="tab:" + re.sub(r"[^A-Za-z0-9]+", "-", label),
    )


def _all_have_several_seeds(systems: list[System]) -> bool:
    """Whether every system was run with more than one seed."""
    return all(len(system.runs) > 1 for system in systems)


def _seed_counts_differ(systems: list[System]) -> bool:
    return len({len(system.runs) for system in systems}) > 1


def _system_rows(systems: list[System], all_systems: list[System]) -> dict[str, list[_ScoreCell]]:
    """Return the score cells of one test set's `systems`, by the name of each system's row.

    `all_systems` are those of the whole table. They decide how seeds are shown, in every row alike.
    """
    over_seeds = _all_have_several_seeds(all_systems)
    shows_seed_count = _seed_counts_differ(all_systems)
    rows = {}
    for system in systems:
        name = f"{system.name} ({len(system.runs)})" if shows_seed_count else system.name
        rows[name] = [_score_cell(system, score, systems, over_seeds) for score in PAPER_SCORES]
    return rows


def _score_cell(system: System, score: str, rivals: list[System], over_seeds: bool) -> _ScoreCell:
    """Return the cell for one score of a system.

    Args:
        system: The row's system.
        score: The score's name, such as "tau".
        rivals: All the systems on the test set, this one included.
        over_seeds: Whether the spread is the standard deviation over seeds. If not, it is half the
            width of the score's interval.
    """
    if over_seeds:
        spread = system.deviations[score]
    else:
        low, high = system.scores["intervals"][score]
        spread = (high - low) / 2

    # Scores are compared as printed, so that two which look the same are both bold.
    value = metrics.show(score, system.scores[score])
    best = metrics.show(score, max(rival.scores[score] for rival in rivals))
    is_best = len(rivals) > 1 and value == best

    test = system.gains.get(score)
    is_significant = test is not None and test["difference"] > 0 and test["p"] < SIGNIFICANCE_LEVEL
    return _ScoreCell(value, metrics.show(score, spread), is_best, is_significant)


def _published_rows(corpus: str) -> _RowGroup:
    """Return the rows that Bai et al. publish for a corpus."""
    rows = {}
    for row in paper.published(corpus).values():
        rows[row["model"]] = [
            _ScoreCell(row["tau"]),
            _ScoreCell(row["pmr"]),
            _ScoreCell(row["acc"]),
        ]
    return _RowGroup(f"{_CORPUS_TITLES[corpus]}, as reported by Bai et al. (2023)", rows)


def _test_set_title(system: System) -> str:
    """Return the name and the size of a system's test set, as in `NIPS (377 paragraphs)`."""
    title = _CORPUS_TITLES.get(system.test_set, system.test_set)
    return f"{title} ({system.scores['paragraphs']:,} paragraphs)"


def _cell_width(cell: _ScoreCell) -> float:
    """Return roughly how many ems wide a cell is."""
    subscript = f"±{cell.spread}" if cell.spread else ""
    return _DIGIT_WIDTH * len(cell.value) + _SUBSCRIPT_WIDTH * len(subscript)


def _group_latex(group: _RowGroup, most_digits: list[int]) -> str:
    """Return the LaTeX of a group of rows: a horizontal rule, any heading, and the rows.

    `most_digits` has, for each column of scores, the most digits before a decimal point.
    """
    lines = [r"\midrule"]
    if group.heading:
        # The heading is narrower than the table, or LaTeX would close the gaps between columns.
        heading = rf"\raggedright\itshape {_breakable(group.heading)}"
        span_all_columns = r"\multicolumn{4}{p{0.85\columnwidth}}"  # the name and three scores
        lines.append(rf"{span_all_columns}{{{heading}}} \\")
    for name, cells in group.rows.items():
        if _fits_a_line(name):
            name_text = _breakable(name)
        else:
            name_text = rf"\raggedright\hangindent=1em {_breakable(name)}"
        scores = " & ".join(map(_cell_latex, cells, most_digits))
        lines.append(rf"{name_text} & {scores} \\")
    return "\n".join(lines)


def _digits_before_point(cell: _ScoreCell) -> int:
    """Count the characters before a score's decimal point."""
    return len(cell.value.partition(".")[0])


def _cell_latex(cell: _ScoreCell, most_digits: int) -> str:
    """Return a score as LaTeX, with any spread as a subscript, and a star if it is significant.

    It is padded to `most_digits` before the decimal point, so that a column's points line up.
    """
    if not cell.value:
        return "--"
    text = cell.value.replace("-", "$-$")
    if cell.is_best:
        text = rf"\textbf{{{text}}}"
    subscript = rf"_{{\pm{cell.spread}}}"
    if cell.is_significant:  # Only our own scores are tested, and they always have a spread.
        text += "$" + subscript + "^{*}$"
    elif cell.spread:
        text += "$" + subscript + "$"
    padding = r"\phantom{0}" * (most_digits - _digits_before_point(cell))
    return padding + text


def _fits_a_line(text: str) -> bool:
    """Whether text is sure to fit the column of names. A capital counts as two small letters."""
    capitals = sum(character.isupper() for character in text)
    return len(text) + capitals <= _LETTERS_IN_A_LINE


def _breakable(text: str) -> str:
    """Return text as LaTeX that prints it, with places where a line may break in its long words."""
    words = []
    for word in one_line(text).split(" "):
        if _fits_a_line(word):
            words.append(word.translate(_ESCAPES))
        else:
            # The word is cut after each of the characters _=+/,. so "a_b=c" gives "a_", "b=", "c".
            pieces = re.findall(r"[^_=+/,.]+[_=+/,.]?|.", word)
            words.append(r"\allowbreak{}".join(map(_hyphenated, pieces)))
    return " ".join(words)


def _hyphenated(piece: str) -> str:
    """Return a piece of a word as LaTeX, with places for a hyphen if it may not fit a line."""
    if _fits_a_line(piece):
        return piece.translate(_ESCAPES)
    parts = textwrap.wrap(piece, _CHARACTERS_BETWEEN_HYPHENS, break_on_hyphens=False)
    return r"\-".join(part.translate(_ESCAPES) for part in parts)


def _caption_sentences(systems: list[System], has_published: bool) -> list[str]:
    """Return the caption's sentences, as LaTeX. They explain only what the table has."""
    test_sets = by_test_set(systems)
    if len(test_sets) > 1:
        where = "each test set"
    elif systems[0].test_set in _CORPUS_TITLES:
        title = _CORPUS_TITLES[systems[0].test_set]
        where = f"{systems[0].scores['paragraphs']:,} test paragraphs of {title}"
    else:
        where = f"{systems[0].scores['paragraphs']:,} test paragraphs"
    sentences = [
        rf"Kendall's $\tau$, perfect match ratio (PMR, \%) and accuracy (Acc, \%, averaged over "
        f"paragraphs) on {where}.",
        _spread_sentence(systems),
    ]
    if any(len(members) > 1 for members in test_sets.values()):
        sentences.append("The best scores are in bold.")

    baselines = [system.baseline.name for system in systems if system.baseline and system.gains]
    if baselines:
        resampled = "paragraphs"
        if any(len(system.runs) > 1 for system in systems):
            resampled = "paragraphs and seeds"
        baseline = _breakable(baselines[0])
        some_test_set_lacks_baseline = any(system.baseline is None for system in systems)
        if some_test_set_lacks_baseline:
            baseline += ", on the test sets where that has a row"
        sentences.append(
            f"A star marks a significant gain over {baseline} "
            f"($p<{SIGNIFICANCE_LEVEL}$, two-sided paired bootstrap over {resampled}, not "
            "corrected for multiple tests)."
        )
    if has_published:
        sentences.append(
            "Reported figures are not compared with ours: their test paragraphs may differ, and "
            "their source does not say how Acc is averaged."
        )
    return sentences


def _spread_sentence(systems: list[System]) -> str:
    """Return the caption's sentence on the seeds, and on the number after each score."""
    seeds = len(systems[0].runs)
    if _seed_counts_differ(systems):
        scores = "Scores are means over the number of seeds in parentheses"
    elif seeds > 1:
        scores = f"Scores are means over {seeds} seeds"
    else:
        scores = "Scores are from one run each"
    if _all_have_several_seeds(systems):
        return rf"{scores}, $\pm$ the standard deviation."
    return rf"{scores}, $\pm$ half the width of a 95\% bootstrap interval."
