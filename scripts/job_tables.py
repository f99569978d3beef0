"""The tables of the default model, from results/jobs.json and results/language_models."""

from typing import Any

from boid_jax.decode.language_model import Blend
from boid_jax.files import read_json
from scripts import language_model, published
from scripts.result_tables import Table

KINDS = {
    "wiki": "Encyclopaedia",
    "stories": "Stories",
    "news": "News",
    "howto": "Instructions",
    "science": "Science prose",
    "arxiv": "arXiv",
    "more/wiki": "Whole articles",
    "more/stories": "Fiction and blogs",
    "more/news": "News and press releases",
    "more/howto": "Software and hardware manuals",
    "more/essays": "Essays, speeches and answers",
    "roc": "ROCStories",
    "sind": "SIND",
}


def _job(name: str) -> dict[str, Any]:
    return read_json(published.FOLDER / "jobs.json")[name]


def _tau(value: float, interval: list[float]) -> str:
    return f"{value:.3f} [{interval[0]:.2f}, {interval[1]:.2f}]"


def _share(value: float) -> str:
    return f"{100 * value:.1f}"


def overview() -> Table:
    names = [name for name in KINDS if name != "sind" and not name.startswith("more/")]
    yield ["Kendall's tau, on validation", *(KINDS[name] for name in names)]
    for label, job in ("Default model", "order"), ("Fast model", "order_fast"):
        yield [label, *(f"{_job(job)[name]['tau']:.2f}" for name in names)]


def ordering() -> Table:
    yield ["Text", "Val. tau", "Exactly right, %", "Mean confidence, %", "Test tau", "Fast model"]
    for name, label in KINDS.items():
        own, test, fast = (_job(job)[name] for job in ("order", "test", "order_fast"))
        yield [
            label,
            _tau(own["tau"], own["interval"]),
            *(_share(own[key]) for key in ("right", "confidence")),
            _tau(test["tau"], test["interval"]),
            f"{fast['tau']:.3f}",
        ]


def jobs() -> Table:
    names, coherence = list(_job("insert")), _job("coherence")
    yield ["%", *map(KINDS.__getitem__, names), "All"]
    for label, job, key in (
        ("`insert` finds the place", "insert", "right"),
        ("`coherence` prefers the text to its shuffle", "coherence", "ranked"),
        ("`coherence` is under 0.5 for word salad", "salad", "under_half"),
        ("`intruders` finds a sentence of another document", "strangers", "right"),
        ("The least TF-IDF overlap finds it", "strangers", "tf_idf"),
        ("`intruders` finds one of the same document", "relatives", "right"),
        ("The least TF-IDF overlap finds it", "relatives", "tf_idf"),
    ):
        values = [_job(job)[name][key] for name in names]
        yield [label, *map(_share, [*values, sum(values) / len(values)])]
    for label, key in ("AUC", "auc"), ("calibration error", "calibration_error"):
        yield [
            f"`coherence`'s {label}, true or shuffled",
            *(_share(x[key]) for x in coherence.values()),
        ]


def summeval() -> Table:
    own = _job("summeval")
    yield ["Articles", "Mean Spearman", "Standard error", "Summaries with nothing to judge"]
    figures = (f"{own[key]:.3f}" for key in ("spearman", "standard_error"))
    yield [str(own["articles"]), *figures, str(own["unjudged"])]


def lengths() -> Table:
    yield ["Items", "Texts", "Tau", "Fast model"]
    for name, own in _job("lengths").items():
        yield [
            f"{name} sentences" if name.isdigit() else "5 whole paragraphs",
            str(own["paragraphs"]),
            _tau(own["tau"], own["interval"]),
            f"{_job('lengths_fast')[name]['tau']:.3f}",
        ]


def fit() -> Table:
    yield ["Model", "Tau before", "After", "Minutes", "Peak memory, GB"]
    for label, own in ("Default", _job("fit")), ("Fast", _job("fit_fast")):
        scores = (f"{own[key]:.3f}" for key in ("before", "after"))
        yield [label, *scores, *(f"{own[key]:.1f}" for key in ("minutes", "gigabytes"))]


def second_opinion() -> Table:
    yield ["Text", "Paragraphs", "Tau", "Gain", "Exactly right, %", "Mean confidence, %"]
    for label, names in (
        ("ROCStories", ["roc"]),
        ("SIND", ["sind"]),
        ("Both", ["roc", "sind"]),
        ("Five kinds of prose", ["prose"]),
        ("Prose of 16 sentences", ["long"]),
        ("`insert`, in ROCStories and SIND", ["insert"]),
    ):
        records = language_model.read("SmolLM2-360M", *names)
        found = language_model.figures(records, Blend(), insert=names == ["insert"])
        sides, gain = (found["before"], found["after"]), found["gain"]["tau"]
        yield [
            label,
            str(len(records)),
            " → ".join(f"{side['tau']:.3f}" for side in sides),
            "{:+.3f} [{:+.3f}, {:+.3f}]".format(gain["difference"], *gain["interval"]),
            *(" → ".join(_share(side[key]) for side in sides) for key in ("pmr", "confidence")),
        ]
