"""The published figures follow from the published predictions."""

import itertools
import json
import re
import shlex
import shutil

import matplotlib.image
import numpy as np
import pytest

from boid_jax import files
from boid_jax.config import presets
from boid_jax.config.keys import flatten
from boid_jax.decode.language_model import Blend
from boid_jax.main import main
from scripts import language_model, published, results
from scripts.tables import figures, interaction, markdown, scores


@pytest.mark.parametrize("name", results.PAGES)
def test_a_pages_tables_are_those_of_the_runs(name):
    page = (published.ROOT / name).read_text()
    assert "<!-- table:" in page
    assert markdown.with_tables(page) == page, "run: python -m scripts.results"


def literal_scores(order, length):
    agreed = sum(0 <= a < b for a, b in itertools.combinations(order, 2))
    in_place = sum(place == position for place, position in enumerate(order))
    return 4 * agreed / (length * (length - 1)) - 1, order == list(range(length)), in_place / length


def test_each_runs_scores_are_those_of_its_predictions():
    assert published.everything()
    for name, run in published.everything().items():
        rows = list(itertools.starmap(literal_scores, run.predictions.values()))
        stored = run.metrics["test"]
        assert [stored[n] for n in ("tau", "pmr", "acc_macro")] == pytest.approx(
            np.mean(rows, 0)
        ), name
        assert stored["paragraphs"] == run.config["data_summary.test.kept"] == len(rows), name


def test_no_run_is_published_without_its_predictions():
    folders = {path.parent for path in published.FOLDER.glob("*/**/*.json")}
    runs = {published.FOLDER / name for name in published.everything()}
    assert folders - {published.MEASUREMENTS} == runs


def test_the_top_of_the_results_holds_only_folders_and_their_readme():
    assert [path.name for path in published.FOLDER.iterdir() if path.is_file()] == ["README.md"]


def test_the_benchmarks_plot_is_small_and_as_wide_as_a_readme(tmp_path):
    figures.draw_benchmark(tmp_path / "plot.png")
    height, width, _ = matplotlib.image.imread(tmp_path / "plot.png").shape
    assert 800 <= width <= 1000 and height < width / 2
    assert (tmp_path / "plot.png").stat().st_size < 100_000


def test_a_control_differs_from_its_model_only_in_the_interaction():
    controls = [
        name for name in published.everything() if "+model.partner=none" in name and "/" not in name
    ]
    assert controls
    for name in controls:
        control, model = (
            published.everything()[n].config
            for n in (name, name.replace("+model.partner=none", ""))
        )
        settings = [
            key for key in control if key.startswith(("model.", "train.", "decode.", "data."))
        ]
        assert [key for key in settings if control[key] != model.get(key)] == ["model.partner"], (
            name
        )


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        (
            "arxiv_default_seed1",
            "--config=configs/arxiv.py:attnet_boid --config.data.path=data/arxiv",
        ),
        (
            "arxiv_default+data.size=full_seed0",
            "--config=configs/arxiv.py:attnet_boid --config.data.path=data/arxiv_meta "
            "--config.data.size=full",
        ),
        (
            "nips_berson_boid+paper_seed0",
            "--config=configs/nips.py:berson_boid,paper --config.data.path=data/nips "
            "--config.model.dtype=bfloat16 --config.train.micro_batch_size=0 "
            "--config.train.shapes=3",
        ),
    ],
)
def test_a_runs_command_names_only_what_differs_from_the_defaults(folder, command):
    assert published.command(published.everything()[folder]) == command


def printed_commands():
    """The arguments for each recipe, as a reader finds them in results/README.md."""
    page = (published.FOLDER / "README.md").read_text()
    return dict(re.findall(r"^\| `(.+)_seed\*` \| `(.+)` \|", page, re.MULTILINE))


@pytest.fixture
def differences(tmp_path, monkeypatch):
    """Gives the keys in which a run's config.json differs from what its printed command trains."""
    trained = []

    def train(stages):
        trained.append(stages[-1].recorded)
        return {}

    monkeypatch.setattr("boid_jax.experiment.train_mode.train", train)
    monkeypatch.setattr("boid_jax.runtime.memory.keep_freed_memory", lambda: None)

    def of_run(folder):
        recipe, seed = folder.split("_seed")
        arguments = shlex.split(printed_commands()[recipe])
        main([*arguments, f"--config.seed={seed}", f"--workdir={tmp_path / folder}"])
        today = dict(flatten(trained.pop().to_dict()))
        recorded = dict(flatten(files.read_json(published.FOLDER / folder / "config.json")))
        # A run that is older than this key had no such rate, whatever its preset has today.
        recorded.setdefault("train.word_learning_rate", 0)
        shared = today.keys() & recorded.keys()
        assert {"seed", "data.path", "model.decoder", "train.learning_rate"} <= shared
        return {key for key in shared if today[key] != recorded[key]}

    return of_run


