"""The docs' tables of published runs, as rows of cells. The first row is the header.

Every ordering score here is computed from a run's stored predictions.
"""

from collections.abc import Iterator

import numpy as np
from scipy import optimize

from boid_jax.analysis import paper
from boid_jax.analysis.runs import Run, outcomes
from boid_jax.config.keys import preset_argument
from boid_jax.scoring import metrics
from scripts import published
from scripts.published import find

Table = Iterator[list[str]]
NOT_RUN = "not run"
_ACC = metrics.LABELS["acc_macro"]
CONTROL = "+model.partner=none"
PAPER_SIZE = "nips_attnet_boid+paper"
MAIN, _MAIN_FULL = "arxiv_default", "arxiv_default+data.size=full"
_COHESION, _COHESION_FULL = "arxiv_cohesion_boid", "arxiv_cohesion_boid+data.size=full"
_GONG = "arxiv_lstm_ptr+data.size=full"
_BERSON_PAPER = "nips_berson_boid+paper"
ALBERT = "nips_berson_albert_boid"
_ALBERT_GENERAL = f"{ALBERT}+train.init_from=bundled"
_ALBERT_SHORT = f"{_ALBERT_GENERAL}+train.epochs=2"
_PRESETS = (
    *("pairwise", "rnn_decoder", "vlstm_ptr", "cbow_ptr", "cnn_ptr", "lstm_ptr"),
    *("lstm_ptr_boid", "tgcm", "tgcm_boid", "seq2seq", "slm", "sim", "bert4so"),
    *("berson", "berson_boid"),
)
_PAPERS_ARXIV_LENGTH = 5.4  # Table 1 of Bai et al.


def _papers_row(run: Run) -> dict[str, str] | None:
    """The run's row in Table 2 or 5 of Bai et al. ACL stands in for their AAN."""
    if (run.config["preset"], run.config["model.direction"]) == ("attnet", "backward"):
        return {"tau": "0.71", "pmr": "29.4", "acc": "55.7"}
    if run.config["preset"] == "cohesion_boid":  # It is set beside the model that it extends.
        return paper.published(run.config["data.name"])["attnet_boid"]
    return paper.row_of(
        run.config | ({"data.name": "aan"} if run.config["data.name"] == "acl" else {})
    )


def _show(runs: list[Run], *names: str) -> list[str]:
    """Means over seeds. Tau has its interval."""
    scores = metrics.score(*outcomes(runs))
    return [metrics.show(n, scores[n], scores["intervals"][n] if n == "tau" else ()) for n in names]


def scores_of(rows: dict[str, str]) -> Table:
    """Return the usual table of scores.

    `rows` has a label for each recipe. One that was scored on the papers' 402 gets two rows.
    """
    yield ["", "Runs", "Tau", "PMR", _ACC, "Paper: tau, PMR, Acc"]
    for recipe, label in rows.items():
        if not find(recipe):
            yield [label, NOT_RUN, *[""] * 4]
        for on_402 in (True, False):
            if runs := find(recipe, on_402):
                row = _papers_row(runs[0])
                yield [
                    f"{label}, **on the papers' 402**" if on_402 else label,
                    f"{len(runs)}, {published.hardware(runs[0])}",
                    *_show(runs, "tau", "pmr", "acc_macro"),
                    ", ".join(row[key] or "-" for key in ("tau", "pmr", "acc")) if row else "",
                ]


def arxiv() -> Table:
    return scores_of(
        {
            MAIN: "The sample: `attnet_boid`",
            _COHESION: "The sample: `cohesion_boid`",
            f"{_COHESION}+model.partner=predicted": "The same, with `model.partner=predicted`",
            _MAIN_FULL: "In full: `attnet_boid`",
            _COHESION_FULL: "In full: `cohesion_boid`",
        }
    )


def paper_size() -> Table:
    return scores_of(
        {
            "nips_attnet+paper": "`attnet,paper`",
            PAPER_SIZE: "`attnet_boid,paper`",
            PAPER_SIZE + CONTROL: "Its control",
            _BERSON_PAPER: "`berson_boid,paper`",
        }
    )


def _at_the_papers_length(run: Run) -> str:
    """Weight each abstract by exp(rate * sentences), so that the mean length is the paper's."""
    lengths = np.array([length for _, length in run.predictions.values()])

    def excess(rate: float) -> float:
        return np.average(lengths, weights=np.exp(rate * lengths)) - _PAPERS_ARXIV_LENGTH

    weights = np.exp(optimize.brentq(excess, -1, 1) * lengths)
    rows = metrics.table(list(run.predictions.values()))
    scores = metrics.summarise(np.average(rows, 0, weights))
    return f"`{run.config['preset']}` has tau {scores['tau']:.3f} and PMR {100 * scores['pmr']:.1f}"


def reweighted() -> str:
    runs = [*find(_MAIN_FULL), *find(_COHESION_FULL)]
    mean = np.mean([length for _, length in runs[0].predictions.values()])
    return (
        f"Our arXiv test abstracts have {mean:.1f} sentences, and the paper's "
        f"{_PAPERS_ARXIV_LENGTH}. Weighted to that mean, by an exponential in their length,\n"
        f"{', and '.join(map(_at_the_papers_length, runs))}, when trained in full."
    )


def presets() -> Table:
    return scores_of({f"nips_{name}": f"`{name}`" for name in _PRESETS})


