"""The examples in the docs run as they stand."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from boid_jax import config
from tests.support import python, story

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(script, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    run = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_the_guides_python_recipes(capsys):
    exec("\n".join(blocks("docs/guide.md", "python")), {})
    assert capsys.readouterr().out.startswith("Forecasting river floods")


def test_the_readmes_example(capsys):
    (core, first, others), names = blocks("README.md", "python"), {}
    exec(core, names)
    assert names["loss"] > 0 > names["log_prob"] and names["best"].orders.shape == (4, 5)
    exec(first, names)
    assert capsys.readouterr().out == blocks("README.md", "text")[-1]
    place, intruders = (eval(line, names) for line in others.splitlines()[:2])
    assert (place, intruders.index(max(intruders))) == (3, 3)


def test_the_reference_examples(capsys):
    names = {}
    exec("\n".join(blocks("docs/ordering.md", "python")), names)
    assert names["result"].sentences == names["sentences"]
    assert sorted(names["found"].sentences) == sorted(names["sentences"])
    assert names["report"].coherence > 0.5


def test_the_search_examples():
    names = {}
    exec("\n".join(blocks("docs/search.md", "python")), names)
    order = names["found"].orders[0].tolist()
    assert order.index(1) < order.index(4)


def test_the_flax_tutorial():
    names = {}
    exec("\n".join(x for x in blocks("docs/flax.md", "python") if "nnx" not in x), names)
    assert names["best"].tolist() == [1, 3, 0, 4, 2] and names["probability"] > 0.5
    assert 0 < names["optax"].tree.norm(names["gradient"]) < float("inf")


def test_the_flax_tutorials_nnx_model():
    pytest.importorskip("flax.nnx", exc_type=ImportError)  # NNX can lag behind the newest JAX.
    imports, *later = blocks("docs/flax.md", "python")
    (nnx_model,) = (block for block in later if "nnx" in block)
    names = {}
    exec(imports + nnx_model, names)
    assert names["by_weight"]["embed"]["kernel"][...].any()


def test_check_a_document(tmp_path):
    finding, status = shell(blocks("docs/guide.md", "sh")[0], tmp_path).splitlines()
    assert f"It prints `{finding}`" in (ROOT / "docs/guide.md").read_text()
    assert status == "status 1"


@pytest.mark.slow
def test_adapt_a_model(tmp_path, monkeypatch):
    rng, names = random.Random(0), {}
    (tmp_path / "corpus.txt").write_text("\n".join(" ".join(story(rng)) for _ in range(200)))
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/adapting.md", "python")[0], names)
    assert names["tuned"].evaluate(names["paragraphs"][:20])["tau"] > 0.9
    for script in blocks("docs/adapting.md", "sh"):
        assert shell(script, tmp_path).endswith("First we cooked.\nFinally we ate.\n")


def test_enter_the_benchmark(tmp_path):
    printed = shell("".join(blocks("docs/benchmark.md", "sh")[:4]), tmp_path)
    ours, theirs, *_ = printed.splitlines()
    assert ours.endswith("(3 paragraphs)  0 completed in the order shown")
    assert theirs.endswith("(3 paragraphs)  3 completed in the order shown")
    assert "significant gain over theirs" in (tmp_path / "table.tex").read_text()


def test_every_config_key_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    for section, values in config.make_config("custom").to_dict().items():
        if isinstance(values, dict):
            table = page.split(f"## {section}\n")[1].split("\n## ")[0]
            assert [key for key in values if f"`{key}`" not in table] == []


@pytest.mark.slow
def test_the_demo_beats_chance(tmp_path):
    run = python("-m", "boid_jax.main", "--config=configs/demo.py", cwd=tmp_path)
    assert float(re.search(r"test: tau \S+ \[(\S+),", run.stdout)[1]) > 0.2
    assert len(re.findall(r"^(Right|Wrong), with", run.stdout, re.MULTILINE)) == 3
    assert run.stdout.endswith("% are exactly right.\n")
