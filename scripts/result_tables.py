"""The tables of the docs, as rows of cells. The first row is the header."""

from collections.abc import Iterator

import numpy as np

from boid_jax.config.keys import preset_argument
from boid_jax.files import read_json
from boid_jax.scoring import metrics
from boid_jax.tools.analysis import paper
from boid_jax.tools.analysis.runs import Run, gain, outcomes
from scripts import published
from scripts.published import find

Table = Iterator[list[str]]
NOT_RUN = "not run"
_ACC = metrics.LABELS["acc_macro"]
CONTROL, GOLD = "attnet_boid+model.partner=none", "attnet_boid"
PREDICTED, BACKWARD = "attnet_boid+model.partner=predicted", "attnet+model.direction=backward"
_FULL = "arxiv_attnet_boid+data.size=full"
_ALBERT, _ALBERT_GENERAL = "berson_albert_boid", "berson_albert_boid+train.init_from=bundled"
_ALBERT_SHORT = f"{_ALBERT_GENERAL}+train.epochs=2"
_PRESETS = (
    *("pairwise", "rnn_decoder", "vlstm_ptr", "cbow_ptr", "cnn_ptr", "lstm_ptr"),
    *("lstm_ptr_boid", "tgcm", "tgcm_boid", "seq2seq", "slm", "sim", "bert4so"),
    *("berson", "berson_boid", "berson_boid+paper"),
)
_ON_BOTH_TESTS = {
    GOLD: "`attnet_boid`",
    _ALBERT_GENERAL: "`berson_albert_boid`, from the default model",
    _ALBERT_SHORT: "The same, for two epochs",
    "attnet+paper": "`attnet,paper`",
}
LABELS = {
    "attnet": "ATTNet, forward",
    BACKWARD: "ATTNet, backward",
    CONTROL: "Control",
    GOLD: "BOID, `gold`",
    PREDICTED: "BOID, `predicted`",
}


def _paper(recipe: str) -> str:
    """Test tau, PMR and Acc, from Tables 2 and 5 of Bai et al."""
    if recipe == f"nips_{BACKWARD}":
        return "0.71, 29.4, 55.7"
    data, _, name = recipe.removesuffix("+paper").removesuffix("+data.size=full").partition("_")
    name = name.partition("+train.")[0]  # How a model trains does not change its row.
    preset = {"default": GOLD, **paper.VARIANTS}.get(name, name)
    row = paper.published("aan" if data == "acl" else data).get(preset)
    return ", ".join(row[key] or "-" for key in ("tau", "pmr", "acc")) if row else ""


def _mean(runs: list[Run], name: str, split: str = "test") -> str:
    return metrics.show(name, float(np.mean([run.metrics[split][name] for run in runs])))


def _tau(runs: list[Run]) -> str:
    scores = runs[0].metrics["test"] if len(runs) == 1 else metrics.score(*outcomes(runs))
    return metrics.show("tau", scores["tau"], scores["intervals"]["tau"])


def _gains(base: list[Run], runs: list[Run]) -> list[str]:
    if not (base and runs):
        return [NOT_RUN] * 2
    gaps = gain(base, runs)
    return [
        metrics.show(n, gaps[n]["difference"], gaps[n]["interval"], "+") for n in ("tau", "pmr")
    ]


def _scores(rows: dict[str, str]) -> Table:
    """`rows` has a label for each recipe."""
    yield ["", "Runs", "Val. tau", "Test tau", "PMR", _ACC, "Head", "Tail", "Paper: tau, PMR, Acc"]
    for recipe, label in rows.items():
        cells = [NOT_RUN, *[""] * 6]
        if runs := find(recipe):
            cells = [
                f"{len(runs)}, {published.hardware(runs[0])}",
                _mean(runs, "tau", "validation"),
                _tau(runs),
                *(_mean(runs, name) for name in ("pmr", "acc_macro", "head", "tail")),
            ]
        yield [label, *cells, _paper(recipe)]


