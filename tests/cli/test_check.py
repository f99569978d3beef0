"""`boid check` as a linter. The model is a stub that takes "Whisk ..." for an intruder."""

import contextlib
import difflib
import io
import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from boid_jax import Report
from boid_jax.cli import running
from tests.text.support import docx

CLEAN = "The kiln cooled down overnight.\nBy dawn the glaze had cracked.\n"
FAULTY = CLEAN + "Whisk the cream until it thickens.\nOne small bowl survived the night.\n"
IGNORE = "<!-- boid: ignore -->\n"


class Model:
    def check(self, sentences):
        return Report(0.5, [0.99 * text.startswith("Whisk") for text in sentences], [])

    def check_batch(self, paragraphs):
        return list(map(self.check, paragraphs))


@pytest.fixture
def check(boid, tmp_path, monkeypatch):
    """Write the files, run the command, and give its status, each FILE:LINE, and its log."""

    def with_results(_model, batch_method, pieces, _label):
        return zip(pieces, batch_method([piece.sentences for piece in pieces]), strict=True)

    def run(files, *arguments):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        status, run.out, err = boid("check", *arguments)
        return status, [line.split(": ")[0] for line in run.out.splitlines()], err

    def load(flags):
        run.flags = flags
        return contextlib.nullcontext(Model())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(running, "load_orderer", load)
    monkeypatch.setattr(running, "with_results", with_results)
    return run


def test_a_folder_is_walked_and_a_file_with_no_prose_is_skipped(check):
    files = {
        "docs/deep/KILN.MD": FAULTY,
        "docs/clean.txt": CLEAN,
        "docs/code.md": "# Commands\n\n```\nfire\n```\n",
        "docs/code.html": "<h1>Commands</h1><pre>fire</pre>",
        "docs/empty.md": "",
        "docs/logo.png": b"\x89PNG\0",
        "docs/.drafts/x.md": FAULTY,
        "docs/node_modules/x.md": FAULTY,
    }
    summary = "2 files checked, 1 finding, 3 files skipped with no prose to check\n"
    assert check(files, "docs") == (1, ["docs/deep/KILN.MD:3"], summary)
    assert check({}, "docs", "./docs/deep/KILN.MD")[2] == summary
    assert check({}, "docs/code.md", "docs/deep/KILN.MD")[:2] == (1, ["docs/deep/KILN.MD:3"])
    assert check({}, "docs/clean.txt") == (0, [], "1 file checked, 0 findings\n")


def test_a_bad_file_is_reported_and_the_others_are_checked(check):
    files = {"a.md": CLEAN + "\0", "b.rst": CLEAN, "c.docx": "no zip", "d.md": FAULTY}
    status, found, err = check(files, "missing.md", *files)
    assert (status, found) == (2, ["d.md:3"])
    *errors, summary = err.splitlines()
    assert [line.split()[1][:-1] for line in errors] == ["missing.md", "a.md", "b.rst", "c.docx"]
    assert summary == "1 file checked, 1 finding, 4 files could not be read"


@pytest.mark.parametrize(
    "pattern",
    ["api", "api/", "docs/api", "./docs/api/*", "**/api/*.md", "**/api/**", "x.*", "{}/docs/api"],
)
def test_exclude(check, tmp_path, pattern):
    files, flag = {"docs/api/x.md": FAULTY, "docs/rapid.md": FAULTY}, pattern.format(tmp_path)
    assert check(files, "docs", "--exclude", flag)[1] == ["docs/rapid.md:3"]
    assert check({}, *files, "--exclude", flag)[1] == ["docs/rapid.md:3"]


def test_a_pattern_with_an_inner_slash_is_anchored(check):
    files = {"api/x.md": FAULTY, "docs/api/x.md": FAULTY}
    assert check(files, ".", "--exclude", "api/*.md")[1] == ["docs/api/x.md:3"]


def test_a_long_paragraph_is_matched_a_little_at_a_time(check, monkeypatch):
    sizes, matcher = [], difflib.SequenceMatcher

    def counting(a, b, **options):
        sizes.append(len(a) * len(b))
        return matcher(a=a, b=b, **options)

    monkeypatch.setattr(difflib, "SequenceMatcher", counting)
    text = "The ![old](a.png) kiln ![new](b.png) cooled overnight.\n" * 2000 + FAULTY
    assert check({"x.md": text}, "x.md")[1] == ["x.md:2003"]
    assert 0 < sum(sizes) < 10 * len(text)


