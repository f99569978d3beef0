"""Measure the `boid` command, and write results/commands.json.

usage: python -m scripts.commands ABSTRACTS times | memory | starts CHECKOUT

The text comes from the file ABSTRACTS. `starts` prints a comparison with another version, from
0.2 on, and writes nothing.
"""

import collections
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from boid_jax import Orderer
from boid_jax.benchmark import measure
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_paragraphs
from scripts.published import FOLDER, ROOT

_TURNS = 5
_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-360M"


def _run(checkout: Path, cache: Path, *words: object) -> tuple[float, float]:
    """Seconds, and the peak resident set in GB."""
    command = [sys.executable, "-m", "boid_jax", *map(str, words)]
    environment = os.environ | {"BOID_JAX_CACHE": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=checkout, env=environment, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed in {checkout}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def _file(path: Path, paragraphs: list[list[str]]) -> Path:
    path.write_text("".join(json.dumps({"sentences": each}) + "\n" for each in paragraphs))
    return path


def starts(other: Path, sentences: list[str], scratch: Path) -> None:
    """Print the median seconds to a first answer. The two versions take turns."""
    five = _file(scratch / "five.jsonl", [sentences[:5]])
    for flags in ([], ["--fast"]):
        seconds: dict[tuple[str, Path], list[float]] = collections.defaultdict(list)
        for _, checkout in itertools.product(range(_TURNS), (other, ROOT)):
            cache = Path(tempfile.mkdtemp(dir=scratch))
            for state in ("empty cache", "programs cached"):
                seconds[state, checkout].append(_run(checkout, cache, "order", five, *flags)[0])
        for (state, checkout), each in sorted(seconds.items()):
            print(
                f"boid order {' '.join(flags)}, {state}, {checkout}: {statistics.median(each):.2f}"
            )


def times(flags: list[str], sentences: list[str], scratch: Path) -> dict[str, float]:
    five, orderer = _file(scratch / "five.jsonl", [sentences[:5]]), Orderer.load(fast=bool(flags))
    first, *warm = (_run(ROOT, scratch / "cache", "order", five, *flags)[0] for _ in range(4))
    found = {"first": first, "warm": statistics.median(warm)}
    for length, count in ((6, 10), (64, 2)):
        texts = [sentences[i * length : (i + 1) * length] for i in range(count)]
        orderer.order_batch(texts)
        found[str(length)] = statistics.mean(measure.seconds(orderer.order, t) for t in texts)
    return found


def memory(flags: list[str], sentences: list[str], scratch: Path) -> dict[str, float]:
    short = _file(scratch / "short.jsonl", [[" ".join(s.split()[:7]) for s in sentences[:29]]])
    long = _file(scratch / "long.jsonl", [[" ".join(sentences[i : i + 6]) for i in range(128)]])
    sixteen = _file(scratch / "sixteen.jsonl", [sentences[:16]])
    jobs: dict[str, list[object]] = {
        "order": ["order", long],
        "explain": ["explain", short, "-o", scratch / "out"],
        "second_opinion": ["order", sixteen, "--language-model", _LANGUAGE_MODEL],
    }
    return {key: _run(ROOT, scratch / "cache", *words, *flags)[1] for key, words in jobs.items()}


def main(abstracts: str, job: str, *other: str) -> None:
    with open(abstracts, "rb") as stream:
        paragraphs = itertools.islice(read_paragraphs(stream, abstracts, ReadOptions()), 200)
        sentences = [sentence for each in paragraphs for sentence in each.sentences]
    with tempfile.TemporaryDirectory() as scratch:
        if job == "starts":
            return starts(Path(*other), sentences, Path(scratch))
        measured = {"times": times, "memory": memory}[job]
        found = {
            name: measured(flags, sentences, Path(tempfile.mkdtemp(dir=scratch)))
            for name, flags in (("default", []), ("fast", ["--fast"]))
        }
    path = FOLDER / "commands.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(known | {job: found}, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
