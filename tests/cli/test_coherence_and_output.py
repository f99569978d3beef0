import json
import os
import shutil

import pytest

from boid_jax import Orderer
from tests.support import python

GOOD, BAD = "First cat. Next dog. Finally owl.", "Finally owl. Next dog. First cat."


def test_coherence_has_a_line_for_every_row(boid, trained_general, tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text(f"id,text\na,{GOOD}\nb,\nc,{BAD}\nd,First cat.\ne,{GOOD * 50}\n")
    status, out, err = boid("coherence", path, "--model", trained_general, "--json")
    rows = [json.loads(line) for line in out.splitlines()]
    expected = [
        pytest.approx(Orderer.load(trained_general).check(x).coherence) for x in (GOOD, BAD)
    ]
    assert (status, [row["id"] for row in rows]) == (0, list("abcde"))
    assert [row["coherence"] for row in rows[:4]] == [expected[0], None, expected[1], None]
    assert rows[4]["coherence"] < 0.5
    assert "2 text(s) have fewer than two sentences" in err
    assert boid("coherence", path, "--model", trained_general)[1].splitlines()[1] == "nan\tb"


def test_coherence_marks_what_the_model_did_not_read(boid, trained_general, tmp_path):
    path = tmp_path / "in.txt"
    path.write_text(f"{GOOD}\n\nFirst {'cat ' * 200}dog. Finally owl.\n\nШёл дождь. Мы ушли.")
    _, out, err = boid("coherence", path, "--model", trained_general, "--json")
    rows = [json.loads(line) for line in out.splitlines()]
    found = [(row["truncated"], row["unreadable"]) for row in rows]
    assert found == [(0, False), (1, False), (0, True)]
    assert "1 sentence(s) were cut short" in err and "cannot read most words of 1" in err


def test_an_unknown_suffix_is_refused(boid, trained, tmp_path):
    for words in (["report", trained], ["explain", "--model", trained]):
        status, _, err = boid(*words, "-o", tmp_path / "r.xlsx")
        assert (status, "cannot write .xlsx; choose one of .html" in err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_no_output_replaces_an_input_or_a_runs_own_files(boid, trained, tmp_path):
    page, run = tmp_path / "in.html", shutil.copytree(trained, tmp_path / "run")
    page.write_text(f"<p>{GOOD}</p>")
    os.link(page, tmp_path / "linked.html")
    (tmp_path / "alias.csv").symlink_to(run / "metrics.json")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for words in (
        ["explain", page, "-o", tmp_path / "linked.html"],
        ["report", run, "-o", run / "metrics.json"],
        ["report", run, "-o", tmp_path / "alias.csv"],
        ["train", page, "--from", trained, "-o", run / "model"],
    ):
        assert boid(*words)[0] == 2
    with page.open() as source:
        refused = python("-m", "boid_jax", "explain", "-o", page, stdin=source)
    assert "would replace the input" in refused.stderr
    assert {path: path.read_bytes() for path in before} == before
