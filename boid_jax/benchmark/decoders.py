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
_FEWEST_PARAGRAPHS = 4  # in a timed call
_MOST_PARAGRAPHS = 4096
_SLOW_CALL_SECONDS = 1
_SLOW_CALL_REPEATS = 3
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
        return len(items) > 0 and all(map(self._allows_item, items))

    def _allows_item(self, item: int | str) -> bool:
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
        beam_sizes = [int(beam) for beam in beams]
        grid = Grid(config, timed, lengths, beam_sizes, implementations=["boid_jax"])
        return list(grid)  # The grid measures each row as it is asked for.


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
    """Return the names in `benchmark.decoders`.

    If neither "one_way" nor "boid" is among them, both are added, as points of comparison.
    """
    if not settings.decoders:
        return []
    under_boid = [f"{name}_boid" for name in DECODERS]
    names = Choices((*workload.OURS, *DECODERS, *under_boid)).read(settings, "decoders")
    if workload.OURS.keys().isdisjoint(names):
        return [*workload.OURS, *names]
    return names


class _Case(NamedTuple):
    """A cell of the grid: one implementation of one decoder, at one length and one beam size.

    Attributes:
        row: Names the case, and gathers its measurements.
        batched: The search for many paragraphs.
        alone: The search for a single paragraph.
        lengths: Each paragraph's number of sentences, in the smallest input that is timed.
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
    """Identifies a compiled search among those of one beam size. Cases may share a program."""

    decoder: str
    implementation: str
    length: int
    batched: bool


class _Calibration(NamedTuple):
    """The lengths of the paragraphs on which a case is timed, and its first time on them."""

    lengths: list[int]
    seconds: float

    @property
    def is_slow(self) -> bool:
        return self.seconds >= _SLOW_CALL_SECONDS


class Grid:
    """Yields a measured row for each decoder, implementation, length and beam size.

    Attributes:
        with_torch: Whether a PyTorch baseline was asked for, and PyTorch is installed.
        notes: Tells the user which cases were left out. It is complete after the last row.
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
            cases_by_length = [list(self._cases(sentences, beam)) for sentences in self._sentences]
            self._compile([case for cases in cases_by_length for case in cases])
            for cases in cases_by_length:
                yield from self._measure(cases)

    def _random_groups(self, lengths: list[int]) -> list[Group]:
        return workload.random_groups(lengths, self._settings.size, self._rng)

    def _cases(self, sentences: int | str, beam: int) -> Iterator[_Case]:
        """Yield a case for each decoder, in each of its implementations that was asked for."""
        for decoder in self._decoders:
            for name in ("boid_jax", *_BASELINES.get(decoder, ())):
                if name not in self._implementations:
                    continue
                if self._settings.all_cells or not _is_slow_and_unreported(name, sentences, beam):
                    yield self._case(decoder, name, sentences, beam)
                else:
                    self.notes.add(
                        f"to save time, some cells of {name} are left out; set benchmark.all_cells"
                    )

    def _case(self, name: str, implementation: str, sentences: int | str, beam: int) -> _Case:
        """Prepare to time one implementation of the decoder called `name`.

        `sentences` is the paragraphs' length, or "mixed" for various lengths. The implementation
        "partners" is an approximate BOID search, in which a hypothesis attends to only
        `benchmark.partners` hypotheses of the other direction.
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
            bucket = buckets.choose(
                decoder.spec, decode, max(lengths), count=math.inf, total=math.inf
            )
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
        return _Case(row, batched, alone, lengths, batch_size)

    def _compile(self, cases: list[_Case]) -> None:
        """Compile the cases' searches, several at a time, and set each row's "compile_seconds".

        A case needs one XLA program for a single paragraph, and a batched one per padded length.
        """
        # Each program has a search and an input that make it compile. Cases may share a program.
        calls: dict[_Program, tuple[Implementation, list[Group]]] = {}
        for case in cases:
            if measure.is_torch(case.row["implementation"]):
                continue
            program = case.program(case.median_length, batched=False)
            calls[program] = (case.alone, self._random_groups([case.median_length]))
            for length in case.padded_lengths:
                program = case.program(length, batched=True)
                calls[program] = (case.batched, self._random_groups([length]))

        def compile_seconds(program: _Program) -> float:
            search, groups = calls[program]
            # Only the first call compiles, so the difference is the time spent compiling.
            first_call = measure.seconds(search, groups)
            second_call = measure.seconds(search, groups)
            return max(0.0, first_call - second_call)

        seconds = dict(zip(calls, parallel_map(compile_seconds, list(calls)), strict=True))
        for case in cases:
            # A row counts only its batched programs. PyTorch compiles none, and so gets 0.
            programs = [case.program(length, batched=True) for length in case.padded_lengths]
            case.row["compile_seconds"] = sum(seconds.get(program, 0.0) for program in programs)

    def _measure(self, cases: list[_Case]) -> Iterator[Row]:
        """Yield each case's row, with its times and memory. The cases share a length and a beam.

        Each implementation's orders are checked against those of its decoder's first one.
        """
        if not cases:
            return
        common_input = self._random_groups(cases[0].lengths)
        expected_by_decoder: dict[str, list[np.ndarray]] = {}
        calibrations = []
        for case in cases:
            start = time.perf_counter()
            orders = case.batched(common_input)
            seconds = time.perf_counter() - start
            expected = expected_by_decoder.setdefault(case.row["decoder"], orders)
            case.row["same_orders"] = _agreement(case.row, orders, expected)
            case.row.update(measure.spread("latency_ms", self._latencies_ms(case)))
            calibrations.append(self._calibrate(case, seconds))

        times = self._ms_per_paragraph_in_turns(cases, calibrations)
        for case, calibration, samples in zip(cases, calibrations, times, strict=True):
            # To save time, a slow case's memory is measured on its last two paragraphs alone.
            lengths = calibration.lengths[-2:] if calibration.is_slow else calibration.lengths
            groups = self._random_groups(lengths)
            with measure.peak_memory(case.row):
                case.batched(groups)
            case.row.update(measure.spread("ms_per_paragraph", samples))
            yield case.row | _rates(case.row, calibration.lengths, self._settings.size)

    def _latencies_ms(self, case: _Case) -> list[float]:
        """Time single paragraphs after a warm-up, until `benchmark.seconds` have been spent."""
        lengths = [case.median_length]
        case.alone(self._random_groups(lengths))
        samples: list[float] = []
        while len(samples) < _MOST_LATENCIES:
            samples.append(1000 * measure.seconds(case.alone, self._random_groups(lengths)))
            if len(samples) >= _FEWEST_LATENCIES and sum(samples) >= 1000 * self._settings.seconds:
                break
        return samples

    def _calibrate(self, case: _Case, seconds: float) -> _Calibration:
        """Find an input that is large enough to time, by doubling the case's paragraphs.

        It is large enough once its longest paragraphs fill a batch, and searching it takes at least
        `benchmark.seconds`. The argument `seconds` is the time before any doubling.
        """
        lengths = case.lengths
        while 2 * len(lengths) <= _MOST_PARAGRAPHS:
            fills_a_batch = lengths.count(max(lengths)) >= case.batch_size
            if fills_a_batch and seconds >= self._settings.seconds:
                break
            lengths = lengths + lengths
            seconds = measure.seconds(case.batched, self._random_groups(lengths))
        return _Calibration(lengths, seconds)

    def _ms_per_paragraph_in_turns(
        self, cases: list[_Case], calibrations: list[_Calibration]
    ) -> list[list[float]]:
        """Time each case repeatedly, and return a list of milliseconds per paragraph for each.

        A case's calibration gives the lengths of the paragraphs to time, and also the first sample.
        The cases take turns, so that a drift in the machine's speed affects them all alike.
        """
        times = [
            [1000 * calibration.seconds / len(calibration.lengths)] for calibration in calibrations
        ]
        for _ in range(self._settings.repeats - 1):
            for case, calibration, samples in zip(cases, calibrations, times, strict=True):
                if calibration.is_slow and len(samples) >= _SLOW_CALL_REPEATS:
                    continue
                seconds = measure.seconds(case.batched, self._random_groups(calibration.lengths))
                samples.append(1000 * seconds / len(calibration.lengths))
        return times


def _is_slow_and_unreported(implementation: str, sentences: int | str, beam: int) -> bool:
    """Return whether a case can be skipped, since it is slow and no reported speed-up needs it.

    The speed-ups cover 5, 10 and "mixed" sentences. They need the implementation "partners" only at
    a beam of 64, and the implementation "literal" only at beams of 16 and 64.
    """
    is_long = isinstance(sentences, int) and sentences >= 20
    if implementation == "partners":
        return is_long or beam < 64
    if implementation == "literal":  # Its small beams are kept for short paragraphs of one length.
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

    `found` and `expected` each hold an array of [paragraphs, sentences] for each length of
    paragraph. `row` describes the implementation that gave `found`.

    Raises:
        RuntimeError: If more than one paragraph differs. One may, since rounding can swap a near
            tie. The implementation "partners" is an approximation, so it may differ on any number.
    """
    is_same = np.concatenate([(a == b).all(1) for a, b in zip(found, expected, strict=True)])
    if (~is_same).sum() > 1 and row["implementation"] != "partners":
        raise RuntimeError(f"the implementations return different orders: {row}")
    return float(is_same.mean())


def _rates(row: Row, lengths: list[int], size: int) -> Row:
    """Return the throughput that follows from a row's time, in paragraphs and in GFLOP a second.

    `lengths` are those of the timed paragraphs, and `size` is the width of a sentence's vector.
    """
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
    # A step has a hypothesis for each possible partial order, up to the beam size. The last step
    # has only one sentence left to choose, so it computes nothing.
    live_by_step = [min(beam_size, math.perm(length, step)) for step in range(length - 1)]
    hypotheses = sum(live_by_step)
    parents = sum(live_by_step[:-1])  # the hypotheses that the next scored step extends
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
