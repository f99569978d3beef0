"""`boid shuffle`, `boid score --key` and `boid report`, as another system's author uses them."""

import csv
import json
from pathlib import Path

import pytest

from scripts.published import FOLDER

WORDS = ("Apples", "Bears", "Cats", "Dogs", "Eels", "Foxes", "Goats")
CORPUS = [[f"{word} came on day {day}." for word in WORDS[: 3 + day % 5]] for day in range(60)]


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def solved(questions):
    """The sentences of these corpora are in alphabetical order."""
    return [
        {"id": q["id"], "indices": [q["sentences"].index(s) for s in sorted(q["sentences"])]}
        for q in questions
    ]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ask(boid):
    def run(paragraphs=CORPUS, key="key.jsonl", seed=0):
        rows = [{"id": f"secret{i}", "sentences": each} for i, each in enumerate(paragraphs)]
        status, out, err = boid("shuffle", write("in.jsonl", rows), "--key", key, "--seed", seed)
        assert status == 0, err
        return lines(out)

    return run


@pytest.fixture
def score(boid):
    def run(answers):
        text = answers if isinstance(answers, str) else "\n".join(map(json.dumps, answers))
        Path("answers.jsonl").write_text(text)
        status, out, err = boid("score", "answers.jsonl", "--key", "key.jsonl", "--json")
        assert status == 0, err
        return json.loads(out) | {"warnings": err}

    return run


def test_questions_hold_no_id_label_or_spacing_of_the_source(ask):
    marked = [
        [f"{i}. {s}{' ' * i}".replace(" on", " " * i + "on") for i, s in enumerate(each, 1)]
        for each in CORPUS
    ]
    questions = ask(marked)
    assert [sorted(q["sentences"]) for q in questions] == CORPUS
    assert all(set(q) == {"id", "sentences"} and "secret" not in q["id"] for q in questions)


def test_a_seed_repeats_but_cannot_be_replayed_without_every_answer(ask):
    questions = ask()
    assert ask() == questions
    assert ask(key="other", seed=1) != questions
    nearly = ask([*CORPUS[:-1], CORPUS[-1][::-1]], key="guess")
    assert sum(a == b for a, b in zip(questions, nearly, strict=True)) < 10


def test_the_key_replaces_no_file(ask, boid):
    ask()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for key in ("in.jsonl", "key.jsonl"):
        assert boid("shuffle", "in.jsonl", "--key", key, "--seed", 1)[:2] == (2, "")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_configs_questions_are_its_runs_test_paragraphs(boid, trained, corpus):
    flags = ["configs/custom.py", f"--config.data.path={corpus}", "--key", "key.jsonl"]
    assert boid("shuffle", *flags)[0] == 0
    predictions = lines((trained / "predictions.jsonl").read_text())
    key = lines(Path("key.jsonl").read_text())
    assert [(k["source"], len(k["positions"])) for k in key] == [
        (p["id"], p["length"]) for p in predictions
    ]
    assert boid("shuffle", *flags, "--sed=1")[0] == 2


@pytest.mark.parametrize("indices", [[0, 1], [], None, [0, 0, 0], [0, 99, -1]])
def test_what_is_left_out_is_completed_in_the_order_shown(ask, score, indices):
    questions = ask()
    shown = score([{"id": q["id"], "indices": list(range(len(q["sentences"])))} for q in questions])
    found = score([{"id": q["id"], "indices": indices} for q in questions])
    assert (shown["completed"], found["completed"], found["paragraphs"]) == (0, 60, 60)
    assert found["tau"] == shown["tau"] == score([])["tau"] == pytest.approx(0, abs=0.15)


def respelt(spell):
    return lambda rows: [row | {"indices": spell(row["indices"])} for row in rows]


@pytest.mark.parametrize(
    "written",
    [
        list,
        reversed,
        respelt(str),
        respelt(lambda indices: list(map(str, indices))),
        respelt(lambda indices: list(map(float, indices))),
        respelt(lambda indices: "-".join(map(str, indices))),
        respelt(lambda indices: [index + 1 for index in indices]),
        lambda rows: f"```json\n{json.dumps(rows, indent=2)}\n```",
        lambda rows: f"Sure [see below]:\n```json\n{json.dumps(rows, indent=2)}\n```\nAll {{60}}!",
        lambda rows: f"Here: {json.dumps(rows)} Done.",
        lambda rows: json.dumps({"answers": rows}, indent=1),
        lambda rows: "\ufeffHere they are:\r\n" + "\r\n".join(map(json.dumps, rows)),
    ],
)
def test_right_answers_are_right_however_they_are_written(ask, score, written):
    found = score(written(solved(ask())))
    assert (found["pmr"], found["completed"]) == (1, 0)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda order, first: order[:-1],
        lambda order, first: [*order[:-1], len(order) if first == 0 else 0],
        lambda order, first: [*order, 0, len(order)],
    ],
    ids=["the last is left out", "the last is out of range", "both ends are added"],
)
def test_a_file_counts_from_one_number_throughout(ask, score, first, spoil):
    rows = respelt(lambda order: [index + first for index in order])(solved(ask()))
    rows[::3] = respelt(lambda order: spoil(order, first))(rows[::3])
    found = score(rows)
    assert (found["tau"], found["completed"]) == (1, 20)


def test_a_count_from_one_is_seen_though_no_answer_is_whole(ask, score):
    rows = respelt(lambda order: [index + 1 for index in order[:-1]])(solved(ask()))
    assert score(rows)["tau"] == 1


