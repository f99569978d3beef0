import html.parser
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from boid_jax.cli import reading
from boid_jax.main import main
from tests.support import python, write_jsonl


def test_order_prints_text_or_json(boid, trained, tmp_path):
    (tmp_path / "in.txt").write_text("Finally owl. First cat.\n\nAlone.\n")
    assert boid("order", tmp_path / "in.txt", "--model", trained) == (
        0,
        "First cat.\nFinally owl.\n\nAlone.\n",
        "",
    )
    _, out, _ = boid("order", tmp_path / "in.txt", "--model", trained, "--json", "--first=0")
    rows = [json.loads(line) for line in out.splitlines()]
    assert [(row["id"], row["indices"]) for row in rows] == [("1", [0, 1]), ("2", [0])]
    assert set(rows[0]) == {"id", "indices", "sentences", "confidence", "truncated", "unreadable"}


def test_labels_come_back_in_their_new_order(boid, trained, tmp_path):
    (tmp_path / "in.txt").write_text("(A) Finally owl. (B) First cat.")
    row = json.loads(boid("order", tmp_path / "in.txt", "--model", trained, "--json")[1])
    assert (row["labels"], row["sentences"]) == (["(B)", "(A)"], ["First cat.", "Finally owl."])
    printed = boid("order", tmp_path / "in.txt", "--model", trained)[1]
    assert printed == "(B) First cat.\n(A) Finally owl.\n"
    boid("explain", tmp_path / "in.txt", "--model", trained, "-o", tmp_path / "why.html")
    assert "(B)" in (tmp_path / "why.html").read_text()


@pytest.mark.parametrize("words", [["order"], ["check"], ["score"], ["report"], ["order", "a"]])
def test_an_escape_in_a_name_is_spelled_out(boid, words):
    status, _, err = boid(*words, "red\x1b[31m.txt")
    assert (status, "\x1b" in err, "red\\x1b[31m.txt" in err) == (2, False, True)


def test_control_characters_are_shown_and_json_keeps_them(boid, trained, tmp_path):
    sentence = "A \x1b[2J\nB\x9b\u2028."
    path = write_jsonl(tmp_path / "in.jsonl", [{"sentences": [sentence]}])
    assert boid("order", path, "--model", trained)[1] == "A \\x1b[2J\\nB\\x9b\\u2028.\n"
    out = boid("order", path, "--model", trained, "--json")[1]
    assert out[:-1].isprintable()
    assert json.loads(out)["sentences"] == [sentence]


def test_a_damaged_analysis_gets_one_message(boid, trained, tmp_path):
    for name in ("config.json", "metrics.json", "predictions.jsonl"):
        (tmp_path / name).write_bytes((trained / name).read_bytes())
    whole = (trained / "analysis.npz").read_bytes()
    for data in (b"", b"text", whole[:-40], whole[:80] + bytes(30) + whole[110:]):
        (tmp_path / "analysis.npz").write_bytes(data)
        status, _, err = boid("report", tmp_path, "-o", tmp_path / "out.html")
        assert (status, err.count("\n")) == (2, 1)
        assert "analysis.npz: the file is damaged" in err


