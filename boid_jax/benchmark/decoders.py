"""Times the decoders alone, over a grid of lengths, beams and implementations."""

import functools
import importlib.util
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from ml_collections import ConfigDict

from boid_jax.benchmark import measure, workload
from boid_jax.benchmark.literal import literal, literal_batch_size
from boid_jax.benchmark.workload import Implementation
from boid_jax.config import make_config
from boid_jax.config.keys import split_list
from boid_jax.config.sections import model_spec, validate
from boid_jax.config.spec import DecodeSpec
from boid_jax.decode import buckets
from boid_jax.errors import UserError
from boid_jax.models import DECODERS
from boid_jax.runtime.threads import parallel_map

_BASELINES = {"one_way": ("torch_batched", "torch_loop"), "boid": ("literal", "partners")}
_LONG_SECONDS = 1  # A cell whose pass takes longer is repeated only three times.
_MOST_PARAGRAPHS = 4096
_ALL = "set benchmark.all_cells"
Row = dict[str, Any]


class _Plan(NamedTuple):
    row: Row
    batched: Implementation
    single: Implementation
    lengths: list[int]
    fill: int  # how many paragraphs make a batch


class _Cell(NamedTuple):
    row: Row
    run: Implementation
    lengths: list[int]  # of the paragraphs in a timed pass
    once: float  # the seconds that the first took


def choices(text: str, key: str, words: tuple[str, ...], least: int | None = None) -> list:
    """Read a setting's list of these words, and of numbers from `least` if that is given."""
    items = [int(item) if least and item.isdigit() else item for item in split_list(text)]
    if not items or any(
        item < least if isinstance(item, int) and least else item not in words for item in items
    ):
        allowed = [f"numbers from {least}"] * bool(least) + list(words)
        raise UserError(
            f"benchmark.{key} is {text!r}; it takes {', '.join(allowed)}, separated by commas"
        )
    return items


def _is_dispensable(name: str, sentences: int | str, beam: int) -> bool:
    """Whether a cell is slow, and counts in no summary."""
    long = isinstance(sentences, int) and sentences >= 20
    if name == "partners":
        return long or beam < 64
    return name == "literal" and (long or (sentences == "mixed" and beam < 16))


def _factory(name: str, partners: int) -> Callable[..., Implementation]:
    if name.startswith("torch"):
        from boid_jax.benchmark import pytorch

        return getattr(pytorch, name)
    return literal if name == "literal" else functools.partial(workload.ours, partners=partners)


def product_flops(decoder: str, length: int, beam_size: int, size: int) -> int:
    """The operations in the d × d products that the factored search cannot avoid."""
    rows = [min(beam_size, math.perm(length, step)) for step in range(length - 1)]
    recurrent = 4 * (length + 1 + sum(rows[:-1]))  # the inputs, the start, and each parent
    if decoder == "one_way":
        return 2 * size**2 * (recurrent + length + sum(rows))
    return 2 * size**2 * (2 * recurrent + 2 * length + 4 * sum(rows))


def time_decoders(
    decoders: Mapping[str, nn.Module],
    *,
    size: int = 300,
    sentences: Sequence[int | str] = (5, 10),
    beams: Sequence[int] = (1, 16),
    repeats: int = 5,
    seed: int = 0,
) -> list[Row]:
    """Time the `top_k` of your own decoders, in turns with ours, as `--mode=benchmark` does.

    Args:
        decoders: Flax modules by name, such as a `PointerDecoder`. Each maps items `[n, size]` and
            a mask `[n]` to an `Orders`. They get random weights and random items.
        size: The width of an item.
        sentences: The numbers of items to order. "mixed" has lengths from 2 to 15.
        beams: The beam sizes.
        repeats: How many timed passes give each median.
        seed: Decides the weights and the items.

    Returns:
        A row for each decoder, length and beam, with ours as "one_way" and "boid". It has
        "decoder", "sentences", "beam", "device", "ms_per_paragraph" in batches, "latency_ms" for
        one alone, "compile_seconds" and "peak_memory_mb".

    Raises:
        ValueError: If a decoder has the name of one of ours, or a setting is out of range.
    """
    if taken := workload.OURS.keys() & decoders.keys():
        raise UserError(f"{min(taken)!r} is the name of one of our decoders; choose another")
    settings = {"size": size, "repeats": repeats, "implementations": "boid_jax"}
    settings |= {"sentences": ",".join(map(str, sentences)), "beams": ",".join(map(str, beams))}
    config = make_config("custom", "", {f"benchmark.{k}": x for k, x in settings.items()})
    config.seed = seed
    validate(config)
    with measure.full_precision():
        return list(Grid(config, decoders))


