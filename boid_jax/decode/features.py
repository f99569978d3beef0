"""Featurisers, which turn tokenised paragraphs into a sentence encoder's input."""

import collections
import copy
import dataclasses
import hashlib
import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from boid_jax.config.spec import ModelSpec
from boid_jax.data.arrays import Split
from boid_jax.decode import precision
from boid_jax.decode.feature_cache import FeatureCache
from boid_jax.models import model, pairs, parts
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.backbones.cross_encoder import SHORT_WIDTH, SLOTS, WIDTH, PackedRow
from boid_jax.models.model import Params
from boid_jax.models.pairs import Pair
from boid_jax.models.records import Tokens, TokensWithPairs, pack
from boid_jax.nn.layers import map_rows
from boid_jax.progress import progress
from boid_jax.runtime import backend, jit_cache
from boid_jax.runtime.threads import parallel_map
from boid_jax.text.preprocessing import Sentence

PreferredPairs = Bool[np.ndarray, "n n"] | None
"""Pairs of sentences to prefer, if a paragraph is too long for all of its pairs to be encoded."""
Features = Float[np.ndarray, "pairs features"]

_CACHE_VERSION = 1  # Raise it when the same backbone would give a pair other features.
_PRECOMPUTE_CHUNK = 32  # paragraphs
_FLOAT32_BATCH = 3  # rows
_FIXED_BATCH = 4  # rows, before an accelerator's scale
_CPU_PAIR_PARAGRAPHS = 8  # in one call
_KEY_BYTES = 16
_NOTABLE_LOSS = 0.25  # the share of a sentence's tokens that a pair must drop for it to count


class Featuriser:
    """Packs a paragraph's tokens, which is all that most encoders take.

    Attributes:
        paragraphs_per_call: How many paragraphs to pass at a time, to show progress now and then.
    """

    paragraphs_per_call = 4096

    def __init__(self, spec: ModelSpec) -> None:
        """Make the featuriser of a model."""
        self.spec = spec

    def __call__(
        self,
        paragraphs: Sequence[Sequence[Sentence]],
        sentences: int,
        tokens: int,
        preferred_pairs: Sequence[PreferredPairs] | None = None,
    ) -> Tokens | TokensWithPairs:
        """Return a batch of inputs, padded to the given numbers of sentences and tokens.

        `preferred_pairs` is only for the subclass that also encodes pairs of sentences.
        """
        return pack(paragraphs, sentences, tokens)

    def with_cache(self, cache: FeatureCache) -> "Featuriser":
        """Return this featuriser, which has nothing to cache. A subclass may use `cache`."""
        return self

    def precompute(self, split: Split, always_show: bool = False) -> None:
        """Do nothing. A subclass with costly features caches those of a split here."""

    def warm_up(self) -> None:
        """Do nothing. A subclass that runs a network compiles it here."""


