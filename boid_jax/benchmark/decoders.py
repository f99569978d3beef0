"""Times the decoders alone, over a grid of lengths, beams and implementations."""

import functools
import importlib.util
import math
import numbers
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from ml_collections import ConfigDict

from boid_jax.benchmark import measure, workload
from boid_jax.benchmark.literal import literal, literal_batch_size
from boid_jax.benchmark.measure import Row
from boid_jax.benchmark.workload import Group, Implementation, TimedDecoder
from boid_jax.config import make_config
from boid_jax.config.keys import split_list
from boid_jax.config.sections import model_spec, validate
from boid_jax.config.spec import DecodeSpec
from boid_jax.decode import buckets
from boid_jax.errors import UserError
from boid_jax.models import DECODERS
from boid_jax.runtime.threads import parallel_map

_BASELINES = {"one_way": ("torch_batched", "torch_loop"), "boid": ("literal", "partners")}
_IMPLEMENTATIONS = ("boid_jax", *_BASELINES["one_way"], *_BASELINES["boid"])
_FEWEST_PARAGRAPHS = 4  # in a pass
_MOST_PARAGRAPHS = 4096
_SLOW_PASS_SECONDS = 1
_SLOW_PASS_REPEATS = 3
_FEWEST_LATENCIES = 3
_MOST_LATENCIES = 100


class Choices(NamedTuple):
    """What a list in the `benchmark` section may hold: some words, and numbers from `least`."""

    words: tuple[str, ...] = ()
    least: int | None = None  # None if it takes no numbers

    def __str__(self) -> str:
        if self.least is None:
            return ", ".join(self.words)
        return ", ".join([f"numbers from {self.least}", *self.words])

    def allow(self, items: Sequence[int | str]) -> bool:
        """Return whether there is at least one item, and each is among the choices."""
        return len(items) > 0 and all(map(self._include, items))

    def _include(self, item: int | str) -> bool:
        if isinstance(item, numbers.Integral):
            return self.least is not None and int(item) >= self.least
        return item in self.words

    def read(self, settings: ConfigDict, key: str) -> list[Any]:
        """Parse a comma-separated setting, and refuse any item that is not among the choices."""
        text = settings[key]
        items = [int(item) if item.isdecimal() else item for item in split_list(text)]
        if not self.allow(items):
            raise UserError(f"benchmark.{key} is {text!r}; it takes {self}, separated by commas")
        return items


_SENTENCES = Choices(("mixed",), least=2)
_BEAMS = Choices(least=1)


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
        A row for each decoder, length and beam, with ours as "one_way" and "boid". A row has
        "decoder", "sentences", "beam", "device", "ms_per_paragraph" in batches, "latency_ms" for
        one paragraph alone, "compile_seconds" and "peak_memory_mb".

    Raises:
        ValueError: If a decoder has the name of one of ours, or a setting is out of range.
    """
    if taken := workload.OURS.keys() & decoders.keys():
        raise UserError(f"{min(taken)!r} is the name of one of our decoders; choose another")
    if not _SENTENCES.allow(sentences):
        raise UserError(f"sentences is {sentences!r}; it takes a list of {_SENTENCES}")
    if not _BEAMS.allow(beams):
        raise UserError(f"beams is {beams!r}; it takes a list of {_BEAMS}")
    config = make_config("custom", "", {"benchmark.size": size, "benchmark.repeats": repeats})
    config.seed = seed
    validate(config)

    with measure.full_precision():
        timed = {name: workload.registered(name, size, seed) for name in workload.OURS}
        for name, module in decoders.items():
            timed[name] = workload.of_module(module, size, seed)
        # A caller's numbers may be NumPy's, which a row must not hold.
        lengths = [each if each == "mixed" else int(each) for each in sentences]
        return list(Grid(config, timed, lengths, list(map(int, beams)), ["boid_jax"]))


def read_grid(config: ConfigDict) -> "Grid":
    """Check the config's `benchmark` section, and return the grid that it asks for."""
    settings = config.benchmark
    sentences = _SENTENCES.read(settings, "sentences")
    beams = _BEAMS.read(settings, "beams")
    decoders = {
        name: workload.registered(name, settings.size, config.seed, model_spec(config))
        for name in _decoder_names(settings)
    }
    implementations = Choices(_IMPLEMENTATIONS).read(settings, "implementations")
    return Grid(config, decoders, sentences, beams, implementations)