def best() -> Table:
    return scores_of(
        {
            ALBERT: "`berson_albert_boid`",
            ALBERT + CONTROL: "Its control",
            _ALBERT_GENERAL: "From the default model",
            _ALBERT_SHORT: "The same, two epochs",
            "nips_best": "`best`",
        }
    )


def exactness() -> Table:
    """The paper's PMR, beside a parabola of PMR against Acc through all our runs on NIPS."""
    yield ["Paper's model", "Its PMR", "Ours at its Acc, macro", "Pooled"]
    named = published.everything().items()
    runs = [run for name, run in named if name.startswith("nips_") and "/" not in name]
    ours = metrics.summarise(np.array([metrics.table(each).mean(0) for each in outcomes(runs)]))
    curves = [np.polynomial.Polynomial.fit(ours[n], ours["pmr"], 2) for n in ("acc_macro", "acc")]
    for preset in ("lstm_ptr", "attnet_boid", "berson_boid"):
        row = paper.published("nips")[preset]
        expected = [metrics.show("pmr", curve(float(row["acc"]) / 100)) for curve in curves]
        yield [row["model"], f"{float(row['pmr']):.1f}", *expected]


def corpora() -> Table:
    on_acl = ("attnet_boid", "attnet", "cbow_ptr", "cnn_ptr", "lstm_ptr", "lstm_ptr_boid")
    return scores_of(
        {
            "nips_default": "NIPS, `attnet_boid`",
            "nips_cohesion_boid": "NIPS, `cohesion_boid`",
            "nips_cohesion_boid+vectors": "The same, from MiniLM's word vectors",
            "arxiv_default+gpu": "arXiv, `attnet_boid` with the NIPS sizes and AdamW",
            "sind_attnet_boid": "SIND, `attnet_boid`",
            **{f"acl_{name}": f"ACL, `{name}`" for name in on_acl},
        }
    )


def noise() -> Table:
    yield [
        "Intruders",
        "Pairwise F",
        "LSR F",
        "PMR",
        "Intruder left out, %",
        "Paper: pairwise F, LSR F, PMR",
    ]
    for label, recipe, theirs in (  # Tables 3 and 6 of Gong et al., with beam search
        ("None", _GONG, "85.8, 82.4, 40.4"),
        ("One", f"{_GONG}+data.noise=1", "82.3, 80.9, 37.3"),
    ):
        (run,) = find(recipe)
        left_out = np.mean([-1 not in order for order, _ in run.predictions.values()])
        share = f"{100 * left_out:.1f}" if run.config["data.noise"] else ""
        yield [label, *_show([run], "pairwise_f", "lsr_f", "pmr"), share, theirs]


def fast() -> Table:
    yield [
        *("Text", "Test paragraphs", "Tau", "PMR", _ACC),
        *("Calibration error", "Brier", "Brier by length"),
    ]
    for label in ("arXiv", "ACL", "NIPS", "SIND", "ROCStories"):
        (run,) = find(f"bundled-{label.lower().removesuffix('stories')}")
        confidence = (f"{value:.3f}" for value in run.metrics["confidence"]["test"].values())
        yield [
            label,
            f"{len(run.predictions):,}",
            *_show([run], "tau", "pmr", "acc_macro"),
            *confidence,
        ]


def headline() -> Table:
    """Each row is on the papers' own test set if we have predictions on it, and marked if not."""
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
    frozen = "frozen ALBERT in place of tuned bert-base; reranked by expected tau"
    in_full = (
        "an eighth of the width, Muon, predicted history, beam 16; no pretrained word vectors; "
        "one epoch on 656,000 abstracts, not 885,000; longer test abstracts"
    )
    for data, recipe, differences in (
        ("NIPS", PAPER_SIZE, "11,481 words, not 16,721; epochs compared at beam 4"),
        ("NIPS", "nips_attnet+paper", "6,058 words, not 16,721; epochs compared at beam 4"),
        ("NIPS", "nips_default", f"{small}; no pretrained word vectors"),
        ("NIPS", _BERSON_PAPER, "bfloat16 products; no search over settings"),
        ("NIPS", ALBERT, frozen),
        ("NIPS", _ALBERT_SHORT, f"{frozen}; starts from the default model"),
        ("arXiv", _MAIN_FULL, in_full),
        ("arXiv", _COHESION_FULL, "the same, and it sees which words two sentences share"),
    ):
        on_402 = find(recipe, on_402=True)
        if runs := on_402 or find(recipe):
            row = _papers_row(runs[0])
            assert row is not None
            tau, pmr = _show(runs, "tau", "pmr")
            test = (
                "**NIPS, the papers' 402**"
                if on_402
                else f"{data}, our {len(runs[0].predictions):,} †"
            )
            preset = f"`{preset_argument(runs[0].config['preset'])}`"
            yield [
                row["model"],
                test,
                preset,
                tau,
                row["tau"],
                pmr,
                f"{float(row['pmr']):.1f}",
                differences,
            ]


def commands() -> Table:
    yield ["Folders", "Flags", "Commit"]
    runs = {published.recipe(n): run for n, run in published.everything().items() if "/" not in n}
    for recipe, run in runs.items():
        if not recipe.startswith("bundled"):
            commit, dirty, _ = run.config.get("versions.commit", "").partition("-dirty")
            yield [f"`{recipe}_seed*`", f"`{published.command(run)}`", commit[:7] + dirty]
