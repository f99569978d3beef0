"""The one scorer. An order lists true positions in predicted sequence: [0, 1, 2] is perfect.

With noise, an intruder is -1, and an order may lack true sentences.
"""

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from boid_jax.errors import UserError

RESAMPLES = 2000
LABELS = {
    "tau": "tau",
    "pmr": "PMR",
    "acc": "Acc (pooled)",
    "acc_macro": "Acc (macro)",
    "head": "head",
    "tail": "tail",
}
_INTERVAL = (2.5, 97.5)  # percentiles
_ROUNDING_ERROR = 1e-12


class Outcome(NamedTuple):
    """A predicted order, and the true paragraph's number of sentences."""

    order: Sequence[int]
    length: int


class _Row(NamedTuple):
    """One paragraph's scores, which are the columns of `table`. Equations are Gong et al.'s."""

    tau: float  # Kendall's; a pair with a sentence left out counts as inverted
    pmr: float  # whether the order is perfect
    acc_macro: float  # the share of the sentences that are in their true place
    head: float  # whether the first sentence is right
    tail: float  # whether the last sentence is right
    pairwise_p: float  # Eq. 19
    pairwise_r: float  # Eq. 20
    lsr_p: float  # Eq. 22
    lsr_r: float  # Eq. 23
    in_place: int  # These two counts give the pooled accuracy.
    length: int


def _longest_rising(order: Sequence[int]) -> int:
    """Return the length of the longest rising subsequence, by patience sorting."""
    tails: list[int] = []  # tails[k] is the least end of a rising subsequence of length k + 1.
    for position in order:
        index = bisect.bisect_left(tails, position)
        if index == len(tails):
            tails.append(position)
        else:
            tails[index] = position
    return len(tails)