def _decoder_names(settings: ConfigDict) -> list[str]:
    """Read `benchmark.decoders`. If it names neither of ours, add both, to compare with."""
    if not settings.decoders:
        return []
    under_boid = [f"{name}_boid" for name in DECODERS]
    names = Choices((*workload.OURS, *DECODERS, *under_boid)).read(settings, "decoders")
    if workload.OURS.keys().isdisjoint(names):
        return [*workload.OURS, *names]
    return names


class _Cell(NamedTuple):
    """One implementation of one decoder, at one length and one beam size.

    Attributes:
        row: Names the cell, and gathers its measurements.
        batched: The search for many paragraphs.
        alone: The search for a single paragraph.
        lengths: The numbers of sentences of the fewest paragraphs that a pass may have.
        batch_size: How many paragraphs fill one of the search's batches.
    """

    row: Row
    batched: Implementation
    alone: Implementation
    lengths: list[int]
    batch_size: int

    @property
    def median_length(self) -> int:
        """The number of sentences of the paragraph that is timed alone."""
        return int(np.median(self.lengths))

    @property
    def padded_lengths(self) -> set[int]:
        """The lengths to which batches are padded. JAX compiles a program for each."""
        return set(map(buckets.fine_size, self.lengths))

    def program(self, length: int, batched: bool) -> "_Program":
        """Name the program that searches paragraphs of this length."""
        return _Program(self.row["decoder"], self.row["implementation"], length, batched)


class _Program(NamedTuple):
    """Identifies a compiled search among those of one beam size. Cells may share a program."""

    decoder: str
    implementation: str
    length: int
    batched: bool


class _Pass(NamedTuple):
    """The lengths of the paragraphs in a cell's timed pass, and how long the first pass took."""

    lengths: list[int]
    seconds: float

    @property
    def is_slow(self) -> bool:
        return self.seconds >= _SLOW_PASS_SECONDS