class PairFeaturiser(Featuriser):
    """Also chooses pairs of sentences, and runs the frozen cross-encoder on them.

    Without a cache, paragraphs are packed separately, so a result does not depend on the rest of
    the batch.
    """

    def __init__(self, spec: ModelSpec, params: Params, dtype: str | None = None) -> None:
        """Take the backbone from `params`. By default it runs in the fastest precision allowed."""
        dtype = dtype or precision.available(spec.dtype)
        super().__init__(dataclasses.replace(spec, dtype=dtype))
        assert spec.bert is not None
        self._shape = spec.bert
        self._feature_size = cross_encoder.VIEWS * spec.bert.hidden_size
        self._weights = jax.device_put(precision.convert(model.backbone_weights(params), dtype))
        self._cache: FeatureCache | None = None
        self._backbone_digest = b""
        if not backend.current().is_accelerator:
            self.paragraphs_per_call = _CPU_PAIR_PARAGRAPHS

    def __call__(
        self,
        paragraphs: Sequence[Sequence[Sentence]],
        sentences: int,
        tokens: int,
        preferred_pairs: Sequence[PreferredPairs] | None = None,
    ) -> TokensWithPairs:
        """Return a batch's tokens, with the cross-encoder's features of some pairs of sentences.

        Args:
            paragraphs: The tokens of each sentence of each paragraph.
            sentences: The number of sentences to pad each paragraph to.
            tokens: The number of tokens to pad each paragraph to.
            preferred_pairs: For each paragraph, the pairs to encode first if it has too many.
        """
        rows = len(paragraphs)
        if not preferred_pairs:
            preferred_pairs = [None] * rows
        # A chosen pair is named by the indices of its two sentences, and `gather` gets its tokens.
        chosen_indices = list(map(pairs.choose, paragraphs, preferred_pairs))
        chosen_pairs = list(map(pairs.gather, paragraphs, chosen_indices))
        chosen_features = self.features(chosen_pairs)

        most_pairs = pairs.budget(sentences)
        indices = np.zeros((rows, most_pairs, 2), np.int32)
        features = np.zeros((rows, most_pairs, self._feature_size), np.float16)
        for row in range(rows):
            count = len(chosen_indices[row])
            indices[row, :count] = chosen_indices[row]
            features[row, :count] = chosen_features[row]
        return TokensWithPairs(*pack(paragraphs, sentences, tokens), indices, features)  # type: ignore[arg-type]

    def with_cache(self, cache: FeatureCache) -> "PairFeaturiser":
        """Return a copy of this featuriser that keeps its features in `cache`.

        The cache's keys include a digest of the backbone, so that several backbones can share a
        cache. The digest skips the entries of the weights that are only statistics of a corpus.
        """
        digest = hashlib.sha256(repr((_CACHE_VERSION, self._shape, self.spec.dtype)).encode())
        for path, value in sorted(self._weights.items()):
            is_statistic = path.endswith(("/input_sizes", "/centre", "/spread"))
            if not is_statistic:
                digest.update(np.asarray(value).tobytes())
        cached = copy.copy(self)
        cached._cache = cache
        cached._backbone_digest = digest.digest()
        return cached

    def precompute(self, split: Split, always_show: bool = False) -> None:
        """Compute the features of a split's pairs of sentences, so that the cache holds them.

        With `always_show`, a progress bar is drawn even where there is no terminal.
        """
        size = _PRECOMPUTE_CHUNK * backend.current().batch_scale
        for start in progress(range(0, len(split), size), "encoding sentence pairs", always_show):
            paragraphs = [split[row] for row in range(start, min(start + size, len(split)))]
            self.features([pairs.gather(each, pairs.choose(each)) for each in paragraphs])

    def warm_up(self) -> None:
        """Compile the cross-encoder for each width and batch size."""
        empty_row = cross_encoder.pack_row([], self._shape)
        # Two full batches and one row left over are enough to see every size of batch.
        some_rows = np.arange(2 * _FLOAT32_BATCH + 1)
        batch_sizes = {len(batch) for batch in self._batches(some_rows)}
        for width in (SHORT_WIDTH, WIDTH):
            cut_fields = [field[:width] for field in empty_row]
            for size in batch_sizes:
                batched_fields = [np.stack([field] * size) for field in cut_fields]
                self._run(PackedRow(*batched_fields))

    def features(self, groups: Sequence[Sequence[Pair]]) -> list[Features]:
        """Return the features of each group of pairs, from the cache where it has them."""
        if self._cache is None:
            return self._compute(groups)
        keys_of_group = [[self._key(pair) for pair in group] for group in groups]
        pair_of_key: dict[bytes, Pair] = {}
        for keys, group in zip(keys_of_group, groups, strict=True):
            pair_of_key.update(zip(keys, group, strict=True))

        known = {key: value for key in pair_of_key if (value := self._cache.get(key))}
        missing = [key for key in pair_of_key if key not in known]
        if missing:
            (computed,) = self._compute([[pair_of_key[key] for key in missing]])
            new = {key: row.tobytes() for key, row in zip(missing, computed, strict=True)}
            self._cache.update(new)
            known |= new

        joined = [b"".join(known[key] for key in keys) for keys in keys_of_group]
        return [np.frombuffer(each, np.float16).reshape(-1, self._feature_size) for each in joined]

    def _key(self, pair: Pair) -> bytes:
        """Return a pair's key in the cache, which is a hash of the backbone and of the tokens."""
        first, second = pair
        tokens = np.concatenate([first, [-1], second]).astype("<i4")  # -1 parts the sentences.
        return hashlib.sha256(self._backbone_digest + tokens.tobytes()).digest()[:_KEY_BYTES]

    def _compute(self, groups: Sequence[Sequence[Pair]]) -> list[Features]:
        """Return the cross-encoder's features for each group of pairs of sentences.

        Each group is packed into rows of its own. A row has several slots, each for one pair.
        """
        packed = [cross_encoder.pack(group, self._shape) for group in groups]
        rows_of_group, slot_indices_of_group = zip(*packed, strict=True)
        all_rows = jax.tree.map(lambda *fields: np.concatenate(fields), *rows_of_group)
        all_features = self._run_in_batches(all_rows)

        group_ends = np.cumsum([len(rows.tokens) for rows in rows_of_group])
        features_of_group = np.split(all_features, group_ends[:-1])
        return [
            features.reshape(-1, self._feature_size)[slot_indices]
            for features, slot_indices in zip(features_of_group, slot_indices_of_group, strict=True)
        ]

    def _run_in_batches(self, rows: PackedRow) -> Float[np.ndarray, "rows slots features"]:
        """Run the cross-encoder on any number of packed rows, on several threads.

        A row that is all padding from `SHORT_WIDTH` on is cut there, which saves time.
        """
        is_short = rows.slots[:, SHORT_WIDTH] < 0  # A token of padding is in slot -1.
        calls = [(batch, WIDTH) for batch in self._batches(np.flatnonzero(~is_short))]
        calls += [(batch, SHORT_WIDTH) for batch in self._batches(np.flatnonzero(is_short))]
        features = np.zeros((len(is_short), SLOTS, self._feature_size), np.float16)

        def compute(call: tuple[Int[np.ndarray, " rows"], int]) -> None:
            batch, width = call
            features[batch] = self._run(PackedRow(*(field[batch, :width] for field in rows)))

        parallel_map(compute, calls)
        return features

    def _batches(self, rows: Int[np.ndarray, " rows"]) -> list[Int[np.ndarray, " batch"]]:
        """Divide the indices of some rows into batches, of which there are at most two sizes."""
        device = backend.current()
        if device.padding_is_cheap:
            size = _FIXED_BATCH * device.batch_scale
            count = math.ceil(len(rows) / size)
            return list(np.resize(rows, (count, size)))  # It repeats rows to fill the last batch.
        # On a CPU, XLA rearranges a weight matrix in memory for every product. A batch shares that
        # cost, which pays only in float32. Otherwise each row is a batch of its own.
        if self.spec.dtype == "float32" and len(rows) >= 2 * _FLOAT32_BATCH:
            left_over = len(rows) % _FLOAT32_BATCH
            singles, batched = rows[:left_over], rows[left_over:]
            return [*batched.reshape(-1, _FLOAT32_BATCH), *singles.reshape(-1, 1)]
        return list(rows.reshape(-1, 1))

    def _run(self, rows: PackedRow) -> Float[np.ndarray, "batch slots features"]:
        """Run the cross-encoder on one batch of packed rows."""
        inputs = jax.device_put(rows)
        return jax.device_get(jit_cache.run(_cross_encode, self.spec, self._weights, inputs))