def test_what_precedes_a_bad_line_still_comes_out(boid, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_READ_AHEAD", 8)
    path = write_jsonl(
        tmp_path / "in.jsonl",
        [{"text": "Finally owl. First cat."}] * 20 + [{"sentences": ["A."] * 200}],
    )
    status, out, err = boid("order", path, "--model", trained, "--json")
    assert (status, len(out.splitlines())) == (2, 20)
    assert err == f"error: {path}, line 21: 200 sentences, and the limit is 128 a paragraph\n"
    assert boid("order", tmp_path / "absent") == (
        2,
        "",
        f"error: {tmp_path / 'absent'}: No such file or directory\n",
    )


def test_import_runs_each_file_first_on_either_side_of_the_command(boid, tmp_path):
    a, b, scored = (tmp_path / name for name in ("a.py", "b.py", "p.jsonl"))
    a.write_text("print('a')")
    b.write_text("print('b')")
    write_jsonl(scored, [{"order": [0, 1]}])
    assert boid("--import", a, "score", scored, "--import", b)[1].startswith("a\nb\ntau 1.000")
    message = f"error: --import {tmp_path}: no such Python file\n"
    assert boid("score", scored, "--import", tmp_path) == (2, "", message)


def test_help_does_not_import_jax():
    run = python("-X", "importtime", "-m", "boid_jax", "--help")
    assert "explain" in run.stdout
    assert not {"jax", "numpy"} & {line.split("|")[-1].strip() for line in run.stderr.splitlines()}


@pytest.mark.parametrize("ending", ["pipe", "interrupt"])
def test_no_traceback_on_a_closed_pipe_or_ctrl_c(ending, trained, tmp_path):
    (tmp_path / "in.txt").write_text("Finally owl. First cat.\n" * 50_000)
    command = [sys.executable, "-m", "boid_jax", "order", "--model", trained]
    # A background job ignores SIGINT, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        (tmp_path / "in.txt").open() as text,
        subprocess.Popen(
            command, stdin=text, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as run,
    ):
        assert run.stdout.readline() == b"First cat.\n"
        if ending == "pipe":
            run.stdout.close()
        else:
            run.send_signal(signal.SIGINT)
            run.stdout.read()
        assert (run.stderr.read(), run.wait()) == (b"", 141 if ending == "pipe" else 130)


def test_a_second_process_finds_the_compiled_programs(trained, tmp_path):
    env, seen = os.environ | {"BOID_JAX_CACHE": str(tmp_path)}, []
    for _ in range(2):
        python(
            "-m", "boid_jax", "order", "--model", trained, input="Finally owl. First cat.", env=env
        )
        kept = tmp_path.glob("compiled/*-cache")
        seen.append({path.name: path.stat().st_mtime_ns for path in kept})
    assert any(name.startswith("jit_search") for name in seen[0])
    assert seen[0] == seen[1]


def test_score_agrees_with_the_run(boid, trained):
    _, out, _ = boid("score", trained / "predictions.jsonl", "--json")
    assert json.loads(out) == json.loads((trained / "metrics.json").read_text())["test"]


def test_score_pairs_by_id(boid, tmp_path):
    rows = [{"id": i, "order": [0, 1] if i % 2 else [2, 1, 0]} for i in range(20)]
    a, b = write_jsonl(tmp_path / "a", rows), write_jsonl(tmp_path / "b", rows[::-1])
    assert json.loads(boid("score", a, b, "--json")[1])["comparison"]["tau"]["interval"] == [0, 0]
    assert "id '19' is missing" in boid("score", a, write_jsonl(b, rows[:-1]))[2]


@pytest.mark.parametrize(
    "row", [{"order": [1, 2, 3]}, {"order": [0, 0]}, {"order": "01"}, {"indices": [0, 1]}, [0, 1]]
)
def test_score_refuses_what_is_no_order(boid, row, tmp_path):
    status, _, err = boid("score", write_jsonl(tmp_path / "p", [{"order": [0, 1]}, row]))
    assert status == 2
    assert "line 2" in err


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_explain_keeps_text_as_text(boid, trained, tmp_path):
    sentences = ["Finally <script>alert(1)</script>", "First cat & <img src=x>"]
    path = write_jsonl(
        tmp_path / "in.jsonl", [{"id": "<i>", "sentences": sentences}, {"text": "Alone."}]
    )
    assert boid("explain", path, "--model", trained, "-o", tmp_path / "out.html")[0] == 0
    page = Page(tmp_path / "out.html")
    assert not {"script", "img", "i", "link"} & set(page.tags)
    assert all(text in page.text for text in [*sentences, "Gate, backward", "Alternatives"])
    assert boid("explain", path, "-o", path)[0] == 2


def test_explain_passes_over_a_sentence_with_no_text(boid, trained, tmp_path):
    (tmp_path / "blank.md").write_text("`` ``\nFinally owl.\nFirst cat.\n")
    (tmp_path / "clean.md").write_text("Finally owl.\nFirst cat.\n")
    for name in ("blank", "clean"):
        arguments = [tmp_path / f"{name}.md", "--model", trained, "-o", tmp_path / f"{name}.html"]
        assert boid("explain", *arguments)[0] == 0
    assert (tmp_path / "blank.html").read_text() == (tmp_path / "clean.html").read_text()


def test_report_groups_seeds_and_tests_in_pairs(boid, trained, tmp_path):
    runs = [tmp_path / name for name in "abc"]
    for run, (seed, partner) in zip(runs, [(0, "gold"), (1, "gold"), (0, "<b>|")], strict=True):
        run.mkdir()
        for name in ("metrics.json", "predictions.jsonl", "analysis.npz"):
            (run / name).write_bytes((trained / name).read_bytes())
        config = json.loads((trained / "config.json").read_text())
        config["seed"], config["model"]["partner"] = seed, partner
        (run / "config.json").write_text(json.dumps(config))
    _, out, _ = boid("report", *runs, "-o", tmp_path / "out.html")
    assert "| custom | attnet_boid | 2 |" in out
    assert r"attnet_boid partner=\<b\>\| | 1 |" in out
    page = Page(tmp_path / "out.html")
    assert (page.tags.count("img"), page.tags.count("b")) == (4, 0)
    assert "+0.000 [+0.000, +0.000], p = 1.000" in page.text
    assert "has no config.json" in boid("report", tmp_path)[2]


def test_report_labels_an_evaluation_by_its_model(boid, trained, corpus, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"preset": "mine"}))
    bare = ["--config=configs/custom.py", f"--workdir={run}", "--mode=eval"]
    for beam in (2, 1):
        main([*bare, f"--config.data.path={corpus}", f"--config.decode.beam_size={beam}"])
    assert boid("report", run, *run.glob("eval-*"), "-o", tmp_path / "table.CSV")[0] == 0
    rows = [line.split(",")[2:4] for line in (tmp_path / "table.CSV").read_text().splitlines()]
    assert rows[1:] == [["mine beam_size=2", "1"], ["mine beam_size=1", "1"]]


def test_every_commands_help_and_a_missing_file_need_no_jax(tmp_path):
    program = """
import contextlib, sys
from boid_jax import cli
for arguments in [*([name, "--help"] for name in cli.COMMANDS), ["order", "absent.txt"]]:
    with contextlib.suppress(SystemExit):
        cli.main(arguments)
    assert "jax" not in sys.modules, arguments
"""
    run = python("-c", program, cwd=tmp_path)
    assert (run.returncode, run.stderr) == (0, "error: absent.txt: No such file or directory\n")
