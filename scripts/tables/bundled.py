"""The tables of the bundled models, from jobs.json and the language models' kept scores."""

from typing import Any

from boid_jax.decode.language_model import Blend
from scripts import language_model, published
from scripts.tables.scores import Table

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
    """Return the figures that `python -m scripts.jobs` kept for one job."""
    return published.measurement("jobs")[name]


def _tau_with_interval(figures: dict[str, Any]) -> str:
    low, high = figures["interval"]
    return f"{figures['tau']:.3f} [{low:.2f}, {high:.2f}]"


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def ordering() -> Table:
    """Yield the default model's scores at ordering, on every kind of text."""
    yield [
        "Text",
        "Val. tau",
        "Exactly right, %",
        "Mean confidence, %",
        "Test tau",
        "Fast model's tau",
    ]
    for name, label in KINDS.items():
        validation = _job("order")[name]
        yield [
            label,
            _tau_with_interval(validation),
            _percent(validation["right"]),
            _percent(validation["confidence"]),
            _tau_with_interval(_job("test")[name]),
            f"{_job('order_fast')[name]['tau']:.3f}",
        ]


def jobs() -> Table:
    """Yield the default model's scores at its other jobs, on each kind of prose."""
    names = list(_job("insert"))
    yield ["%", *(KINDS[name] for name in names), "All"]
    for label, job, key in (
        ("`insert` finds the place", "insert", "right"),
        ("`coherence` prefers the text to its shuffle", "coherence", "ranked"),
        ("`coherence` is under 0.5 for word salad", "salad", "under_half"),
        ("`intruders` finds a sentence of another document", "strangers", "right"),
        ("Baseline: the least TF-IDF overlap", "strangers", "tf_idf"),
        ("`intruders` finds a sentence from the same document", "relatives", "right"),
        ("Baseline: the least TF-IDF overlap", "relatives", "tf_idf"),
    ):
        shares = [_job(job)[name][key] for name in names]
        mean = sum(shares) / len(shares)
        yield [label, *map(_percent, shares), _percent(mean)]
    # These two are no means over paragraphs, so "all" was measured on the pooled texts.
    for label, key in ("AUC", "auc"), ("calibration error", "calibration_error"):
        shares = [_job("coherence")[name][key] for name in (*names, "all")]
        yield [f"`coherence`'s {label}, true or shuffled", *map(_percent, shares)]


def summeval() -> Table:
    """Yield how well the coherence agrees with people's ratings of summaries."""
    figures = _job("summeval")
    yield ["Articles", "Mean Spearman", "Standard error", "Summaries with nothing to judge"]
    yield [
        str(figures["articles"]),
        f"{figures['spearman']:.3f}",
        f"{figures['standard_error']:.3f}",
        str(figures["unjudged"]),
    ]


def lengths() -> Table:
    """Yield both models' tau on long texts."""
    yield ["Items", "Texts", "Tau", "Fast model's tau"]
    for name, figures in _job("lengths").items():
        yield [
            f"{name} sentences" if name.isdigit() else "5 whole paragraphs",
            str(figures["paragraphs"]),
            _tau_with_interval(figures),
            f"{_job('lengths_fast')[name]['tau']:.3f}",
        ]


def fit() -> Table:
    """Yield what `Orderer.fit` gains and costs, for each model."""
    yield ["Model", "Tau before", "Tau after", "Minutes", "Peak memory, GB"]
    for label, figures in ("Default", _job("fit")), ("Fast", _job("fit_fast")):
        yield [
            label,
            f"{figures['before']:.3f}",
            f"{figures['after']:.3f}",
            f"{figures['minutes']:.1f}",
            f"{figures['gigabytes']:.1f}",
        ]


def second_opinion() -> Table:
    """Yield the default model's scores without a language model's second opinion, and with it."""
    yield ["Text", "Paragraphs", "Tau", "Gain", "Exactly right, %", "Mean confidence, %"]
    for label, sets in (
        ("ROCStories", ["roc"]),
        ("SIND", ["sind"]),
        ("Both", ["roc", "sind"]),
        ("Five kinds of prose", ["prose"]),
        ("Prose of 16 sentences", ["long"]),
        ("`insert`, in ROCStories and SIND", ["insert"]),
    ):
        records = language_model.read("SmolLM2-360M", *sets)
        found = language_model.figures(records, Blend(), insert=sets == ["insert"])
        before, after = found["before"], found["after"]
        gain = found["gain"]["tau"]
        low, high = gain["interval"]
        yield [
            label,
            str(len(records)),
            f"{before['tau']:.3f} → {after['tau']:.3f}",
            f"{gain['difference']:+.3f} [{low:+.3f}, {high:+.3f}]",
            f"{_percent(before['pmr'])} → {_percent(after['pmr'])}",
            f"{_percent(before['confidence'])} → {_percent(after['confidence'])}",
        ]


TABLES = (ordering, jobs, summeval, lengths, fit, second_opinion)