def _cross_encode(
    spec: ModelSpec, params: Params, rows: PackedRow
) -> Float[Array, "batch slots features"]:
    return map_rows(lambda row: model.pair_features(spec, params, row), rows).astype("float16")


def count_truncated(spec: ModelSpec, lengths: Sequence[int]) -> int:
    """Return how many of a paragraph's sentences are cut short, given their numbers of tokens.

    A cross-encoder reads two sentences at a time, within one limit on their tokens. If the model
    has one, a sentence also counts when it would lose over a quarter of its tokens on being paired
    with a sentence of the median length.
    """
    reads_pairs = parts.uses_pair_features(spec)
    count = 0
    for length, how_many in collections.Counter(lengths).items():
        if length > spec.max_tokens:
            count += how_many
        elif reads_pairs:
            room = _usual_room_in_pair(length, lengths)
            if room < (1 - _NOTABLE_LOSS) * length:
                count += how_many
    return count


def _usual_room_in_pair(length: int, lengths: Sequence[int]) -> float:
    """Return how many tokens a sentence may keep when paired with another of the median length.

    `length` is the sentence's number of tokens, and `lengths` are those of its whole paragraph.
    """
    other_lengths = list(lengths)
    other_lengths.remove(length)
    median_length = float(np.median(other_lengths)) if other_lengths else 0
    # A sentence gets the room that the other one leaves, and at least half of the limit.
    return max(pairs.PAIR_TOKENS - median_length, pairs.PAIR_TOKENS // 2)


def make_featuriser(spec: ModelSpec, params: Params, dtype: str | None = None) -> Featuriser:
    """Return the featuriser that a model's sentence encoder needs."""
    if parts.uses_pair_features(spec):
        return PairFeaturiser(spec, params, dtype)
    return Featuriser(spec)
