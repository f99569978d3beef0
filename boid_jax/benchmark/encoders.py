"""Times the bundled encoders on a file's paragraphs."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from boid_jax import files
from boid_jax.benchmark import backbone, measure
from boid_jax.config.values import DTYPES
from boid_jax.decode import precision
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.errors import UserError
from boid_jax.runtime.threads import parallel_map
from boid_jax.store.saved import SavedModel, load_model, locate
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.preprocessing import Sentence
from boid_jax.text.reader import read_paragraphs

Runs = dict[tuple[str, str], Callable[[], Any]]
"""By precision and implementation."""
_FAST, _DEFAULT = 96, 8  # paragraphs in a pass


def read(path: str) -> list[list[str]]:
    with files.resolve(path).open("rb") as stream:
        found = (each.sentences for each in read_paragraphs(stream, path, ReadOptions()))
        paragraphs = list(itertools.islice((each for each in found if len(each) > 1), _FAST))
    if not paragraphs:
        raise UserError(f"{path}: no paragraph has two or more sentences")
    return paragraphs


def bundled_runs(saved: SavedModel, texts: list[list[str]]) -> Runs:
    """Return a pass over all that precedes the search, in each precision that the machine has."""

    def encode(predictor: Predictor, paragraph: list[Sentence]) -> None:
        jax.block_until_ready(predictor.encode_one(Query(paragraph)).encoded)

    paragraphs, runs = [backbone.sentences(saved, text) for text in texts], {}
    for dtype in dict.fromkeys(map(precision.available, DTYPES)):
        encode_one = functools.partial(encode, Predictor.of(saved, dtype))
        runs[dtype, "boid_jax"] = functools.partial(parallel_map, encode_one, paragraphs)
    return dict(runs)


def rows(
    paragraphs: list[list[str]], repeats: int, make_runs: Callable[..., Runs] = bundled_runs
) -> Iterator[dict[str, Any]]:
    """Time each bundled model's encoder, and compare its rate with the machine's best."""
    for name, texts in (("fast", paragraphs), ("default", paragraphs[:_DEFAULT])):
        saved = load_model(locate(None, fast=name == "fast"))
        work = np.mean([backbone.needed_gflop(saved, text) for text in texts])
        for row in in_turns(name, make_runs(saved, texts), len(texts), repeats):
            best = measure.matmul_gflops(row["dtype"])
            yield row | {"gflops": 1000 * work / row["ms_per_paragraph"], "matmul_gflops": best}


def in_turns(encoder: str, runs: Runs, paragraphs: int, repeats: int) -> Iterator[dict[str, Any]]:
    """Time some runs alternately, after one pass to warm up."""
    passes = [list(map(measure.after_a_pause, runs.values())) for _ in range(1 + repeats)]
    for (dtype, name), times in zip(
        runs, 1000 * np.transpose(passes[1:]) / paragraphs, strict=True
    ):
        row = {"encoder": encoder, "dtype": dtype, "implementation": name}
        yield row | measure.spread("ms_per_paragraph", times)
