"""The one scorer. An order lists true positions in predicted sequence: [0, 1, 2] is perfect.

With noise, an intruder is -1, and an order may lack true sentences.
"""

import bisect
from collections.abc import Iterator, Sequence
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
_MEANS = ("tau", "pmr", "acc_macro", "head", "tail", "pairwise_p", "pairwise_r", "lsr_p", "lsr_r")


class Outcome(NamedTuple):
    """A predicted order, and the true paragraph's number of sentences."""

    order: Sequence[int]
    length: int


def _longest_run(order: Sequence[int]) -> int:
    tails: list[int] = []
    for position in order:
        index = bisect.bisect_left(tails, position)
        tails[index : index + 1] = [position]
    return len(tails)


def _agreeing_pairs(order: Sequence[int]) -> int:
    """Count the pairs in their true order: those across the two halves, and those within each."""
    if len(order) < 2:
        return 0
    left, right = order[: len(order) // 2], order[len(order) // 2 :]
    earlier = sorted(left)
    across = sum(bisect.bisect_left(earlier, position) for position in right)
    return across + _agreeing_pairs(left) + _agreeing_pairs(right)


def _row(order: Sequence[int], length: int) -> list[float]:
    kept, count = [position for position in order if position >= 0], len(order)
    agreed = _agreeing_pairs(kept)
    recall = agreed / (length * (length - 1) / 2)
    exact = sum(place == position for place, position in enumerate(order))
    run = _longest_run(kept)
    return [
        2 * recall - 1,  # Kendall's tau; a pair with a sentence left out counts as inverted
        exact == length == count,
        exact / length,
        count > 0 and order[0] == 0,
        count > 0 and order[-1] == length - 1,
        agreed / max(count * (count - 1) / 2, 1),  # Eq. 19 of Gong et al.
        recall,  # Eq. 20
        run / max(count, 1),  # Eq. 22
        run / length,  # Eq. 23
        exact,
        length,
    ]


def table(outcomes: Sequence[Outcome]) -> Float[np.ndarray, "paragraphs columns"]:
    """A row for each paragraph of two or more sentences. `summarise` reads the mean of rows."""
    rows = [_row(*outcome) for outcome in outcomes if outcome.length > 1]
    if not rows:
        raise UserError("there is no paragraph of two or more sentences to score")
    return np.array(rows, float)


def summarise(
    means: Float[np.ndarray, "*samples columns"],
) -> dict[str, Float[np.ndarray, " *samples"]]:
    scores = {name: means[..., column] for column, name in enumerate(_MEANS)}
    scores["acc"] = means[..., -2] / means[..., -1]
    for kind in ("pairwise", "lsr"):  # Eqs. 21 and 24
        precision, recall = scores[f"{kind}_p"], scores[f"{kind}_r"]
        scores[f"{kind}_f"] = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    return scores


def _resampled(runs: Sequence[np.ndarray], stream: int = 0) -> Iterator[np.ndarray]:
    """Bootstrap means over paragraphs and runs. Every call draws the same paragraphs."""
    paragraphs, seeds = np.random.default_rng(0), np.random.default_rng([1, stream])
    stacked, count = np.stack(runs), len(runs[0])
    for _ in range(RESAMPLES):
        weights = np.bincount(paragraphs.integers(count, size=count), minlength=count) / count
        yield (weights @ stacked)[seeds.integers(len(runs), size=len(runs))].mean(0)


def _interval(samples: Float[np.ndarray, " samples"]) -> list[float]:
    return np.percentile(samples, [2.5, 97.5]).tolist()


def score(*runs: Sequence[Outcome]) -> dict[str, Any]:
    """All scores as fractions, with 95% bootstrap intervals.

    Several runs over the same paragraphs give their mean, with intervals that cover both.
    """
    tables = [table(run) for run in runs]
    samples = summarise(np.array(list(_resampled(tables))))
    return {
        **{name: float(value) for name, value in summarise(np.mean(tables, (0, 1))).items()},
        "paragraphs": len(tables[0]),
        "intervals": {name: _interval(values) for name, values in samples.items()},
    }


def compare(
    first: Sequence[Sequence[Outcome]],
    second: Sequence[Sequence[Outcome]],
    same_models: bool = False,
) -> dict[str, dict[str, Any]]:
    """Second minus first, by a paired bootstrap. Each side is runs over the same paragraphs.

    With `same_models`, the sides decode the same models in two ways, so the runs are paired too.
    """
    sides = [[table(run) for run in runs] for runs in (first, second)]
    a, b = (summarise(np.mean(tables, (0, 1))) for tables in sides)
    x, y = (
        summarise(np.array(list(_resampled(tables, stream))))
        for tables, stream in zip(sides, (0, 0 if same_models else 1), strict=True)
    )
    result = {}
    for name in a:
        gaps = y[name] - x[name]
        tail = min((gaps <= 1e-12).sum(), (gaps >= -1e-12).sum())
        result[name] = {
            "difference": float(b[name] - a[name]),
            "interval": _interval(gaps),
            "p": min(1.0, float(2 * (tail + 1) / (RESAMPLES + 1))),
        }
    return result


def oracle(n_best: Sequence[Sequence[Outcome]], beam_size: int) -> dict[str, dict[str, float]]:
    """Section 4.7 of Gong et al.: the scores of the best among the first 1, 2, 4... orders."""
    sizes = [2**power for power in range(beam_size.bit_length())]
    names = ("tau", "pmr", "pairwise_f", "lsr_f")
    best = np.zeros((len(names), len(sizes)))
    for outcomes in n_best:
        scores = summarise(table(outcomes[: sizes[-1]]))
        running = np.maximum.accumulate([scores[name] for name in names], axis=1)
        best += running[:, np.minimum(sizes, len(outcomes)) - 1] / len(n_best)
    return {
        str(size): dict(zip(names, best[:, i].tolist(), strict=True))
        for i, size in enumerate(sizes)
    }


def show(name: str, value: float, interval: Sequence[float] = (), sign: str = "") -> str:
    """As in the papers, all scores but tau are shown as percentages."""
    scale, digits = (1, 3) if name == "tau" else (100, 1)
    text, *ends = (f"{scale * x:{sign}.{digits}f}" for x in (value, *interval))
    return f"{text} [{', '.join(ends)}]" if ends else text


def show_gain(name: str, gaps: dict[str, dict[str, Any]]) -> str:
    """One score's difference, from `compare`, with its interval."""
    return show(name, gaps[name]["difference"], gaps[name]["interval"], "+")


def describe(scores: dict[str, Any]) -> str:
    """The main scores in a line."""
    parts = [
        f"{label} {show(name, scores[name], scores['intervals'][name])}"
        for name, label in LABELS.items()
    ]
    return "  ".join([*parts, f"({scores['paragraphs']:,} paragraphs)"])