class Grid:
    """Yields a measured row for each decoder, implementation, length and beam size.

    Attributes:
        with_torch: Whether a PyTorch baseline was asked for, and PyTorch is installed.
        notes: Tells the user which cells were left out. It is complete after the last row.
    """

    def __init__(
        self,
        config: ConfigDict,
        decoders: Mapping[str, TimedDecoder],
        sentences: Sequence[int | str],
        beams: Sequence[int],
        implementations: Sequence[str],
    ) -> None:
        self._settings = config.benchmark
        self._rng = np.random.default_rng(config.seed)
        self._decoders = decoders
        self._sentences = sentences
        self._beams = beams
        self._implementations = implementations
        self.notes: set[str] = set()

        wants_torch = any(map(measure.is_torch, implementations))
        self.with_torch = wants_torch and importlib.util.find_spec("torch") is not None
        if wants_torch and not self.with_torch:
            self._implementations = [name for name in implementations if not measure.is_torch(name)]
            self.notes.add(
                "torch is not installed, so its rows are left out; install the [torch] extra"
            )

    def __iter__(self) -> Iterator[Row]:
        for beam in self._beams:
            cells_by_length = [list(self._cells(sentences, beam)) for sentences in self._sentences]
            self._compile([cell for cells in cells_by_length for cell in cells])
            for cells in cells_by_length:
                yield from self._measure(cells)

    def _random_groups(self, lengths: list[int]) -> list[Group]:
        return workload.random_groups(lengths, self._settings.size, self._rng)

    def _cells(self, sentences: int | str, beam: int) -> Iterator[_Cell]:
        """Yield a cell for each decoder and each implementation that is to be timed."""
        for decoder in self._decoders:
            for name in ("boid_jax", *_BASELINES.get(decoder, ())):
                if name not in self._implementations:
                    continue
                if self._settings.all_cells or not _is_dispensable(name, sentences, beam):
                    yield self._cell(decoder, name, sentences, beam)
                else:
                    self.notes.add(
                        f"to save time, some cells of {name} are left out; set benchmark.all_cells"
                    )

    def _cell(self, name: str, implementation: str, sentences: int | str, beam: int) -> _Cell:
        """Build one implementation's searches for the decoder called `name`.

        `sentences` is a number, or "mixed". The implementation "partners" is our BOID search in
        which a hypothesis reads only `benchmark.partners` hypotheses of the other direction.
        """
        decoder = self._decoders[name]
        if isinstance(sentences, int):
            lengths = [sentences] * _FEWEST_PARAGRAPHS
        else:
            lengths = list(workload.MIXED)
        partners = self._settings.partners if implementation == "partners" else 0

        if implementation == "literal":
            batch_size = literal_batch_size(beam)
        elif implementation == "torch_loop":
            batch_size = 1
        else:
            # This is the batch size that our search chooses for infinitely many paragraphs.
            decode = DecodeSpec(beam, partners=partners)
            bucket = buckets.choose(decoder.spec, decode, max(lengths), math.inf, math.inf)
            batch_size = bucket.batch

        row = {
            "decoder": name,
            "implementation": implementation,
            "sentences": sentences,
            "beam": beam,
            "device": measure.device_of(implementation),
        }
        make_search = _search_maker(implementation, partners)
        batched = make_search(decoder, beam, batched=True)
        alone = make_search(decoder, beam, batched=False)
        return _Cell(row, batched, alone, lengths, batch_size)

    def _compile(self, cells: list[_Cell]) -> None:
        """Compile the cells' programs, several at a time, and set each row's "compile_seconds"."""
        calls: dict[_Program, tuple[Implementation, list[Group]]] = {}
        for cell in cells:
            if measure.is_torch(cell.row["implementation"]):
                continue
            paragraph = self._random_groups([cell.median_length])
            calls[cell.program(cell.median_length, batched=False)] = cell.alone, paragraph
            for length in cell.padded_lengths:
                paragraph = self._random_groups([length])
                calls[cell.program(length, batched=True)] = cell.batched, paragraph

        def compile_seconds(program: _Program) -> float:
            search, groups = calls[program]
            # Only the first call compiles, so the difference is the time spent compiling.
            first_call = measure.seconds(search, groups)
            second_call = measure.seconds(search, groups)
            return max(0.0, first_call - second_call)

        seconds = dict(zip(calls, parallel_map(compile_seconds, list(calls)), strict=True))
        for cell in cells:
            # A row counts only its batched programs. PyTorch compiles none, and so gets 0.
            programs = [cell.program(length, batched=True) for length in cell.padded_lengths]
            cell.row["compile_seconds"] = sum(seconds.get(program, 0.0) for program in programs)

    def _measure(self, cells: list[_Cell]) -> Iterator[Row]:
        """Check and time the cells of one length and beam size, and yield their finished rows."""
        if not cells:
            return
        common_input = self._random_groups(cells[0].lengths)
        first_orders: dict[str, list[np.ndarray]] = {}  # of each decoder's first implementation
        passes = []
        for cell in cells:
            start = time.perf_counter()
            orders = cell.batched(common_input)
            seconds = time.perf_counter() - start
            expected = first_orders.setdefault(cell.row["decoder"], orders)
            cell.row["same_orders"] = _agreement(cell.row, orders, expected)
            cell.row.update(measure.spread("latency_ms", self._latencies_ms(cell)))
            passes.append(self._long_enough_pass(cell, seconds))

        times = self._ms_per_paragraph_in_turns(cells, passes)
        for cell, timed_pass, samples in zip(cells, passes, times, strict=True):
            # To save time, a slow cell's memory is measured on its last two paragraphs alone.
            lengths = timed_pass.lengths[-2:] if timed_pass.is_slow else timed_pass.lengths
            groups = self._random_groups(lengths)
            with measure.peak_memory(cell.row):
                cell.batched(groups)
            cell.row.update(measure.spread("ms_per_paragraph", samples))
            yield cell.row | _rates(cell.row, timed_pass.lengths, self._settings.size)

    def _latencies_ms(self, cell: _Cell) -> list[float]:
        """Time single paragraphs after a warm-up, until `benchmark.seconds` have been spent."""
        lengths = [cell.median_length]
        cell.alone(self._random_groups(lengths))
        samples: list[float] = []
        while len(samples) < _MOST_LATENCIES:
            samples.append(1000 * measure.seconds(cell.alone, self._random_groups(lengths)))
            if len(samples) >= _FEWEST_LATENCIES and sum(samples) >= 1000 * self._settings.seconds:
                break
        return samples

    def _long_enough_pass(self, cell: _Cell, seconds: float) -> _Pass:
        """Double a cell's paragraphs until they fill its batches and last `benchmark.seconds`.

        `seconds` is how long the cell took on its fewest paragraphs.
        """
        lengths = cell.lengths
        while 2 * len(lengths) <= _MOST_PARAGRAPHS:
            longest_fill_a_batch = lengths.count(max(lengths)) >= cell.batch_size
            if longest_fill_a_batch and seconds >= self._settings.seconds:
                break
            lengths = lengths + lengths
            seconds = measure.seconds(cell.batched, self._random_groups(lengths))
        return _Pass(lengths, seconds)

    def _ms_per_paragraph_in_turns(
        self, cells: list[_Cell], passes: list[_Pass]
    ) -> list[list[float]]:
        """Return the times of each cell's passes, of which the first has already run.

        The cells take turns, so that a drift in the machine's speed touches all of them.
        """
        times = [[1000 * first.seconds / len(first.lengths)] for first in passes]
        for _ in range(self._settings.repeats - 1):
            for cell, first, samples in zip(cells, passes, times, strict=True):
                if first.is_slow and len(samples) >= _SLOW_PASS_REPEATS:
                    continue
                seconds = measure.seconds(cell.batched, self._random_groups(first.lengths))
                samples.append(1000 * seconds / len(first.lengths))
        return times


