"""Times the decoders alone, over a grid of lengths, beams and implementations."""

import concurrent.futures
import importlib.util
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from boid_jax.benchmark import measure, workload
from boid_jax.benchmark.literal import literal, literal_batch_size
from boid_jax.benchmark.workload import Implementation
from boid_jax.config.keys import split_list
from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.errors import UserError
from boid_jax.inference.programs import bucket, search_batch_size
from boid_jax.models.model import Params

IMPLEMENTATIONS = {
    "one_way": ("boid_jax", "torch_batched", "torch_loop"),
    "boid": ("boid_jax", "literal"),
}
_LONG_SECONDS = 1  # A cell whose pass takes longer is repeated only three times.
_MOST_PARAGRAPHS = 4096
Row = dict[str, Any]


class _Cell(NamedTuple):
    row: Row
    run: Implementation
    lengths: list[int]  # of the paragraphs in a timed pass
    once: float  # the seconds that the check took


def _choices(text: str, key: str, words: tuple[str, ...], least: int | None = None) -> list:
    items = [int(item) if least and item.isdigit() else item for item in split_list(text)]
    if not items or any(
        item < least if isinstance(item, int) and least else item not in words for item in items
    ):
        allowed = [f"numbers from {least}"] * bool(least) + list(words)
        raise UserError(
            f"benchmark.{key} is {text!r}; it takes {', '.join(allowed)}, separated by commas"
        )
    return items


def _factory(name: str) -> Callable[..., Implementation]:
    if name.startswith("torch"):
        from boid_jax.benchmark import pytorch

        return getattr(pytorch, name)
    return literal if name == "literal" else workload.ours


def product_flops(decoder: str, length: int, beam_size: int, size: int) -> int:
    """The operations in the d × d products that the factored search cannot avoid."""
    rows = [min(beam_size, math.perm(length, step)) for step in range(length - 1)]
    recurrent = 4 * (length + 1 + sum(rows[:-1]))  # the inputs, the start, and each parent
    if decoder == "one_way":
        return 2 * size**2 * (recurrent + length + sum(rows))
    return 2 * size**2 * (2 * recurrent + 2 * length + 4 * sum(rows))


