"""The few shapes to which paragraphs are padded. Each shape is compiled once."""

import bisect
import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.models import parts
from boid_jax.runtime import backend
from boid_jax.text.preprocessing import Sentence

_FINE_SIZES = (4, 5, 6, 8, 10, 12, 15, 20, 28, 40)
_SMALLEST_COARSE_SIZE = 8

# A search's work is counted as paragraphs × sentences × hypotheses.
_WORK_THAT_REPAYS_COMPILING = 30_000
_FEWEST_COUNTED_HYPOTHESES = 4  # A narrower beam takes no less time.

# A CPU's batch of the search is as large as all of these allow.
_MAX_PARAGRAPHS = 128
_MAX_HYPOTHESES = 256
_MAX_HYPOTHESIS_PAIRS = 1024  # Under BOID, each hypothesis is scored with each of its partners.
_MAX_SENTENCE_PAIRS = 16_384

_PARAGRAPHS_THAT_REPAY_BATCHING = 128  # in one call, for batching the encoder alone
_ENCODER_SLOTS = 128  # sentences in a CPU's batch of the encoder

_USUAL_SENTENCE_TOKENS = 32

# An encoder that reads all of a paragraph as one sequence takes these sizes.
_SHORTEST_SEQUENCE = 64
_POSITIONS_PER_SLOT = 16
_MAX_STANDARD_SLOTS = 128  # as many sentences as `Orderer` orders at most
_SMALLEST_STEP = 32
_LONG_SEQUENCE = 384