COMPARISONS = {
    "arXiv in full: BOID, `gold`, over the control": (f"{_FULL}+model.partner=none", _FULL),
    "arXiv: BOID, `gold`, over the control": (f"arxiv_{CONTROL}", f"arxiv_{GOLD}"),
    "NIPS: BOID, `gold`, over the control": (f"nips_{CONTROL}", f"nips_{GOLD}"),
    "NIPS: BOID, `predicted`, over the control": (f"nips_{CONTROL}", f"nips_{PREDICTED}"),
    "NIPS: BOID, `gold`, over forward alone": ("nips_attnet", f"nips_{GOLD}"),
    "NIPS: the control over forward alone": ("nips_attnet", f"nips_{CONTROL}"),
}


def interaction() -> Table:
    yield ["Gain on test", "tau", "PMR"]
    for label, (base, recipe) in COMPARISONS.items():
        yield [label, *_gains(find(base), find(recipe))]


def seeds() -> Table:
    rows = {
        f"{_FULL}+model.partner=none": f"arXiv in full: {LABELS[CONTROL]}",
        _FULL: f"arXiv in full: {LABELS[GOLD]}",
        **{f"arxiv_{name}": f"arXiv: {LABELS[name]}" for name in (CONTROL, GOLD)},
    }
    return _scores(rows | {f"nips_{name}": f"NIPS: {label}" for name, label in LABELS.items()})


def histories() -> Table:
    yield ["`model.partner`", "Val. tau by seed", "Mean", "Val. PMR"]
    for partner in ("none", "gold", "predicted", "sampled", "masked"):
        recipe = f"nips_{GOLD}" + f"+model.partner={partner}" * (partner != "gold")
        if scores := published.validation_scores(recipe):
            taus = ", ".join(metrics.show("tau", each["tau"]) for each in scores)
            means = [metrics.show(n, np.mean([x[n] for x in scores])) for n in ("tau", "pmr")]
            yield [f"`{partner}`", taus, *means]


def decoding() -> Table:
    yield ["Model", "`decode.`", "Val. tau", "Val. PMR", "Test gain in tau", "in PMR"]
    reranks = ("rerank=rescore", "rerank=expected_tau")
    options = {
        "attnet": reranks[1:],
        BACKWARD: reranks[1:],
        CONTROL: ("search=hard", *reranks),
        GOLD: ("reduction=max", *reranks),
        PREDICTED: ("reduction=max", *reranks),
    }
    for name, settings in options.items():
        base = find(f"nips_{name}")
        for setting in ("", *settings):
            runs = find(f"nips_{name}", **dict([setting.split("=")] if setting else []))
            scores = [_mean(runs, n, "validation") if runs else NOT_RUN for n in ("tau", "pmr")]
            if setting:
                yield ["", f"`{setting}`", *scores, *_gains(base, runs)]
            else:
                yield [LABELS[name], "as in the paper", *scores, "", ""]


def presets() -> Table:
    return _scores({f"nips_{name}": f"`{name.replace('+', ',')}`" for name in _PRESETS})


def acl() -> Table:
    names = [name for name in ("attnet", *_PRESETS) if find(f"acl_{name}")]
    return _scores({f"acl_{name}": f"`{name}`" for name in names})


def best() -> Table:
    return _scores(
        {
            f"nips_{_ALBERT}": f"`{_ALBERT}`",
            f"nips_{_ALBERT_GENERAL}": "The same, from the default model",
            f"nips_{_ALBERT_SHORT}": "The same, for two epochs in place of five",
            "nips_best": "`best`",
        }
    )


def test_sets() -> Table:
    yield ["", "Tau, our 377", "The papers' 402", "PMR, our 377", "The papers' 402"]
    scores = read_json(published.PAPERS_TEST)
    for recipe, label in _ON_BOTH_TESTS.items():
        sets = scores[recipe].values()
        cells = [metrics.show(n, x[n], x["intervals"][n]) for n in ("tau", "pmr") for x in sets]
        yield [label, *cells]


