"""The published figures follow from the published predictions."""

import itertools
import json
import shlex
import shutil

import numpy as np
import pytest

from boid_jax import files
from boid_jax.config.keys import flatten
from boid_jax.config.loading import read_request
from boid_jax.decode.language_model import Blend
from boid_jax.experiment import plan
from scripts import interaction_tables, language_model, published, result_tables, results


@pytest.mark.parametrize("name", results.PAGES)
def test_a_pages_tables_are_those_of_the_runs(name):
    page = (published.ROOT / name).read_text()
    assert "<!-- table:" in page
    assert results.with_tables(page) == page, "run: python -m scripts.results"


def literal_scores(order, length):
    agreed = sum(0 <= a < b for a, b in itertools.combinations(order, 2))
    in_place = sum(place == position for place, position in enumerate(order))
    return 4 * agreed / (length * (length - 1)) - 1, order == list(range(length)), in_place / length


def test_each_runs_scores_are_those_of_its_predictions():
    assert published.everything()
    for name, run in published.everything().items():
        rows = list(itertools.starmap(literal_scores, run.predictions.values()))
        scores = run.metrics["test"]
        assert [scores[n] for n in ("tau", "pmr", "acc_macro")] == pytest.approx(
            np.mean(rows, 0)
        ), name
        assert scores["paragraphs"] == run.config["data_summary.test.kept"] == len(rows), name


def test_no_run_is_published_without_its_predictions():
    folders = {path.parent for path in published.FOLDER.glob("*/**/*.json")}
    assert folders == {published.FOLDER / name for name in published.everything()}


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


def test_each_command_resolves_to_the_settings_that_its_run_recorded():
    for name, run in published.everything().items():
        if "/" not in name and not name.startswith("bundled"):
            source, *flags = shlex.split(published.command(run))
            request = read_request(source.removeprefix("--config="), flags)
            today = dict(flatten(plan.resolve(request, files.resolve(name))[-1].recorded.to_dict()))
            recorded = dict(flatten(files.read_json(published.FOLDER / name / "config.json")))
            shared = (today.keys() & recorded.keys()) - {"seed"}
            assert {key for key in shared if today[key] != recorded[key]} == set(), name


def test_the_default_blend_is_the_best_on_the_tuning_sets():
    records = language_model.read("SmolLM2-360M", *language_model.TUNING)
    blends = [language_model.fit(records)._replace(candidates=count) for count in (4, 8, 16)]
    best = max(blends, key=lambda blend: language_model.figures(records, blend)["after"]["tau"])
    assert best == pytest.approx(Blend(), abs=0.011)


def test_the_table_by_position_counts_the_sentences_in_their_true_place():
    runs = published.find("arxiv_attnet")
    found = [each for run in runs for each in run.predictions.values() if each.length >= 4]
    right = [order[i] == i for order, length in found for i in range(length // 2, length)]
    shares = {label: share for label, share, *_ in interaction_tables.arxiv_places()}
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
    assert len(list(result_tables.headline())) == 1
    assert {row[-1] for row in list(interaction_tables.interaction())[1:]} == {"no control yet"}
    for name, right in (("", 201), ("+model.partner=none", 0)):
        workdir = tmp_path / f"nips_attnet_boid+paper{name}_seed0"
        made_up_run(workdir, [5] * 10, 5)
        made_up_run(workdir / "eval-1", [6] * 402, 402)  # as many paragraphs, but other ones
        made_up_run(workdir / "eval-2", [6] * 228 + [7] * 174, right)
        published.keep(workdir)

    _, row = result_tables.headline()
    assert (row[:2], row[5]) == (["ATTNet+BOID", "**NIPS, the papers' 402**"], "50.0")
    on_402, on_ours = (row for row in interaction_tables.interaction() if "paper's size" in row[0])
    assert (on_402[1][:6], on_402[-1]) == ("+1.000", "a gain")
    assert (on_ours[1][:6], on_ours[-1]) == ("+0.000", "no gain as large as the paper's")
    assert [row[3] for row in result_tables.paper_size()][2:6] == ["50.0", "50.0", "0.0", "50.0"]
    assert all(run.config["versions.commit"] == "c0ffee" for run in published.everything().values())


def test_a_run_with_no_commit_or_no_predictions_is_not_published(tmp_path, nothing_published):
    made_up_run(workdir := tmp_path / "nips_a_seed0", [2], 1, commit="")
    with pytest.raises(SystemExit, match="no commit"):
        published.keep(workdir)
    (workdir / "predictions.jsonl").unlink()
    with pytest.raises(SystemExit, match="no predictions"):
        published.keep(workdir)
    assert not published.FOLDER.exists()
