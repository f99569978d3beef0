"""Measure the `boid` command, and write results/measurements/commands.json.

usage: python -m scripts.commands ABSTRACTS times | memory | starts CHECKOUT

The text comes from the file ABSTRACTS. `starts` compares the start-up time with that of another
checkout, of release 0.2 or later, and writes nothing.
"""

import collections
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from boid_jax import Orderer
from boid_jax.benchmark import measure
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_paragraphs
from scripts.processes import Cost, cost_of
from scripts.published import MEASUREMENTS, ROOT

_TURNS = 5
_WARM_STARTS = 3
_ABSTRACTS = 200  # that are read
_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-360M"
_FLAGS_OF_MODEL = {"default": [], "fast": ["--fast"]}


def _run_boid(checkout: Path, cache: Path, *arguments: object) -> Cost:
    """Run a checkout's `boid` command in a new process, and return its time and memory."""
    command = [sys.executable, "-m", "boid_jax", *map(str, arguments)]
    environment = os.environ | {"BOID_JAX_CACHE": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    silent = subprocess.DEVNULL
    return cost_of(command, checkout, env=environment, stdout=silent, stderr=silent)


def _write_paragraph(path: Path, sentences: list[str]) -> Path:
    """Write a JSONL file of one paragraph, and return the file's path."""
    path.write_text(json.dumps({"sentences": sentences}) + "\n")
    return path


def compare_starts(other: Path, sentences: list[str], scratch: Path) -> None:
    """Print the median seconds to a first answer, in this checkout and another, in turns."""
    five = _write_paragraph(scratch / "five.jsonl", sentences[:5])
    for flags in _FLAGS_OF_MODEL.values():
        seconds: dict[tuple[str, Path], list[float]] = collections.defaultdict(list)
        for _ in range(_TURNS):
            for checkout in (other, ROOT):
                cache = Path(tempfile.mkdtemp(dir=scratch))
                for state in ("empty cache", "programs cached"):
                    cost = _run_boid(checkout, cache, "order", five, *flags)
                    seconds[state, checkout].append(cost.seconds)
        for (state, checkout), samples in sorted(seconds.items()):
            median = statistics.median(samples)
            print(f"boid order {' '.join(flags)}, {state}, {checkout}: {median:.2f}")


def times(model: str, sentences: list[str], scratch: Path) -> dict[str, float]:
    """Return the seconds of a "first" and a "warm" start, and of ordering 6 and 64 sentences."""
    five = _write_paragraph(scratch / "five.jsonl", sentences[:5])
    orderer = Orderer.load(fast=model == "fast")

    def start() -> float:
        return _run_boid(ROOT, scratch / "cache", "order", five, *_FLAGS_OF_MODEL[model]).seconds

    found = {"first": start()}
    found["warm"] = statistics.median(start() for _ in range(_WARM_STARTS))
    for length, count in ((6, 10), (64, 2)):
        texts = [sentences[i * length : (i + 1) * length] for i in range(count)]
        orderer.order_batch(texts)  # to compile
        found[str(length)] = statistics.mean(measure.seconds(orderer.order, text) for text in texts)
    return found


def memory(model: str, sentences: list[str], scratch: Path) -> dict[str, float]:
    """Return the peak GB of three commands, each on an input that is demanding for it."""
    seven_words_each = [" ".join(sentence.split()[:7]) for sentence in sentences[:29]]
    over_the_token_limit = [" ".join(sentences[i : i + 6]) for i in range(128)]
    short = _write_paragraph(scratch / "short.jsonl", seven_words_each)
    long = _write_paragraph(scratch / "long.jsonl", over_the_token_limit)
    sixteen = _write_paragraph(scratch / "sixteen.jsonl", sentences[:16])
    commands: dict[str, list[object]] = {
        "order": ["order", long],
        "explain": ["explain", short, "-o", scratch / "out"],
        "second_opinion": ["order", sixteen, "--language-model", _LANGUAGE_MODEL],
    }
    return {
        name: _run_boid(ROOT, scratch / "cache", *arguments, *_FLAGS_OF_MODEL[model]).peak_gb
        for name, arguments in commands.items()
    }


def main(abstracts: str, job: str, *other: str) -> None:
    with open(abstracts, "rb") as stream:
        paragraphs = itertools.islice(read_paragraphs(stream, abstracts, ReadOptions()), _ABSTRACTS)
        sentences = [sentence for paragraph in paragraphs for sentence in paragraph.sentences]
    with tempfile.TemporaryDirectory() as scratch:
        if job == "starts":
            compare_starts(Path(*other), sentences, Path(scratch))
            return
        measure_job = {"times": times, "memory": memory}[job]
        found = {}
        for model in _FLAGS_OF_MODEL:
            own_scratch = Path(tempfile.mkdtemp(dir=scratch))
            found[model] = measure_job(model, sentences, own_scratch)
    path = MEASUREMENTS / "commands.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(known | {job: found}, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