def exactness() -> Table:
    """The paper's PMR, beside a parabola of PMR against Acc through all our runs on NIPS."""
    yield ["Paper's model", "Its Acc", "Its PMR", "Our PMR at that Acc, macro", "Pooled"]
    named = published.everything().items()
    ours = [
        run.metrics["test"] for name, run in named if name.startswith("nips_") and "/" not in name
    ]
    curves = [
        np.polynomial.Polynomial.fit([x[acc] for x in ours], [x["pmr"] for x in ours], 2)
        for acc in ("acc_macro", "acc")
    ]
    for preset in ("lstm_ptr", "attnet", "attnet_boid", "tgcm_boid", "sim", "berson_boid"):
        row = paper.published("nips")[preset]
        expected = [metrics.show("pmr", curve(float(row["acc"]) / 100)) for curve in curves]
        yield [row["model"], f"{float(row['acc']):.1f}", f"{float(row['pmr']):.1f}", *expected]


def corpora() -> Table:
    return _scores(
        {
            "nips_default": "NIPS",
            "arxiv_default": "arXiv",
            _FULL: "arXiv in full",
            "acl_attnet_boid": "ACL (paper: AAN)",
            "sind_attnet_boid": "SIND",
        }
    )


def noise() -> Table:
    yield [
        *("Intruders", "Pairwise P, R, F", "LSR P, R, F", "PMR"),
        *("Intruder left out, %", "It alone, %", "Paper: pairwise F, LSR F, PMR"),
    ]
    for label, setting, theirs in (  # Table 6 of Gong et al., with beam search
        ("0", "model.stop=True", "85.8, 82.4, 40.4"),
        ("1", "data.noise=1", "82.3, 80.9, 37.3"),
        ("0 or 1", "data.noise=0.5", "83.7, 81.8, 36.8"),
    ):
        groups = [[f"{kind}_{end}" for end in "prf"] for kind in ("pairwise", "lsr")] + [["pmr"]]
        for run in find(f"arxiv_lstm_ptr+{setting}"):
            cells = [", ".join(_mean([run], name) for name in group) for group in groups]
            shares = run.metrics.get("intruders", {}).get("test", {})
            found = [f"{100 * shares[n]:.1f}" for n in ("left_out", "alone_left_out") if shares]
            yield [label, *cells, *(found or ["", ""]), theirs]


def fast() -> Table:
    yield [
        *("Text", "Test paragraphs", "Val. tau", "Test tau", "PMR", _ACC),
        *("Calibration error", "Brier", "Brier by length"),
    ]
    for label in ("arXiv", "ACL", "NIPS", "SIND", "ROCStories"):
        for run in find(f"bundled-{label.lower().removesuffix('stories')}"):
            yield [
                label,
                f"{run.metrics['test']['paragraphs']:,}",
                _mean([run], "tau", "validation"),
                _tau([run]),
                *(_mean([run], name) for name in ("pmr", "acc_macro")),
                *(f"{value:.3f}" for value in run.metrics["confidence"]["test"].values()),
            ]


def headline() -> Table:
    yield [
        "Paper's model",
        "Test set",
        "Our preset",
        "Tau",
        "Paper",
        "PMR",
        "Paper",
        "Ours differs by",
    ]
    small = "a quarter of the width, AdamW, beam 16"
    frozen = "frozen ALBERT in place of tuned bert-base"
    for data, recipe, differences in (
        ("NIPS", f"nips_{_ALBERT}", frozen),
        ("NIPS", f"nips_{_ALBERT_SHORT}", f"{frozen}; starts from the default model"),
        ("NIPS", "nips_berson_boid", "MiniLM-L6 in place of bert-base; sampled pairs"),
        ("NIPS", "nips_attnet+paper", "a vocabulary of 6,058 words, not 16,721"),
        ("NIPS", "nips_default", f"{small}; no pretrained word vectors"),
        ("arXiv", _FULL, f"{small}; one epoch on three quarters of the data"),
    ):
        runs = find(recipe)
        row = paper.row_of(runs[0].config)
        assert row is not None
        scores = _tau(runs), row["tau"], _mean(runs, "pmr"), f"{float(row['pmr']):.1f}"
        preset = preset_argument(runs[0].config["preset"])
        yield [row["model"], data, f"`{preset}`", *scores, differences]


def commands() -> Table:
    yield ["Folders", "Flags"]
    runs = {published.recipe(n): run for n, run in published.everything().items() if "/" not in n}
    for recipe, run in runs.items():
        if not recipe.startswith("bundled"):
            yield [f"`{recipe}_seed*`", f"`{published.command(run)}`"]