class Bucket(NamedTuple):
    """How some paragraphs are padded and batched.

    Attributes:
        sentences: The number of sentence slots in the search.
        batch: The paragraphs in one call of the search.
        compact: Whether the search is one scan, which compiles faster and runs more slowly.
        encoder_batch: The paragraphs in one call of the encoder.
    """

    sentences: int
    batch: int
    compact: bool
    encoder_batch: int = 1

    @property
    def chunk(self) -> int:
        """How many paragraphs are encoded and searched together: a whole number of batches."""
        batches = max(1, self.encoder_batch // self.batch)
        return batches * self.batch


def coarse_size(length: int) -> int:
    """Round a number of sentences up to a power of two, and to at least 8."""
    next_power_of_two = 1 << (length - 1).bit_length()
    return max(_SMALLEST_COARSE_SIZE, next_power_of_two)


def fine_size(length: int) -> int:
    """Round a number of sentences up to the nearest of several closely spaced sizes.

    Past the largest of them, or on a device where padding is cheap, round up to a power of two.
    """
    if length > _FINE_SIZES[-1] or backend.current().padding_is_cheap:
        return coarse_size(length)
    return _FINE_SIZES[bisect.bisect_left(_FINE_SIZES, length)]


def plan(
    spec: ModelSpec, decode: DecodeSpec, paragraphs: Sequence[Sequence[Sentence]]
) -> Iterator[tuple[Bucket, list[int]]]:
    """Group paragraphs by the shape that they are padded to, which is their bucket.

    Paragraphs of fewer than two sentences are left out.

    Yields:
        A bucket, and the indices of at most `bucket.chunk` paragraphs to process together in it.
    """
    rows = [row for row, paragraph in enumerate(paragraphs) if len(paragraph) > 1]
    # A chunk is padded to its most tokens, so paragraphs with about as many go together.
    rows.sort(key=lambda row: sum(map(len, paragraphs[row])))
    count_of_size = collections.Counter(fine_size(len(paragraphs[row])) for row in rows)

    rows_of_bucket = collections.defaultdict(list)
    for row in rows:
        length = len(paragraphs[row])
        bucket = choose(spec, decode, length, count_of_size[fine_size(length)], len(rows))
        rows_of_bucket[bucket].append(row)

    for bucket, members in rows_of_bucket.items():
        for start in range(0, len(members), bucket.chunk):
            yield bucket, members[start : start + bucket.chunk]


def choose(spec: ModelSpec, decode: DecodeSpec, length: int, count: float, total: float) -> Bucket:
    """Return a paragraph's bucket: its padded size, and the batch sizes of search and encoder.

    Args:
        spec: The model.
        decode: The search's settings.
        length: The paragraph's number of sentences.
        count: How many paragraphs of the call have the same `fine_size`.
        total: How many paragraphs the call has. To ask for the bucket of a very large call, both
            counts may be infinite.
    """
    bucket = _search_bucket(spec, decode, length, count)
    is_small_call = total < _PARAGRAPHS_THAT_REPAY_BATCHING and bucket.batch == 1
    if is_small_call or _runs_backbone_on_cpu(spec):
        return bucket  # Batching the encoder would not pay, so it takes one paragraph at a time.

    sentences_per_call = _ENCODER_SLOTS * backend.current().batch_scale
    largest_encoder_batch = max(1, sentences_per_call // coarse_size(length))
    largest_bucket = bucket._replace(encoder_batch=largest_encoder_batch)
    # A chunk is the paragraphs that are encoded before any is searched. It is divided evenly among
    # the encoder's calls, so that the last call is not mostly padding.
    encoder_calls = math.ceil(largest_bucket.chunk / largest_encoder_batch)
    even_encoder_batch = math.ceil(largest_bucket.chunk / encoder_calls)
    return bucket._replace(encoder_batch=even_encoder_batch)


def _search_bucket(spec: ModelSpec, decode: DecodeSpec, length: int, count: float) -> Bucket:
    """Return the search's shape for `count` paragraphs of about `length` sentences.

    If there is too little work to repay compiling a batched search, the paragraphs are searched
    one at a time, in a coarse shape that compiles quickly.
    """
    device = backend.current()
    size = fine_size(length)
    beam = min(decode.beam_size, math.factorial(size))  # There are only size! orders.
    work = count * size * max(beam, _FEWEST_COUNTED_HYPOTHESES)
    repays_compiling = device.padding_is_cheap or work >= _WORK_THAT_REPAYS_COMPILING
    if count == 1 or not repays_compiling:
        return Bucket(coarse_size(length), batch=1, compact=True)

    hypothesis_pairs = beam * _scorings_per_hypothesis(spec, decode, beam)
    batch = min(
        _MAX_PARAGRAPHS,
        _MAX_HYPOTHESES // beam,
        _MAX_HYPOTHESIS_PAIRS // hypothesis_pairs,
        _MAX_SENTENCE_PAIRS // size**2,
    )
    return Bucket(size, max(1, batch) * device.batch_scale, compact=device.padding_is_cheap)


def _scorings_per_hypothesis(spec: ModelSpec, decode: DecodeSpec, beam: int) -> int:
    """Return how many times a step of the search scores each of a beam's `beam` hypotheses.

    If the forward and backward decoders read each other, a hypothesis is scored once with each of
    the other decoder's best hypotheses. `decode.partners` limits their number, unless it is 0.
    """
    if not spec.decoders_interact:
        return 1
    if not decode.partners:
        return beam
    return min(beam, decode.partners)


def _runs_backbone_on_cpu(spec: ModelSpec) -> bool:
    """Whether the encoder runs a pretrained backbone on a CPU.

    One paragraph is then enough to keep the CPU busy, so batching gains nothing.
    """
    runs_backbone = spec.bert is not None and not parts.uses_pair_features(spec)
    return runs_backbone and not backend.current().is_accelerator


def encoder_shape(spec: ModelSpec, sentences: int, tokens: int) -> tuple[int, int]:
    """Return the numbers of sentences and tokens to which the encoder's input is padded.

    Both numbers are totals for one paragraph. If the encoder's time grows with the number of
    tokens, the tokens are padded tightly. Otherwise, each padded sentence (a slot) gets room for a
    sentence of the usual length, or if that is too little, for the longest that the model takes.
    """
    if getattr(parts.chosen(spec, "sentence_encoder"), "costs_by_token", False):
        return _sequence_shape(spec, sentences, tokens)
    slots = fine_size(sentences)
    if tokens <= _USUAL_SENTENCE_TOKENS * slots:
        return slots, slots * min(_USUAL_SENTENCE_TOKENS, spec.max_tokens)
    return slots, slots * spec.max_tokens


def _sequence_shape(spec: ModelSpec, sentences: int, tokens: int) -> tuple[int, int]:
    """Return the padded numbers of sentences and tokens of a paragraph read as one sequence.

    The sequence holds the tokens, and one marker token for each padded sentence (a slot). Ever
    longer sequences are tried until the paragraph fits. So that few shapes are compiled, each
    length has a standard number of slots, which is exceeded only if the paragraph needs more.
    """
    slots_needed = coarse_size(sentences)
    length = _first_length_to_try(slots_needed)
    while True:
        slots = max(slots_needed, _standard_slots(length))
        room_for_tokens = length - slots
        if room_for_tokens >= tokens:
            break
        length = _next_length(length, in_small_steps=_runs_backbone_on_cpu(spec))

    # Padding is wasted beyond what the slots hold when every sentence has the maximum length.
    tokens_of_full_slots = slots * spec.max_tokens
    padded_tokens = min(room_for_tokens, tokens_of_full_slots)
    return slots, max(tokens, padded_tokens)  # The paragraph's own tokens are never cut here.


def _standard_slots(length: int) -> int:
    """Return the standard number of slots (padded sentences) in a sequence of this length."""
    slots = _power_of_two_below(length) // _POSITIONS_PER_SLOT
    return min(slots, _MAX_STANDARD_SLOTS)


def _first_length_to_try(slots_needed: int) -> int:
    """Return the shortest sequence for a paragraph that needs this many slots (padded sentences).

    That is the first length whose `_standard_slots` are enough, or else are at their maximum.
    """
    if slots_needed == _SMALLEST_COARSE_SIZE:  # Every sequence gets at least this many slots.
        return _SHORTEST_SEQUENCE
    return _POSITIONS_PER_SLOT * min(slots_needed, _MAX_STANDARD_SLOTS)


def _next_length(length: int, in_small_steps: bool) -> int:
    """Return the next length after `length` to which a sequence may be padded.

    Large steps go from one power of two to the next. Small steps stop several times in between.
    """
    power = _power_of_two_below(length)
    if not in_small_steps:
        return length + power
    steps_per_doubling = 4 if length < _LONG_SEQUENCE else 2
    return length + max(_SMALLEST_STEP, power // steps_per_doubling)


def _power_of_two_below(number: int) -> int:
    """Return the largest power of two that is not above `number`."""
    return 1 << (number.bit_length() - 1)