class Grid:
    """Checks the `benchmark` section on creation, and measures when iterated."""

    def __init__(self, config: ConfigDict, modules: Mapping[str, nn.Module] | None = None) -> None:
        self._settings = settings = config.benchmark
        self._rng = np.random.default_rng(config.seed)
        self._sentences = choices(settings.sentences, "sentences", ("mixed",), least=2)
        self._beams = choices(settings.beams, "beams", (), least=1)
        known = (*workload.OURS, *DECODERS, *(f"{name}_boid" for name in DECODERS))
        names = choices(settings.decoders, "decoders", known) if settings.decoders else []
        if names and workload.OURS.keys().isdisjoint(
            names
        ):  # There must be something to compare with.
            names = [*workload.OURS, *names]
        size, seed, own = settings.size, config.seed, model_spec(config)
        self._subjects = {name: workload.registered(name, size, seed, own) for name in names}
        for name, module in (modules or {}).items():
            self._subjects[name] = workload.of_module(module, size, seed)
        implementations = ("boid_jax", *itertools.chain(*_BASELINES.values()))
        self._names = choices(settings.implementations, "implementations", implementations)
        self.notes: set[str] = set()
        wants_torch = any(name.startswith("torch") for name in self._names)
        self.with_torch = wants_torch and importlib.util.find_spec("torch") is not None
        if wants_torch and not self.with_torch:
            self._names = [name for name in self._names if not name.startswith("torch")]
            self.notes.add(
                "torch is not installed, so its rows are left out; install the [torch] extra"
            )

    def __iter__(self) -> Iterator[Row]:
        for beam in self._beams:
            plans = [list(self._plans(sentences, beam)) for sentences in self._sentences]
            self._compile([plan for each in plans for plan in each])
            for each in plans:
                yield from self._time_in_turns(list(self._cells(each)))

    def _plans(self, sentences: int | str, beam: int) -> Iterator[_Plan]:
        lengths = [sentences] * 4 if isinstance(sentences, int) else list(workload.MIXED)
        for decoder, subject in self._subjects.items():
            available = ("boid_jax", *_BASELINES.get(decoder, ()))
            for name in (name for name in available if name in self._names):
                if not self._settings.all_cells and _is_dispensable(name, sentences, beam):
                    self.notes.add(f"to save time, some cells of {name} are left out; {_ALL}")
                    continue
                partners = self._settings.partners if name == "partners" else 0
                make = functools.partial(_factory(name, partners), subject, beam)
                decode = DecodeSpec(beam, partners=partners)
                batch = buckets.choose(subject.spec, decode, max(lengths), math.inf, math.inf).batch
                fill = {"literal": literal_batch_size(beam), "torch_loop": 1}.get(name, batch)
                row = {"decoder": decoder, "implementation": name, "sentences": sentences}
                row |= {"beam": beam, "device": measure.device_of(name)}
                yield _Plan(row, make(True), make(False), lengths, fill)

    def _compile(self, plans: list[_Plan]) -> None:
        """Several programs at a time. Compile time is a first call less a second."""
        jobs = {}
        for row, batched, single, lengths, _ in plans:
            if not (name := row["implementation"]).startswith("torch"):
                alone = self._groups([int(np.median(lengths))])
                jobs[row["decoder"], name, -alone[0].sentences.shape[1]] = single, alone
                for size in set(map(buckets.fine_size, lengths)):
                    jobs[row["decoder"], name, size] = batched, self._groups([size])

        def compiling(key: tuple) -> float:
            return max(0.0, measure.seconds(*jobs[key]) - measure.seconds(*jobs[key]))

        took = dict(zip(jobs, parallel_map(compiling, list(jobs)), strict=True))
        for row, _, _, lengths, _ in plans:
            own, sizes = (row["decoder"], row["implementation"]), map(buckets.fine_size, lengths)
            row["compile_seconds"] = sum(took.get((*own, size), 0.0) for size in set(sizes))

    def _cells(self, plans: list[_Plan]) -> Iterator[_Cell]:
        """Check that a decoder's exact implementations agree, and size their passes."""
        check = self._groups(plans[0].lengths if plans else [])
        expected: dict[str, list[np.ndarray]] = {}
        for row, batched, single, lengths, fill in plans:
            start = time.perf_counter()
            found = batched(check)
            once = time.perf_counter() - start
            row["same_orders"] = _agreement(row, found, expected.setdefault(row["decoder"], found))
            self._time_alone(row, single, int(np.median(lengths)))
            yield _Cell(row, batched, *self._enough(batched, lengths, once, fill))

    def _groups(self, lengths: list[int]) -> list[workload.Group]:
        return workload.random_groups(lengths, self._settings.size, self._rng)

    def _time_alone(self, row: Row, run: Implementation, length: int) -> None:
        run(self._groups([length]))
        samples: list[float] = []
        while len(samples) < 3 or (
            sum(samples) < 1000 * self._settings.seconds and len(samples) < 100
        ):
            samples.append(1000 * measure.seconds(run, self._groups([length])))
        row |= measure.spread("latency_ms", samples)

    def _enough(
        self, run: Implementation, lengths: list[int], took: float, fill: int
    ) -> tuple[list[int], float]:
        """Double the paragraphs until the longest fill a batch and a pass lasts long enough."""
        while len(lengths) <= _MOST_PARAGRAPHS // 2:
            if lengths.count(max(lengths)) >= fill and took >= self._settings.seconds:
                break
            lengths = 2 * lengths
            took = measure.seconds(run, self._groups(lengths))
        return lengths, took

    def _time_in_turns(self, cells: list[_Cell]) -> Iterator[Row]:
        """Implementations alternate, so that a drift in the machine's speed touches all."""
        samples = [[1000 * cell.once / len(cell.lengths)] for cell in cells]
        for repeat in range(1, self._settings.repeats):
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
            gflops = float(flops) / row["ms_per_paragraph"] / 1e6
            yield row | {
                "paragraphs_per_second": 1000 / row["ms_per_paragraph"],
                "paragraphs": len(lengths),
                "gflops": gflops if row["decoder"] in workload.OURS else None,
            }


def _agreement(row: Row, found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The share of equal orders. Rounding may swap a near tie; more than one is a fault."""
    same = np.concatenate([(a == b).all(1) for a, b in zip(found, expected, strict=True)])
    if (~same).sum() > 1 and row["implementation"] != "partners":
        raise RuntimeError(f"the implementations return different orders: {row}")
    return float(same.mean())
