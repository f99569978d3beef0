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
from scripts.main_command import FLAGS_OF_RECIPE
from scripts.published import find

Table = Iterator[list[str]]
_ACC = metrics.LABELS["acc_macro"]

# Recipes, as `published.find` takes them. A control's name is its model's, and then CONTROL.
CONTROL = "+model.partner=none"
PAPER_SIZE = "nips_attnet_boid+paper"
MAIN = "arxiv_default"
_MAIN_FULL = "arxiv_default+data.size=full"
_COHESION = "arxiv_cohesion_boid"
_COHESION_FULL = "arxiv_cohesion_boid+data.size=full"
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
    """Return the row of Bai et al.'s Table 2 or 5 that a run is to be compared with, if any."""
    config = run.config
    if config["preset"] == "attnet" and config["model.direction"] == "backward":
        return {"tau": "0.71", "pmr": "29.4", "acc": "55.7"}
    if config["preset"] == "cohesion_boid":  # It is set beside the model that it extends.
        return paper.published(config["data.name"])["attnet_boid"]
    if config["data.name"] == "acl":  # It stands in for their AAN.
        return paper.row_of(config | {"data.name": "aan"})
    return paper.row_of(config)


def _papers_cell(run: Run) -> str:
    """Return the paper's tau, PMR and Acc for a run's model, or "" if the paper has none."""
    row = _papers_row(run)
    if not row:
        return ""
    return ", ".join(row[key] or "-" for key in ("tau", "pmr", "acc"))


def _score_cells(runs: list[Run], *names: str) -> list[str]:
    """Format the named scores, as means over the runs. Tau is followed by its interval."""
    scores = metrics.score(*outcomes(runs))
    cells = []
    for name in names:
        interval = scores["intervals"][name] if name == "tau" else ()
        cells.append(metrics.show(name, scores[name], interval))
    return cells


def scores_of(labels: dict[str, str]) -> Table:
    """Yield a table of tau, PMR and Acc beside the paper's, with a row for each recipe.

    `labels` names each recipe's row. A recipe that was also scored on the papers' 402 NIPS
    abstracts gets a second row.
    """
    yield ["", "Runs", "Tau", "PMR", _ACC, "Paper: tau, PMR, Acc"]
    for recipe, label in labels.items():
        if not find(recipe):
            yield [label, "not run", "", "", "", ""]
        for on_402 in (True, False):
            if runs := find(recipe, on_402):
                yield [
                    f"{label}, **on the papers' 402**" if on_402 else label,
                    f"{len(runs)}, {published.hardware(runs[0])}",
                    *_score_cells(runs, "tau", "pmr", "acc_macro"),
                    _papers_cell(runs[0]),
                ]


def arxiv() -> Table:
    """Yield the scores of the main command, on arXiv's sample and in full."""
    return scores_of(
        {
            MAIN: "The sample: `attnet_boid`",
            _COHESION: "The sample: `cohesion_boid`",
            f"{_COHESION}+model.partner=predicted": "The same, with `model.partner=predicted`",
            _MAIN_FULL: "In full: `attnet_boid`",
            _COHESION_FULL: "In full: `cohesion_boid`",
        }
    )


def main_command() -> Table:
    """Yield the README's commands, with the time that each takes and its published tau."""
    yield [
        "After `python -m boid_jax.main`",
        "Trains on",
        "Minutes on two cores",
        "Tau",
        "The paper's tau",
    ]
    for recipe, timed in published.measurement("main_command").items():
        runs = find(recipe)
        in_full = runs[0].config["data.size"] == "full"
        papers_row = _papers_row(runs[0])
        assert papers_row is not None
        yield [
            f"`{FLAGS_OF_RECIPE[recipe]}`",
            "arXiv in full" if in_full else "the sample",
            f"{timed['seconds'] / 60:.0f}",
            f"{metrics.score(*outcomes(runs))['tau']:.2f}",
            papers_row["tau"],
        ]


def main_output() -> str:
    """Return the last line that the main command printed when it was timed, as a block of text."""
    last_line = published.measurement("main_command")[MAIN]["printed"][-1]
    return f"```text\n{last_line}\n```"


def main_costs() -> Table:
    """Yield the time and the peak memory of each of the README's commands."""
    yield ["After `python -m boid_jax.main`", "Minutes", "Peak memory, GB"]
    for recipe, timed in published.measurement("main_command").items():
        yield [
            f"`{FLAGS_OF_RECIPE[recipe]}`",
            f"{timed['seconds'] / 60:.1f}",
            f"{timed['peak_gb']:.1f}",
        ]


def paper_size() -> Table:
    """Yield the scores on NIPS of the models that have the paper's sizes."""
    return scores_of(
        {
            "nips_attnet+paper": "`attnet,paper`",
            PAPER_SIZE: "`attnet_boid,paper`",
            PAPER_SIZE + CONTROL: "Its control",
            _BERSON_PAPER: "`berson_boid,paper`",
        }
    )


