"""The docs' tables of what BOID gives: a second decoder, and the interaction between the two.

A model's control has the same two decoders, and no interaction.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from boid_jax.analysis.runs import gain, outcomes
from boid_jax.scoring import metrics
from boid_jax.scoring.metrics import Outcome
from scripts.published import find
from scripts.tables.scores import ALBERT, CONTROL, MAIN, PAPER_SIZE, Table, scores_of

_PREDICTED = "+model.partner=predicted"
_ARXIV_FORWARD = "arxiv_attnet"
_ARXIV_CONTROL = MAIN + CONTROL
_ARXIV_PREDICTED = MAIN + _PREDICTED
_ARXIV_SAMPLED = f"{MAIN}+model.partner=sampled"
_CONTINUED = "arxiv_continued"
_FULL = "arxiv_attnet_boid+data.size=full"
_NIPS = "nips_attnet_boid"
_SHORTEST_HALVED = 4  # sentences; the scorer needs two in each half

Gains = dict[str, dict[str, Any]]
"""For each score, one system's difference from another, with the difference's interval."""


def _tau_and_pmr(gains: Gains) -> list[str]:
    """Return a table's cells for the gain in tau and the gain in PMR."""
    return [metrics.show_gain("tau", gains), metrics.show_gain("pmr", gains)]


def arxiv_decoders() -> Table:
    """Yield the scores on arXiv of one decoder, of two, and of two that interact."""
    return scores_of(
        {
            _ARXIV_FORWARD: "Forward alone",
            _ARXIV_CONTROL: "Control",
            MAIN: "BOID, gold history",
            _ARXIV_PREDICTED: "BOID, predicted history",
        }
    )


def gains_of_the_pieces() -> dict[str, Gains]:
    """Return what each of BOID's two pieces adds on arXiv's sample, and what both add together."""
    return {
        "A second decoder": gain(find(_ARXIV_FORWARD), find(_ARXIV_CONTROL)),
        "The interaction": gain(find(_ARXIV_CONTROL), find(MAIN)),
        "Both together": gain(find(_ARXIV_FORWARD), find(MAIN)),
    }


def arxiv_gains() -> Table:
    """Yield the paired gains on arXiv of a second decoder, and of each way to train interaction."""
    yield ["What is added", "Comparison", "Gain in tau", "In PMR"]
    for added, label, base, recipe in (
        ("Both, as in the paper", "BOID over forward alone", _ARXIV_FORWARD, MAIN),
        ("A second decoder", "The control over forward alone", _ARXIV_FORWARD, _ARXIV_CONTROL),
        ("Interaction", "Gold history over the control", _ARXIV_CONTROL, MAIN),
        ("", "Predicted history over the control", _ARXIV_CONTROL, _ARXIV_PREDICTED),
        ("", "Sampled history over the control (one seed)", _ARXIV_CONTROL, _ARXIV_SAMPLED),
        ("", "Added to the trained control (one seed)", _CONTINUED + CONTROL, _CONTINUED),
    ):
        yield [added, label, *_tau_and_pmr(gain(find(base), find(recipe)))]