class Grid:
    """Checks the `benchmark` section on creation, and measures when iterated."""

    def __init__(self, config: ConfigDict) -> None:
        self._settings = settings = config.benchmark
        self._seed, self._rng = config.seed, np.random.default_rng(config.seed)
        self._sentences = _choices(settings.sentences, "sentences", ("mixed",), least=2)
        self._beams = _choices(settings.beams, "beams", (), least=1)
        self._decoders = _choices(settings.decoders, "decoders", tuple(IMPLEMENTATIONS))
        self._names = _choices(
            settings.implementations, "implementations", ("literal", *IMPLEMENTATIONS["one_way"])
        )
        self._compiled: dict[tuple, dict[int, float]] = {}
        self.notes: list[str] = []
        if any(name.startswith("torch") for name in self._names) and not importlib.util.find_spec(
            "torch"
        ):
            self._names = [name for name in self._names if not name.startswith("torch")]
            self.notes.append(
                "torch is not installed, so its rows are left out; install the [torch] extra"
            )

    def __iter__(self) -> Iterator[Row]:
        size = self._settings.size
        models = {name: workload.random_decoder(name, size, self._seed) for name in self._decoders}
        for beam, sentences in itertools.product(self._beams, self._sentences):
            cells = [
                cell for item in models.items() for cell in self._cells(*item, sentences, beam)
            ]
            yield from self._time_in_turns(cells)

    def _cells(
        self, decoder: str, model: tuple[ModelSpec, Params], sentences: int | str, beam: int
    ) -> Iterator[_Cell]:
        """Warm up each implementation of a decoder, and check that they agree."""
        lengths = [sentences] * 4 if isinstance(sentences, int) else list(workload.MIXED)
        check, expected = self._groups(lengths), None
        for name in (name for name in IMPLEMENTATIONS[decoder] if name in self._names):
            costly = max(lengths) >= 20 or (sentences == "mixed" and beam < 16)
            if name == "literal" and costly and not self._settings.all_cells:
                self.notes.append(
                    f"literal is left out for {sentences} sentences at beam {beam}, to save time; "
                    "set benchmark.all_cells"
                )
                continue
            row: Row = {
                "decoder": decoder,
                "implementation": name,
                "sentences": sentences,
                "beam": beam,
            }
            batched, single = (_factory(name)(*model, beam, flag) for flag in (True, False))
            self._warm_up(row, batched, lengths)
            start = time.perf_counter()
            found = batched(check)
            once = time.perf_counter() - start
            expected = expected or found
            row["same_orders"] = _agreement(row, found, expected)
            self._time_alone(row, single, int(np.median(lengths)))
            batch = search_batch_size(model[0], DecodeSpec(beam), bucket(max(lengths)))
            fill = {"literal": literal_batch_size(beam), "torch_loop": 1}.get(name, batch)
            yield _Cell(row, batched, self._enough(batched, lengths, once, fill), once)

    def _groups(self, lengths: list[int]) -> list[workload.Group]:
        return workload.random_groups(lengths, self._settings.size, self._rng)

    def _warm_up(self, row: Row, run: Implementation, lengths: list[int]) -> None:
        """Compile time is a first call less a second. A cell's programs compile two at a time."""
        row["compile_seconds"] = 0.0
        if row["implementation"].startswith("torch"):
            return
        sizes = set(map(bucket, lengths))
        known = self._compiled.setdefault((row["decoder"], row["implementation"], row["beam"]), {})
        groups = {size: self._groups([size]) for size in sizes - set(known)}
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            first, second = (
                measure.seconds(lambda: list(pool.map(run, groups.values()))) for _ in range(2)
            )
        known |= {size: max(0.0, first - second) / len(groups) for size in groups}
        row["compile_seconds"] = sum(known[size] for size in sizes)

    def _time_alone(self, row: Row, run: Implementation, length: int) -> None:
        run(self._groups([length]))
        samples: list[float] = []
        while len(samples) < 3 or (
            sum(samples) < 1000 * self._settings.seconds and len(samples) < 100
        ):
            samples.append(1000 * measure.seconds(run, self._groups([length])))
        row |= measure.spread("latency_ms", samples)

    def _enough(self, run: Implementation, lengths: list[int], took: float, fill: int) -> list[int]:
        """Double the paragraphs until the longest fill a batch and a pass lasts long enough."""
        while len(lengths) <= _MOST_PARAGRAPHS // 2:
            if lengths.count(max(lengths)) >= fill and took >= self._settings.seconds:
                break
            lengths = 2 * lengths
            took = measure.seconds(run, self._groups(lengths))
        return lengths

    def _time_in_turns(self, cells: list[_Cell]) -> Iterator[Row]:
        """Implementations alternate, so that a drift in the machine's speed touches all."""
        samples: list[list[float]] = [[] for _ in cells]
        for repeat in range(self._settings.repeats):
            for (_, run, lengths, once), times in zip(cells, samples, strict=True):
                if repeat < 3 or once < _LONG_SECONDS:
                    times.append(1000 * measure.seconds(run, self._groups(lengths)) / len(lengths))
        for (row, run, lengths, once), times in zip(cells, samples, strict=True):
            groups = self._groups(lengths if once < _LONG_SECONDS else lengths[-2:])
            with measure.peak_memory(row):
                run(groups)
            row |= measure.spread("ms_per_paragraph", times)
            flops = np.mean(
                [
                    product_flops(row["decoder"], n, row["beam"], self._settings.size)
                    for n in lengths
                ]
            )
            yield row | {
                "paragraphs_per_second": 1000 / row["ms_per_paragraph"],
                "paragraphs": len(lengths),
                "gflops": float(flops) / row["ms_per_paragraph"] / 1e6,
            }


def _agreement(row: Row, found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The share of equal orders. Rounding may swap a near tie; more than one is a fault."""
    same = np.concatenate([(a == b).all(1) for a, b in zip(found, expected, strict=True)])
    if (~same).sum() > 1:
        raise RuntimeError(f"the implementations return different orders: {row}")
    return float(same.mean())