def _at_the_papers_length(run: Run) -> str:
    """Describe a run's scores with its abstracts weighted to the mean length of the paper's.

    An abstract's weight is exp(rate * sentences), with the rate that gives that mean.
    """
    lengths = np.array([length for _, length in run.predictions.values()])

    def excess_length(rate: float) -> float:
        return np.average(lengths, weights=np.exp(rate * lengths)) - _PAPERS_ARXIV_LENGTH

    rate = optimize.brentq(excess_length, -1, 1)
    by_abstract = metrics.table(list(run.predictions.values()))
    scores = metrics.summarise(np.average(by_abstract, axis=0, weights=np.exp(rate * lengths)))
    return f"`{run.config['preset']}` has tau {scores['tau']:.3f} and PMR {100 * scores['pmr']:.1f}"


def reweighted() -> str:
    """Return a passage on what our arXiv scores would be on abstracts as short as the paper's."""
    runs = [*find(_MAIN_FULL), *find(_COHESION_FULL)]
    mean = np.mean([length for _, length in runs[0].predictions.values()])
    return (
        f"Our arXiv test abstracts have {mean:.1f} sentences, and the paper's "
        f"{_PAPERS_ARXIV_LENGTH}. Weighted to that mean, by an exponential in their length,\n"
        f"{', and '.join(map(_at_the_papers_length, runs))}, when trained in full."
    )


def presets() -> Table:
    """Yield the baselines' scores on NIPS."""
    return scores_of({f"nips_{name}": f"`{name}`" for name in _PRESETS})


def best() -> Table:
    """Yield the scores of our strongest models on NIPS."""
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
    """Yield the paper's PMR for three models, beside the PMR that our runs have at the same Acc.

    Ours is read off a parabola of PMR against Acc through all our runs on NIPS, once for each of
    the two ways to average Acc.
    """
    yield ["Paper's model", "Its PMR", "Ours at its Acc, macro", "Pooled"]
    runs = [run for name, run in published.training_runs().items() if name.startswith("nips_")]
    means_by_run = np.array([metrics.table(orders).mean(0) for orders in outcomes(runs)])
    ours = metrics.summarise(means_by_run)
    parabolas = [
        np.polynomial.Polynomial.fit(ours[acc], ours["pmr"], deg=2) for acc in ("acc_macro", "acc")
    ]
    for preset in ("lstm_ptr", "attnet_boid", "berson_boid"):
        row = paper.published("nips")[preset]
        their_acc = float(row["acc"]) / 100
        expected = [metrics.show("pmr", parabola(their_acc)) for parabola in parabolas]
        yield [row["model"], f"{float(row['pmr']):.1f}", *expected]


def corpora() -> Table:
    """Yield the scores of the small models on each corpus."""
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
    """Yield the scores of Gong et al.'s model without an intruding sentence, and with one."""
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
        # An intruder has no true position, so an order that includes it has a -1.
        left_out = np.mean([-1 not in order for order, _ in run.predictions.values()])
        share = f"{100 * left_out:.1f}" if run.config["data.noise"] else ""
        yield [label, *_score_cells([run], "pairwise_f", "lsr_f", "pmr"), share, theirs]


def fast() -> Table:
    """Yield the fast model's test scores on each corpus, and how good its confidence is."""
    yield [
        *("Text", "Test paragraphs", "Tau", "PMR", _ACC),
        *("Calibration error", "Brier", "Brier by length"),
    ]
    labels = {"arxiv": "arXiv", "acl": "ACL", "nips": "NIPS", "sind": "SIND", "roc": "ROCStories"}
    for corpus, label in labels.items():
        (run,) = find(f"bundled-{corpus}")
        confidence = (f"{value:.3f}" for value in run.metrics["confidence"]["test"].values())
        yield [
            label,
            f"{len(run.predictions):,}",
            *_score_cells([run], "tau", "pmr", "acc_macro"),
            *confidence,
        ]


def headline() -> Table:
    """Yield our main scores beside the paper's.

    A row is on the papers' own test set if we have predictions on that set, and has a † if not.
    """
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
        if runs := find(recipe, on_402=True):
            test_set = "**NIPS, the papers' 402**"
        elif runs := find(recipe):
            test_set = f"{data}, our {len(runs[0].predictions):,} †"
        else:
            continue
        theirs = _papers_row(runs[0])
        assert theirs is not None
        preset = f"`{preset_argument(runs[0].config['preset'])}`"
        tau, pmr = _score_cells(runs, "tau", "pmr")
        their_pmr = f"{float(theirs['pmr']):.1f}"
        yield [theirs["model"], test_set, preset, tau, theirs["tau"], pmr, their_pmr, differences]


def commands() -> Table:
    """Yield the flags that repeat each recipe, and the commit that its last seed ran on."""
    yield ["Folders", "Flags", "Commit"]
    by_recipe = {published.recipe_of(name): run for name, run in published.training_runs().items()}
    for recipe, run in by_recipe.items():
        if recipe.startswith("bundled"):  # These only score a bundled model.
            continue
        commit, dirty_mark, _ = run.config.get("versions.commit", "").partition("-dirty")
        yield [f"`{recipe}_seed*`", f"`{published.command(run)}`", commit[:7] + dirty_mark]


TABLES = (
    arxiv,
    main_command,
    main_output,
    main_costs,
    paper_size,
    reweighted,
    presets,
    best,
    exactness,
    corpora,
    noise,
    fast,
    headline,
    commands,
)