def _first_halves(found: list[Outcome]) -> list[Outcome]:
    """Cut each order that is long enough down to its first half."""
    long_enough = _of_length(_SHORTEST_HALVED)(found)
    return [Outcome(order[: length // 2], length // 2) for order, length in long_enough]


def _second_halves(found: list[Outcome]) -> list[Outcome]:
    """Cut each order that is long enough down to its second half, with positions from 0."""
    halves = []
    for order, length in _of_length(_SHORTEST_HALVED)(found):
        middle = length // 2
        halves.append(Outcome([position - middle for position in order[middle:]], length - middle))
    return halves


def _of_length(least: int, most: float = float("inf")) -> Callable[[list[Outcome]], list[Outcome]]:
    """Return a function that keeps the paragraphs of `least` to `most` sentences."""
    return lambda found: [outcome for outcome in found if least <= outcome.length <= most]


def arxiv_places() -> Table:
    """Yield the share of sentences that are in their true place, by position and by length."""
    yield ["Sentences", "Forward alone", "A second decoder adds", "Interaction adds"]
    forward_seeds = outcomes(find(_ARXIV_FORWARD))
    control_seeds = outcomes(find(_ARXIV_CONTROL))
    boid_seeds = outcomes(find(MAIN))
    for label, select, score in (
        ("The first", list, "head"),
        ("In the first half", _first_halves, "acc"),
        ("In the second half", _second_halves, "acc"),
        ("The last", list, "tail"),
        ("In abstracts of 2 to 4", _of_length(2, 4), "acc"),
        ("In abstracts of 5 to 7", _of_length(5, 7), "acc"),
        ("In abstracts of 8 or more", _of_length(8), "acc"),
    ):
        forward = [select(seed) for seed in forward_seeds]
        control = [select(seed) for seed in control_seeds]
        boid = [select(seed) for seed in boid_seeds]
        yield [
            label,
            metrics.show(score, metrics.score(*forward)[score]),
            metrics.show_gain(score, metrics.compare(forward, control)),
            metrics.show_gain(score, metrics.compare(control, boid)),
        ]


class Comparison(NamedTuple):
    """BOID against its control, on one test set.

    Attributes:
        label: Names the corpus, the model and the test set.
        gains: BOID's gains over the control. It is empty until both have run.
        papers_gain: The paper's gain in tau over the one-way model.
    """

    label: str
    gains: Gains
    papers_gain: float


def comparisons() -> Iterator[Comparison]:
    """Yield each comparison of BOID with its control, on the papers' 402 too where both ran."""
    for label, recipe, control, papers_gain in (
        ("arXiv's sample", MAIN, _ARXIV_CONTROL, 0.02),
        ("arXiv's sample, predicted history", _ARXIV_PREDICTED, _ARXIV_CONTROL, 0.02),
        ("arXiv in full, d = 256", _FULL, _FULL + CONTROL, 0.02),
        ("NIPS, the paper's size", PAPER_SIZE, PAPER_SIZE + CONTROL, 0.01),
        ("NIPS, d = 256", _NIPS, _NIPS + CONTROL, 0.01),
        ("NIPS, d = 256, predicted history", _NIPS + _PREDICTED, _NIPS + CONTROL, 0.01),
        ("NIPS, BERSON", ALBERT, ALBERT + CONTROL, 0.0),
    ):
        if on_402 := _gains_over(control, recipe, on_402=True):
            yield Comparison(f"{label}, on the papers' 402", on_402, papers_gain)
            label += ", on our 377"
        yield Comparison(label, _gains_over(control, recipe, on_402=False), papers_gain)


def _gains_over(control: str, recipe: str, on_402: bool) -> Gains:
    """Return a recipe's gains over its control, or nothing if either has not been scored."""
    control_runs = find(control, on_402)
    runs = find(recipe, on_402)
    return gain(control_runs, runs) if control_runs and runs else {}


def _verdict(comparison: Comparison) -> str:
    """Say in words what the interval of the gain in tau allows."""
    if not comparison.gains:
        return "no control yet"
    low, high = comparison.gains["tau"]["interval"]
    if low > 0:
        return "a gain"
    if high < 0:
        return "a loss"
    if not comparison.papers_gain:
        return "undecided"
    if high < comparison.papers_gain:
        return "no gain as large as the paper's"
    return "undecided between the paper's gain and none"


def interaction() -> Table:
    """Yield BOID's gain over its control in each comparison, beside the paper's gain."""
    yield [
        "BOID over its control",
        "Gain in tau",
        "In PMR",
        "Paper's, in tau",
        "The interval shows",
    ]
    for comparison in comparisons():
        gains = _tau_and_pmr(comparison.gains) if comparison.gains else ["", ""]
        yield [comparison.label, *gains, f"{comparison.papers_gain:+.2f}", _verdict(comparison)]


def wider_models() -> Table:
    """Yield the scores behind the comparisons at d = 256."""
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
    """Yield what each other way to decode gains over the default way, on the same models."""
    yield ["Model", "`decode.`", "Gain in tau", "In PMR"]
    for label, recipe, setting in (
        ("Control", _NIPS + CONTROL, "search=hard"),
        ("BOID", _NIPS, "reduction=max"),
        ("BOID", _NIPS, "rerank=rescore"),
        ("BOID", _NIPS, "rerank=expected_tau"),
    ):
        key, value = setting.split("=")
        gains = gain(find(recipe), find(recipe, decode={key: value}))
        yield [label, f"`{setting}`", *_tau_and_pmr(gains)]


TABLES = (arxiv_decoders, arxiv_gains, arxiv_places, interaction, wider_models, decoding)