def _agreeing_pairs(order: Sequence[int]) -> int:
    """Count the pairs i < j for which order[i] < order[j], by divide and conquer."""
    if len(order) < 2:
        return 0
    left, right = order[: len(order) // 2], order[len(order) // 2 :]
    sorted_left = sorted(left)
    # For each entry on the right, bisection counts the smaller entries on the left.
    across = sum(bisect.bisect_left(sorted_left, position) for position in right)
    return across + _agreeing_pairs(left) + _agreeing_pairs(right)


def _pair_count(items: int) -> float:
    return items * (items - 1) / 2


def _row(order: Sequence[int], length: int) -> _Row:
    """Score a predicted order of a paragraph that truly has `length` sentences.

    `order` lists true positions, with -1 for an intruder, and may leave sentences out. A precision
    (`_p`) is a share of what was predicted, and a recall (`_r`) is a share of the true paragraph.
    `lsr` is the longest subsequence that is in the right order.
    """
    count = len(order)
    without_intruders = [position for position in order if position >= 0]
    agreeing = _agreeing_pairs(without_intruders)
    rising = _longest_rising(without_intruders)
    in_place = sum(place == position for place, position in enumerate(order))
    pairwise_recall = agreeing / _pair_count(length)
    is_perfect_match = count == length and in_place == length
    return _Row(
        tau=2 * pairwise_recall - 1,
        pmr=is_perfect_match,
        acc_macro=in_place / length,
        head=count > 0 and order[0] == 0,
        tail=count > 0 and order[-1] == length - 1,
        pairwise_p=agreeing / max(_pair_count(count), 1),
        pairwise_r=pairwise_recall,
        lsr_p=rising / max(count, 1),
        lsr_r=rising / length,
        in_place=in_place,
        length=length,
    )


def table(outcomes: Sequence[Outcome]) -> Float[np.ndarray, "paragraphs columns"]:
    """Return a row of scores for each predicted order of two or more sentences.

    To get a corpus's scores by name, pass the mean of the rows to `summarise`.
    """
    rows = [_row(*outcome) for outcome in outcomes if outcome.length > 1]
    if not rows:
        raise UserError("there is no paragraph of two or more sentences to score")
    return np.array(rows, float)


def summarise(
    means: Float[np.ndarray, "*samples columns"],
) -> dict[str, Float[np.ndarray, " *samples"]]:
    """Turn the mean of per-paragraph scores into a corpus's scores, by name.

    The last axis of `means` has the fields of `_Row`, each averaged over paragraphs. Most are
    scores as they stand. The pooled accuracy and the F scores are computed here, from the means.
    """
    scores = {name: means[..., column] for column, name in enumerate(_Row._fields)}
    mean_sentences_in_place = scores.pop("in_place")
    mean_sentences = scores.pop("length")
    scores["acc"] = mean_sentences_in_place / mean_sentences
    # Gong et al.'s eqs. 21 and 24: F over pairs, and over the longest correct subsequence ("lsr").
    for kind in ("pairwise", "lsr"):
        precision = scores[f"{kind}_p"]
        recall = scores[f"{kind}_r"]
        total = np.maximum(precision + recall, _ROUNDING_ERROR)
        scores[f"{kind}_f"] = 2 * precision * recall / total
    return scores


def _mean_scores(tables: Sequence[np.ndarray]) -> dict[str, Float[np.ndarray, ""]]:
    """Return every score over all paragraphs and runs, given each run's `table`."""
    return summarise(np.mean(tables, axis=(0, 1)))


def _resampled_scores(
    tables: Sequence[np.ndarray], run_seed: int = 0
) -> dict[str, Float[np.ndarray, " samples"]]:
    """Return bootstrap samples of every score, drawing both paragraphs and runs with replacement.

    `tables` has a [paragraphs, scores] array for each run. Every call draws the same paragraphs, so
    that two calls can be compared sample by sample. `run_seed` decides which runs are drawn.
    """
    paragraph_rng = np.random.default_rng(0)
    run_rng = np.random.default_rng([1, run_seed])
    stacked = np.stack(tables)
    run_count, paragraph_count, _ = stacked.shape
    means = []
    for _ in range(RESAMPLES):
        paragraphs = paragraph_rng.integers(paragraph_count, size=paragraph_count)
        runs = run_rng.integers(run_count, size=run_count)
        # Weighting each paragraph by how often it was drawn gives the mean over the draw.
        weights = np.bincount(paragraphs, minlength=paragraph_count) / paragraph_count
        mean_of_each_run = weights @ stacked
        means.append(mean_of_each_run[runs].mean(axis=0))
    return summarise(np.array(means))


def _interval(samples: Float[np.ndarray, " samples"]) -> list[float]:
    return np.percentile(samples, _INTERVAL).tolist()


def _p_value(differences: Float[np.ndarray, " samples"]) -> float:
    """Return the two-sided p-value of no difference, from a bootstrap's differences."""
    at_most_zero = (differences <= _ROUNDING_ERROR).sum()
    at_least_zero = (differences >= -_ROUNDING_ERROR).sum()
    smaller_tail = min(at_most_zero, at_least_zero)
    one_sided = (smaller_tail + 1) / (RESAMPLES + 1)  # The observed sample counts too.
    return min(1.0, float(2 * one_sided))


def score(*runs: Sequence[Outcome]) -> dict[str, Any]:
    """Return all scores as fractions, with 95% bootstrap intervals.

    Several runs over the same paragraphs give their mean. The intervals then cover the variation
    between runs as well as between paragraphs.
    """
    tables = [table(run) for run in runs]
    samples = _resampled_scores(tables)
    return {
        **{name: float(value) for name, value in _mean_scores(tables).items()},
        "paragraphs": len(tables[0]),
        "intervals": {name: _interval(values) for name, values in samples.items()},
    }


def compare(
    first: Sequence[Sequence[Outcome]],
    second: Sequence[Sequence[Outcome]],
    same_models: bool = False,
) -> dict[str, dict[str, Any]]:
    """Compare two sets of runs over the same paragraphs, by a paired bootstrap.

    With `same_models`, the sides decode the same models in two ways, so the runs are paired too.

    Returns:
        For each score, the `difference` of second minus first, its `interval`, and `p`.
    """
    first_tables = [table(run) for run in first]
    second_tables = [table(run) for run in second]
    first_scores = _mean_scores(first_tables)
    second_scores = _mean_scores(second_tables)
    first_samples = _resampled_scores(first_tables, run_seed=0)
    second_samples = _resampled_scores(second_tables, run_seed=0 if same_models else 1)
    result = {}
    for name in first_scores:
        differences = second_samples[name] - first_samples[name]
        result[name] = {
            "difference": float(second_scores[name] - first_scores[name]),
            "interval": _interval(differences),
            "p": _p_value(differences),
        }
    return result


def oracle(n_best: Sequence[Sequence[Outcome]], beam_size: int) -> dict[str, dict[str, float]]:
    """Score an oracle that picks the best of each paragraph's 1, 2, 4... likeliest orders.

    This follows section 4.7 of Gong et al.

    Args:
        n_best: Each paragraph's orders, from the likeliest down.
        beam_size: The most orders to choose among.

    Returns:
        The mean scores, by the number of orders chosen among.
    """
    sizes = [2**power for power in range(beam_size.bit_length())]
    names = ("tau", "pmr", "pairwise_f", "lsr_f")
    means = np.zeros((len(names), len(sizes)))  # [score, size]
    for outcomes in n_best:
        scores = summarise(table(outcomes[: sizes[-1]]))
        by_rank = [scores[name] for name in names]  # [score, rank of the order]
        best_so_far = np.maximum.accumulate(by_rank, axis=1)
        available = np.minimum(sizes, len(outcomes))  # A short paragraph has few orders.
        best_at_each_size = best_so_far[:, available - 1]
        means += best_at_each_size / len(n_best)
    result = {}
    for size, means_at_size in zip(sizes, means.T.tolist(), strict=True):
        result[str(size)] = dict(zip(names, means_at_size, strict=True))
    return result


def show(name: str, value: float, interval: Sequence[float] = (), sign: str = "") -> str:
    """Format a score and any interval. `sign="+"` shows the sign of positive numbers too.

    As in the papers, all scores but tau are shown as percentages.
    """

    def formatted(number: float) -> str:
        return f"{number:{sign}.3f}" if name == "tau" else f"{100 * number:{sign}.1f}"

    if len(interval) == 0:
        return formatted(value)
    return f"{formatted(value)} [{', '.join(map(formatted, interval))}]"


def show_gain(name: str, comparison: dict[str, dict[str, Any]]) -> str:
    """Format the difference in the score `name`, and its interval, from a result of `compare`."""
    return show(name, comparison[name]["difference"], comparison[name]["interval"], sign="+")


def describe(scores: dict[str, Any]) -> str:
    """The main scores in a line."""
    parts = [
        f"{label} {show(name, scores[name], scores['intervals'][name])}"
        for name, label in LABELS.items()
    ]
    return "  ".join([*parts, f"({scores['paragraphs']:,} paragraphs)"])