def _is_dispensable(implementation: str, sentences: int | str, beam: int) -> bool:
    """Return whether a cell is slow to time, and counts in none of the report's speed-ups.

    Those speed-ups use 5, 10 and "mixed" sentences. They use "partners" at a beam of 64, and
    "literal" at beams of 16 and 64.
    """
    is_long = isinstance(sentences, int) and sentences >= 20
    if implementation == "partners":
        return is_long or beam < 64
    if implementation == "literal":
        return is_long or (sentences == "mixed" and beam < 16)
    return False


def _search_maker(implementation: str, partners: int) -> Callable[..., Implementation]:
    """Return the function of `(decoder, beam_size, batched)` that builds an implementation."""
    if measure.is_torch(implementation):
        from boid_jax.benchmark import pytorch_pointers

        return getattr(pytorch_pointers, implementation)
    if implementation == "literal":
        return literal
    return functools.partial(workload.ours, partners=partners)


def _agreement(row: Row, found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Return the share of paragraphs for which two implementations found the same order.

    `found` and `expected` each hold an array of [paragraphs, sentences] for each `Group`.

    Raises:
        RuntimeError: If an exact search differs on more than one paragraph. Rounding may swap one
            near tie, and the implementation "partners" is an approximation.
    """
    is_same = np.concatenate([(a == b).all(1) for a, b in zip(found, expected, strict=True)])
    if (~is_same).sum() > 1 and row["implementation"] != "partners":
        raise RuntimeError(f"the implementations return different orders: {row}")
    return float(is_same.mean())


def _rates(row: Row, lengths: list[int], size: int) -> Row:
    """Return the rates that follow from a row's time, on paragraphs of these lengths."""
    gflops = None  # We know the operations of our own decoders only.
    if row["decoder"] in workload.OURS:
        flops = [search_flops(row["decoder"], length, row["beam"], size) for length in lengths]
        # A million operations in a millisecond make one GFLOP/s.
        gflops = float(np.mean(flops)) / row["ms_per_paragraph"] / 1e6
    return {
        "paragraphs_per_second": 1000 / row["ms_per_paragraph"],
        "paragraphs": len(lengths),
        "gflops": gflops,
    }


def search_flops(decoder: str, length: int, beam_size: int, size: int) -> int:
    """Count the operations in the products with `size` × `size` matrices that a search needs.

    `decoder` is "one_way" or "boid", and `length` is the paragraph's number of sentences.
    """
    # A step has a live hypothesis for each partial order, as far as the beam has room. The last
    # sentence is forced, so its step has no products.
    live_by_step = [min(beam_size, math.perm(length, step)) for step in range(length - 1)]
    hypotheses = sum(live_by_step)
    parents = sum(live_by_step[:-1])  # the hypotheses whose children are scored in turn
    lstm_gates = 4
    # The LSTM projects each sentence, the first state, and the state of each parent.
    lstm_products = lstm_gates * (length + 1 + parents)
    if decoder == "one_way":
        # The pointer projects each sentence to a key, and each hypothesis to a query.
        products = lstm_products + length + hypotheses
    else:
        # Each direction has an LSTM. A sentence has two keys: one for the pointer, and one for the
        # attention over the partner. A hypothesis has the two matching queries, in each direction.
        products = 2 * lstm_products + 2 * length + 4 * hypotheses
    return 2 * size**2 * products  # a multiplication and an addition for each weight