def test_each_printed_command_trains_with_the_settings_that_its_run_recorded(differences):
    folders = [path.name for path in published.FOLDER.glob("*_seed*")]
    trained = [folder for folder in folders if not folder.startswith("bundled")]
    assert len(trained) > 70
    for folder in trained:
        assert differences(folder) == set(), f"{folder}; run: python -m scripts.results"


def test_a_changed_default_makes_the_printed_command_wrong(differences, monkeypatch):
    monkeypatch.setitem(presets.MUON, "train.learning_rate", 0.123)
    assert differences("arxiv_default_seed0") == {"train.learning_rate"}


def test_the_default_blend_is_the_best_on_the_tuning_sets():
    records = language_model.read("SmolLM2-360M", *language_model.TUNING)
    blends = [language_model.fit(records)._replace(candidates=count) for count in (4, 8, 16)]
    best = max(blends, key=lambda blend: language_model.figures(records, blend)["after"]["tau"])
    assert best == pytest.approx(Blend(), abs=0.011)


def test_the_table_by_position_counts_the_sentences_in_their_true_place():
    runs = published.find("arxiv_attnet")
    found = [each for run in runs for each in run.predictions.values() if each.length >= 4]
    right = [order[i] == i for order, length in found for i in range(length // 2, length)]
    shares = {label: share for label, share, *_ in interaction.arxiv_places()}
    assert shares["In the second half"] == f"{100 * np.mean(right):.1f}"


def test_no_text_is_published():
    for path in published.FOLDER.rglob("predictions.jsonl"):
        keys = set().union(*map(json.loads, path.read_text().splitlines()))
        assert keys <= {"id", "order", "length"}, path


def made_up_run(folder, lengths, right, commit="c0ffee"):
    """A workdir whose first `right` orders are perfect, and whose others are reversed."""
    shutil.copytree(
        published.ROOT / "results/nips_attnet+paper_seed0",
        folder,
        ignore=shutil.ignore_patterns("eval-*"),
    )
    config = json.loads((folder / "config.json").read_text())
    config["preset"], config["versions"]["commit"] = "attnet_boid_paper", commit
    config["model"] |= {"direction": "both", "partner": "none" if "none" in str(folder) else "gold"}
    config["data_summary"]["source_hashes"] = [str(len(lengths))]
    (folder / "config.json").write_text(json.dumps(config))
    rows = (
        {"id": i, "order": list(range(n))[:: 1 if i < right else -1]} for i, n in enumerate(lengths)
    )
    (folder / "predictions.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def nothing_published(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "FOLDER", tmp_path / "results")
    published.everything.cache_clear()
    yield
    published.everything.cache_clear()


def test_the_papers_test_set_is_known_by_its_data_and_takes_the_headline(
    tmp_path, nothing_published
):
    assert len(list(scores.headline())) == 1
    assert {row[-1] for row in list(interaction.interaction())[1:]} == {"no control yet"}
    for name, right in (("", 201), ("+model.partner=none", 0)):
        workdir = tmp_path / f"nips_attnet_boid+paper{name}_seed0"
        made_up_run(workdir, [5] * 10, 5)
        made_up_run(workdir / "eval-1", [6] * 402, 402)  # as many paragraphs, but other ones
        made_up_run(workdir / "eval-2", [6] * 228 + [7] * 174, right)
        published.publish(workdir)

    _, row = scores.headline()
    assert (row[:2], row[5]) == (["ATTNet+BOID", "**NIPS, the papers' 402**"], "50.0")
    on_402, on_ours = (row for row in interaction.interaction() if "paper's size" in row[0])
    assert (on_402[1][:6], on_402[-1]) == ("+1.000", "a gain")
    assert (on_ours[1][:6], on_ours[-1]) == ("+0.000", "no gain as large as the paper's")
    assert [row[3] for row in scores.paper_size()][2:6] == ["50.0", "50.0", "0.0", "50.0"]
    assert all(run.config["versions.commit"] == "c0ffee" for run in published.everything().values())


def test_a_run_with_no_commit_or_no_predictions_is_not_published(tmp_path, nothing_published):
    made_up_run(workdir := tmp_path / "nips_a_seed0", [2], 1, commit="")
    with pytest.raises(SystemExit, match="no commit"):
        published.publish(workdir)
    (workdir / "predictions.jsonl").unlink()
    with pytest.raises(SystemExit, match="no predictions"):
        published.publish(workdir)
    assert not published.FOLDER.exists()
