"""Has a frozen backbone read the pairs of paragraphs, for an encoder that `reads_ahead`."""

import copy
import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Protocol

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boid_jax.config.spec import ModelSpec
from boid_jax.data.arrays import Split
from boid_jax.inference import precision, programs, shapes, workers
from boid_jax.models import model, pairs, parts
from boid_jax.models.backbones import reader
from boid_jax.models.model import Params
from boid_jax.models.pairs import Sentence
from boid_jax.models.records import ReadTokens, Tokens
from boid_jax.progress import progress

_CHUNK = 32  # paragraphs
Pair = tuple[Sentence, Sentence]
Wanted = Bool[np.ndarray, "n n"] | None
"""Pairs to read ahead of those that `pairs.choose` would pick."""


class Store(Protocol):
    """Where one backbone's readings are kept between epochs. A dict will do."""

    def get(self, key: bytes, /) -> bytes | None: ...

    def update(self, values: dict[bytes, bytes], /) -> None: ...


class PairReader:
    """Without a store, each paragraph has rows of its own: its company does not matter."""

    def __init__(
        self, spec: ModelSpec, params: Params, store: Store | None = None, dtype: str | None = None
    ) -> None:
        self._spec = dataclasses.replace(spec, dtype=dtype or precision.available(spec.dtype))
        self._store = store
        self._weights = jax.device_put(
            precision.rounded(self._spec, model.backbone_weights(params))
        )

    def with_store(self, store: Store) -> "PairReader":
        other = copy.copy(self)
        other._store = store
        return other

    def attach(
        self,
        tokens: Tokens,
        paragraphs: Sequence[Sequence[Sentence]],
        wanted: Sequence[Wanted] | None = None,
    ) -> ReadTokens:
        """Add their readings to a batch of packed paragraphs."""
        chosen = list(map(pairs.choose, paragraphs, wanted or [None] * len(paragraphs)))
        found = self.read([texts_of(*each) for each in zip(paragraphs, chosen, strict=True)])
        shape = len(paragraphs), pairs.most(tokens.sizes.shape[1])
        indices = np.zeros((*shape, 2), np.int32)
        readings = np.zeros((*shape, self._features), np.float16)
        for row, own in enumerate(chosen):
            indices[row, : len(own)], readings[row, : len(own)] = own, found[row]
        return ReadTokens(tokens.ids, tokens.sizes, indices, readings)  # type: ignore[arg-type]

    def read_ahead(self, splits: Sequence[Split], always: bool = False) -> None:
        """Fill the store, and show how long that will take."""
        chunks = [
            (s, range(len(s))[i : i + _CHUNK]) for s in splits for i in range(0, len(s), _CHUNK)
        ]
        for split, rows in progress(chunks, "reading pairs of sentences", always):
            self.read([texts_of(split[row], pairs.choose(split[row])) for row in rows])

    def read(self, groups: Sequence[Sequence[Pair]]) -> list[Float[np.ndarray, "pairs features"]]:
        if self._store is None:
            return self._read(groups)
        keys = [list(map(_key, group)) for group in groups]
        texts = {
            k: p for each in zip(keys, groups, strict=True) for k, p in zip(*each, strict=True)
        }
        known = {key: value for key in texts if (value := self._store.get(key))}
        if missing := [key for key in texts if key not in known]:
            (found,) = self._read([[texts[key] for key in missing]])
            fresh = {key: row.tobytes() for key, row in zip(missing, found, strict=True)}
            self._store.update(fresh)
            known |= fresh
        joined = (b"".join(known[key] for key in each) for each in keys)
        return [np.frombuffer(each, np.float16).reshape(-1, self._features) for each in joined]

    @property
    def _features(self) -> int:
        assert self._spec.bert is not None
        return reader.VIEWS * self._spec.bert.hidden_size

    def _read(self, groups: Sequence[Sequence[Pair]]) -> list[Float[np.ndarray, "pairs features"]]:
        assert self._spec.bert is not None
        packed = [reader.pack(group, self._spec.bert) for group in groups]
        rows = jax.tree.map(lambda *each: np.concatenate(each), *(rows for rows, _ in packed))
        found = np.zeros((len(rows.tokens), reader.SLOTS, self._features), np.float16)
        widths = np.take(reader.WIDTHS, np.searchsorted(reader.WIDTHS, (rows.slots >= 0).sum(1)))
        program = functools.partial(programs.read, self._spec, self._weights)

        def read(job: tuple[Int[np.ndarray, " rows"], int]) -> None:
            own, batch = job
            cut = reader.Row(*(x[own, : widths[own[0]]] for x in rows))
            found[own] = workers.in_batches(program, cut, batch)

        jobs = []
        for width in sorted(set(widths), reverse=True):
            own = np.flatnonzero(widths == width)
            jobs += shapes.for_rows(own, self._spec.dtype)
        list(workers.each(read, jobs, "widths"))
        pieces = np.split(found, np.cumsum([len(rows.tokens) for rows, _ in packed])[:-1])
        return [
            part.reshape(-1, self._features)[places]
            for part, (_, places) in zip(pieces, packed, strict=True)
        ]


def reader_for(spec: ModelSpec, params: Params, store: Store | None = None) -> PairReader | None:
    return PairReader(spec, params, store) if parts.reads_ahead(spec) else None


def texts_of(sentences: Sequence[Sentence], chosen: Int[np.ndarray, "pairs 2"]) -> list[Pair]:
    return [pairs.fit_pair(sentences[i], sentences[j]) for i, j in chosen]


def _key(pair: Pair) -> bytes:
    joined = np.concatenate([pair[0], [-1], pair[1]]).astype("<i4")
    return hashlib.sha256(joined.tobytes()).digest()[:16]