@pytest.mark.parametrize(
    "garbled",
    [
        repr,
        lambda row: json.dumps(row)[:-2],
        lambda row: json.dumps({"id": row["id"], "order": row["indices"]}),
        lambda row: json.dumps(row | {"indices": ["ABCDEFG"[i] for i in row["indices"]]}),
        lambda row: "I cannot say.",
    ],
)
def test_a_file_is_refused_if_most_of_its_answers_cannot_be_read(ask, score, boid, garbled):
    rows = solved(ask())

    def with_readable(count):
        return "\n".join([*map(json.dumps, rows[:count]), *map(garbled, rows[count:])])

    assert score(with_readable(30))["completed"] == 30
    Path("answers.jsonl").write_text(with_readable(29))
    status, _, err = boid("score", "answers.jsonl", "--key", "key.jsonl")
    assert status == 2 and "answers.jsonl, line 30: most of its answers cannot be read" in err


def test_a_list_that_is_cut_off_keeps_its_whole_answers(ask, score):
    assert score(json.dumps(solved(ask()), indent=2)[:-20])["completed"] == 1


def test_a_cut_line_a_second_try_and_an_invented_id_cost_only_themselves(ask, score):
    first, *rest, last = solved(ask())
    wrong = first | {"indices": first["indices"][::-1]}
    rows = [wrong, first, first | {"id": ["q0"]}, *rest, last]
    found = score("\n".join(map(json.dumps, rows))[:-5])
    assert (found["pmr"], found["completed"]) == (pytest.approx(58 / 60), 1)
    assert "from line 62" in found["warnings"]
    assert "ignored 2 answer(s)" in found["warnings"]


def test_the_wrong_file_is_refused(ask, boid):
    answers = write("answers.jsonl", solved(ask()))
    ask(key="other", seed=1)
    Path("prose").write_text("Sorry, no.")
    for words, message in (
        ([answers, "--key", "other"], "another shuffle"),
        ([answers], "need --key"),
        (["key.jsonl", "--key", answers], "line 1: this is not a key"),
        (["in.jsonl", "--key", "key.jsonl"], "expected answers"),
        (["prose", "--key", "key.jsonl"], "expected answers"),
    ):
        status, _, err = boid("score", *words)
        assert (status, message in err) == (2, True), err


def test_without_a_key_no_order_gains_by_being_short_in_silence(boid):
    assert "line 2" in boid("score", write("p", [{"order": [0, 1]}, {"order": []}]))[2]
    assert 'no "length"' in boid("score", write("p", [{"order": [0, 1]}]))[2]
    rows = [{"order": [0, 1], "length": 4}, {"order": [], "length": 2}]
    _, out, err = boid("score", write("p", rows), "--json")
    assert (json.loads(out)["tau"], err) == (pytest.approx((-2 / 3 - 1) / 2), "")


def test_answers_are_tested_against_a_published_run_in_every_format(boid):
    run, control = (FOLDER / f"nips_attnet_boid{x}_seed0" for x in ("", "+model.partner=none"))
    lengths = [len(row["order"]) for row in lines((run / "predictions.jsonl").read_text())]
    paragraphs = (" <eos> ".join(f"word {i:02} ." for i in range(n)) for n in lengths)
    Path("test.txt").write_text("\n".join(paragraphs))
    write("oracle.jsonl", solved(lines(boid("shuffle", "test.txt", "--key", "key.jsonl")[1])))
    tau = json.loads((run / "metrics.json").read_text())["test"]["tau"]
    gap = json.loads(boid("score", run, "oracle.jsonl", "--key=key.jsonl", "--json")[1])[
        "comparison"
    ]
    assert gap["tau"]["difference"] == pytest.approx(1 - tau)

    words = ["report", "oracle.jsonl", control, "--key=key.jsonl", "--baseline", f"{run}/", "-o"]
    for suffix in ("csv", "md", "tex", "html"):
        assert boid(*words, f"table.{suffix}")[0] == 0
    rows = {
        row["Our system"]: row for row in csv.DictReader(Path("table.csv").read_text().splitlines())
    }
    oracle, level = rows["oracle"], rows["attnet_boid partner=none"]
    assert (oracle["Data"], oracle["tau low"], oracle["Answers completed"]) == (
        "nips",
        "1.000",
        "0",
    )
    assert (oracle["tau gain"], oracle["tau gain significant"]) == (f"{1 - tau:+.3f}", "*")
    assert float(level["tau gain low"]) < 0 < float(level["tau gain high"])
    assert level["tau gain significant"] == ""
    low, high = (f"{end:+.3f}" for end in gap["tau"]["interval"])
    assert rf"[{low}, {high}]\*" in Path("table.md").read_text()
    assert r"oracle & \textbf{1.000}$_{\pm0.000}^{*}$" in Path("table.tex").read_text()
    assert f"[{low}, {high}]*" in Path("table.html").read_text()


def test_a_baseline_can_be_named_by_its_row(ask, boid):
    write("good.jsonl", solved(ask()))
    words = ["report", "good.jsonl", write("mute.jsonl", []), "--key=key.jsonl", "-o", "t.md"]
    assert r"]\* | mute | 0 |" in boid(*words, "--baseline=mute")[1]
    assert "one of 'good', 'mute'" in boid(*words, "--baseline=other")[2]