def test_text_that_was_cut_short_gets_a_warning(check, monkeypatch):
    monkeypatch.setattr(Model, "check", lambda _, text: Report(1.0, [0.0], [], truncated=1))
    assert "1 sentence(s) were cut short" in check({"x.md": CLEAN}, "x.md")[2]


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("x.md", f"{IGNORE}{FAULTY}\n{FAULTY}", [9]),
        ("x.md", f"{FAULTY}\n<!--BOID:IGNORE because it is a joke-->\n\n{FAULTY}", [3]),
        ("x.md", f"{FAULTY.strip()} {IGNORE}\n{FAULTY}", [8]),
        ("x.md", f"{FAULTY}\n<!-- boid: ignore-file -->\n", []),
        ("x.md", f"```\n<!-- boid: ignore-file -->\n```\n`{IGNORE.strip()}`\n\n{FAULTY}", [8]),
        ("x.mdx", f"{{/* boid: ignore */}}\n{FAULTY}\n{FAULTY}", [9]),
        ("x.txt", f"{IGNORE}{FAULTY}\n{FAULTY}", [9]),
        ("x.html", f"{IGNORE}<p>{FAULTY}</p>\n<p>{FAULTY}</p>", [9]),
    ],
)
def test_ignore_comments(check, name, text, lines):
    expected = [f"{name}:{line}" for line in lines]
    assert check({name: text}, name)[1] == expected
    assert check({name: "\ufeff" + text.replace("\n", "\r\n")}, name)[1] == expected


def test_a_misspelt_comment_is_an_error(check):
    status, _, err = check({"x.md": f"{CLEAN}\n<!-- boid: skip -->"}, "x.md")
    assert (status, "x.md, line 4: the comment says boid: skip" in err) == (2, True)


@pytest.mark.parametrize(
    "wrapped",
    ["`big\nkiln`", "[big\nkiln](a.md)", "[kiln](\nWhisk-the-cream.md)", "![a](b\n'c') kiln"],
)
def test_lines_are_right_after_markup_that_wraps(check, wrapped):
    text = FAULTY.replace("kiln", wrapped)
    assert check({"x.md": text}, "x.md")[1] == ["x.md:4"]
    assert check({"x.md": " ".join(text.rsplit("\n", 4))}, "x.md")[1] == ["x.md:2"]


def test_settings_are_found_above_the_paths_and_flags_override_them(check, tmp_path, monkeypatch):
    table = '[tool.boid]\nexclude = ["/docs/old"]\nthreshold = 1\nlanguage = "de"\nmodel = "mine"'
    files = {"p/pyproject.toml": "\ufeff" + table, "p/docs/old/x.md": FAULTY, "p/docs/x.md": FAULTY}
    assert check(files, "p/docs")[:2] == (0, [])
    assert (check.flags.language, check.flags.model) == ("de", str(tmp_path / "p/mine"))
    monkeypatch.chdir("p/docs")
    assert check({}, ".", "--threshold=0.5", "--language=en", "--model=m")[1] == ["x.md:3"]
    assert (check.flags.language, check.flags.model) == ("en", "m")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("treshold = 0.5", "no key 'treshold'"),
        ("threshold = 90", "must be a number from 0 to 1"),
        ('exclude = "api"', "must be a list"),
        ('language = "German"', "must be a code"),
        ("threshold = \n", "broken TOML.*line 2"),
    ],
)
def test_bad_settings(check, table, message):
    status, _, err = check({"pyproject.toml": f"[tool.boid]\n{table}", "x.md": CLEAN}, "x.md")
    assert status == 2
    assert re.fullmatch(f"error: .*pyproject.toml: .*{message}.*\n", err)


def test_standard_input_word_and_json(check, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FAULTY.encode())))
    assert check({})[1] == ["standard input:3"]
    check({"x.docx": docx(CLEAN.replace("\n", " "), FAULTY.replace("\n", " "))}, "x.docx", "--json")
    row = json.loads(check.out)
    assert (row["file"], row["line"], row["kind"]) == ("x.docx", 2, "intruder")
    assert {"confidence", "message", "sentences", "coherence", "intruders", "moves"} < set(row)


def test_the_pre_commit_hook_runs_the_command_on_markdown(check):
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    program, command, *flags = hook["entry"].split()
    files = [name for name in ("a.md", "B.MDX", "-d.md", "c.py") if re.search(hook["files"], name)]
    assert (program, command) == ("boid", "check")
    assert check(dict.fromkeys(files, FAULTY), *flags, *files)[1] == [
        "a.md:3",
        "B.MDX:3",
        "./-d.md:3",
    ]
