"""The docs' tables of what BOID gives: a second decoder, and the interaction between the two."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from boid_jax.analysis.runs import gain, outcomes
from boid_jax.scoring import metrics
from boid_jax.scoring.metrics import Outcome
from scripts.published import find
from scripts.result_tables import ALBERT, CONTROL, MAIN, PAPER_SIZE, Table, scores_of

_PREDICTED = "+model.partner=predicted"
_ARXIV_FORWARD = "arxiv_attnet"
_ARXIV_CONTROL = MAIN + CONTROL
_ARXIV_PREDICTED = MAIN + _PREDICTED
_ARXIV_SAMPLED = f"{MAIN}+model.partner=sampled"
_CONTINUED = "arxiv_continued"
_FULL = "arxiv_attnet_boid+data.size=full"
_NIPS = "nips_attnet_boid"
_SHORTEST_HALVED = 4  # sentences; the scorer needs two in each half


def arxiv_decoders() -> Table:
    """The scores of one decoder, of two, and of two that interact."""
    return scores_of(
        {
            _ARXIV_FORWARD: "Forward alone",
            _ARXIV_CONTROL: "Control",
            MAIN: "BOID, gold history",
            _ARXIV_PREDICTED: "BOID, predicted history",
        }
    )


def arxiv_gains() -> Table:
    """The paired differences between those, and of two more ways to train the interaction."""
    yield ["What is added", "Comparison", "Gain in tau", "In PMR"]
    for added, label, base, recipe in (
        ("Both, as in the paper", "BOID over forward alone", _ARXIV_FORWARD, MAIN),
        ("A second decoder", "The control over forward alone", _ARXIV_FORWARD, _ARXIV_CONTROL),
        ("Interaction", "Gold history over the control", _ARXIV_CONTROL, MAIN),
        ("", "Predicted history over the control", _ARXIV_CONTROL, _ARXIV_PREDICTED),
        ("", "Sampled history over the control (one seed)", _ARXIV_CONTROL, _ARXIV_SAMPLED),
        ("", "Added to the trained control (one seed)", _CONTINUED + CONTROL, _CONTINUED),
    ):
        gaps = gain(find(base), find(recipe))
        yield [added, label, metrics.show_gain("tau", gaps), metrics.show_gain("pmr", gaps)]


def _first_halves(found: list[Outcome]) -> list[Outcome]:
    long_enough = _of_length(_SHORTEST_HALVED)(found)
    return [Outcome(order[: length // 2], length // 2) for order, length in long_enough]


def _second_halves(found: list[Outcome]) -> list[Outcome]:
    halves = []
    for order, length in _of_length(_SHORTEST_HALVED)(found):
        middle = length // 2
        halves.append(Outcome([position - middle for position in order[middle:]], length - middle))
    return halves


def _of_length(least: int, most: float = float("inf")) -> Callable[[list[Outcome]], list[Outcome]]:
    return lambda found: [outcome for outcome in found if least <= outcome.length <= most]


def arxiv_places() -> Table:
    """The share of sentences that are in their true place, by position and by length."""
    yield ["Sentences", "Forward alone", "A second decoder adds", "Interaction adds"]
    recipes = _ARXIV_FORWARD, _ARXIV_CONTROL, MAIN
    whole = [outcomes(find(recipe)) for recipe in recipes]
    for label, choose, score in (
        ("The first", list, "head"),
        ("In the first half", _first_halves, "acc"),
        ("In the second half", _second_halves, "acc"),
        ("The last", list, "tail"),
        ("In abstracts of 2 to 4", _of_length(2, 4), "acc"),
        ("In abstracts of 5 to 7", _of_length(5, 7), "acc"),
        ("In abstracts of 8 or more", _of_length(8), "acc"),
    ):
        forward, control, boid = ([choose(run) for run in runs] for runs in whole)
        yield [
            label,
            metrics.show(score, metrics.score(*forward)[score]),
            metrics.show_gain(score, metrics.compare(forward, control)),
            metrics.show_gain(score, metrics.compare(control, boid)),
        ]


class Comparison(NamedTuple):
    """BOID over its control. `claimed` is the paper's gain in tau over the one-way model."""

    label: str
    gaps: dict[str, dict[str, Any]]  # empty until both have run
    claimed: float


def comparisons() -> Iterator[Comparison]:
    for label, recipe, control, claimed in (
        ("arXiv's sample", MAIN, _ARXIV_CONTROL, 0.02),
        ("arXiv's sample, predicted history", _ARXIV_PREDICTED, _ARXIV_CONTROL, 0.02),
        ("arXiv in full, d = 256", _FULL, _FULL + CONTROL, 0.02),
        ("NIPS, the paper's size", PAPER_SIZE, PAPER_SIZE + CONTROL, 0.01),
        ("NIPS, d = 256", _NIPS, _NIPS + CONTROL, 0.01),
        ("NIPS, d = 256, predicted history", _NIPS + _PREDICTED, _NIPS + CONTROL, 0.01),
        ("NIPS, BERSON", ALBERT, ALBERT + CONTROL, 0.0),
    ):
        base, runs = find(control, on_402=True), find(recipe, on_402=True)
        if base and runs:
            yield Comparison(f"{label}, on the papers' 402", gain(base, runs), claimed)
            label += ", on our 377"
        base, runs = find(control), find(recipe)
        yield Comparison(label, gain(base, runs) if base and runs else {}, claimed)


def reading(comparison: Comparison) -> str:
    """What the interval of the gain in tau allows."""
    if not comparison.gaps:
        return "no control yet"
    low, high = comparison.gaps["tau"]["interval"]
    if low > 0 or high < 0:
        return "a gain" if low > 0 else "a loss"
    if not comparison.claimed:
        return "undecided"
    if high < comparison.claimed:
        return "no gain as large as the paper's"
    return "undecided between the paper's gain and none"


def interaction() -> Table:
    yield [
        "BOID over its control",
        "Gain in tau",
        "In PMR",
        "Paper's, in tau",
        "The interval shows",
    ]
    for each in comparisons():
        gains = [metrics.show_gain(name, each.gaps) if each.gaps else "" for name in ("tau", "pmr")]
        yield [each.label, *gains, f"{each.claimed:+.2f}", reading(each)]


def wider_models() -> Table:
    """The scores behind the comparisons at d = 256."""
    return scores_of(
        {
            "nips_attnet": "NIPS: forward alone",
            "nips_attnet+model.direction=backward": "NIPS: backward alone",
            _NIPS + CONTROL: "NIPS: control",
            _NIPS: "NIPS: BOID",
            _NIPS + _PREDICTED: "NIPS: BOID, predicted history",
            _FULL + CONTROL: "arXiv in full: control",
            _FULL: "arXiv in full: BOID",
        }
    )


def decoding() -> Table:
    yield ["Model", "`decode.`", "Gain in tau", "In PMR"]
    for label, recipe, setting in (
        ("Control", _NIPS + CONTROL, "search=hard"),
        ("BOID", _NIPS, "reduction=max"),
        ("BOID", _NIPS, "rerank=rescore"),
        ("BOID", _NIPS, "rerank=expected_tau"),
    ):
        key, value = setting.split("=")
        gaps = gain(find(recipe), find(recipe, decode={key: value}))
        yield [label, f"`{setting}`", *(metrics.show_gain(name, gaps) for name in ("tau", "pmr"))]
