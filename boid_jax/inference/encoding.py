"""Encodes paragraphs of any sizes, each in its own shape, and pads them alike for the search."""

import collections
import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Int

from boid_jax.config.spec import ModelSpec
from boid_jax.inference import programs, shapes, workers
from boid_jax.inference.readings import PairReader, Wanted
from boid_jax.inference.shapes import EncoderShape
from boid_jax.models import pairs
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded, ReadTokens, Tokens, pack

TokenisedParagraph = Sequence[Int[np.ndarray, " tokens"]]


@dataclasses.dataclass(frozen=True)
class Encoder:
    """`reader` and `by_content` are `Predictor`'s. `batched` pays only for many paragraphs."""

    spec: ModelSpec
    params: Params
    reader: PairReader | None
    by_content: bool
    batched: bool

    def __call__(
        self,
        paragraphs: Sequence[TokenisedParagraph],
        size: int,
        wanted: Sequence[Wanted] | None = None,
    ) -> Encoded:
        """NumPy arrays with a row for each paragraph, and room for `size` sentences."""
        groups = collections.defaultdict(list)
        for row, each in enumerate(paragraphs):
            groups[self._shape(each)].append(row)

        def encode(shape: EncoderShape) -> Encoded:
            texts = [paragraphs[row] for row in groups[shape]]
            return self._encode(shape, texts, size, wanted and [wanted[i] for i in groups[shape]])

        back = np.argsort(np.concatenate(list(groups.values())))
        found = workers.each(encode, list(groups), "shapes")
        return jax.tree.map(lambda *parts: np.concatenate(parts)[back], *found)

    def outline(self, paragraph: TokenisedParagraph, size: int, rows: int) -> Encoded:
        """The shapes of so many rows. The paragraph's program starts to compile."""
        shape = self._shape(paragraph)
        blank = self._inputs(shape, [[]] * shape.batch, None)
        found = programs.encode.version(self.spec, self.params, blank).outputs
        slots = size + self.spec.stop
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), found
        ).along_sentences(
            lambda x, axes: x.update(shape=(rows, *[slots] * axes, *x.shape[1 + axes :]))
        )

    def _shape(self, paragraph: TokenisedParagraph) -> EncoderShape:
        return shapes.for_encoder(self.spec, len(paragraph), sum(map(len, paragraph)), self.batched)

    def _inputs(
        self, shape: EncoderShape, texts: list[TokenisedParagraph], wanted: Sequence[Wanted] | None
    ) -> Tokens | ReadTokens:
        tokens = pack(texts, shape.sentences, shape.tokens)
        return self.reader.attach(tokens, texts, wanted) if self.reader else tokens

    def _encode(
        self,
        shape: EncoderShape,
        texts: list[TokenisedParagraph],
        size: int,
        wanted: Sequence[Wanted] | None,
    ) -> Encoded:
        stop, rows = int(self.spec.stop), np.arange(len(texts))
        slots = np.tile(np.arange(size + stop), (len(texts), 1))
        for row in rows if self.by_content else ():
            order = pairs.by_content(texts[row])
            texts[row] = [texts[row][i] for i in order]
            slots[row, stop : stop + len(order)] = stop + np.argsort(order)
        inputs = self._inputs(shape, texts, wanted)
        program = functools.partial(programs.encode, self.spec, self.params)

        def arranged(x: np.ndarray, axes: int) -> np.ndarray:
            if (more := size - shape.sentences) > 0:
                x = np.pad(x, [(0, 0)] + [(0, more)] * axes + [(0, 0)] * (x.ndim - axes - 1))
            if axes == 1:
                return x[rows[:, None], slots]
            return x[rows[:, None, None], slots[..., None], slots[:, None]]

        return workers.in_batches(program, inputs, shape.batch).along_sentences(arranged)
