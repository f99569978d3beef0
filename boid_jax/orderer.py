"""Sentences in, order out."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from boid_jax import files
from boid_jax.config import limits
from boid_jax.errors import UserError
from boid_jax.inference import calibration, programs
from boid_jax.inference.choice import Candidate
from boid_jax.inference.constraints import precedence
from boid_jax.inference.predictor import Predictor, TokenisedParagraph
from boid_jax.inference.saved import SavedModel, load_model
from boid_jax.text.readability import Readability
from boid_jax.text.reader import read_string

BUNDLED = Path(__file__).parent / "bundled"
BATCH_FROM = 32
"""Fewer paragraphs than this are quicker one at a time than in padded batches."""

Text = str | Iterable[str]
Pairs = Sequence[tuple[int, int]]


class InputWarning(UserWarning):
    """The text was ordered, but the model saw only part of it, or could not read it."""


@dataclasses.dataclass(frozen=True)
class Alternative:
    """An order other than the chosen one. The fields are as in `Result`."""

    indices: list[int]
    sentences: list[str]
    confidence: float


@dataclasses.dataclass(frozen=True)
class Result:
    """A paragraph, ordered.

    Attributes:
        indices: Where each sentence stood in the input.
        sentences: The input's own strings, in the predicted order.
        confidence: The chance that the order is exactly right, for text like the model's own.
        alternatives: The next-best orders, if any were asked for.
        left_out: The indices that a model trained with noise takes for intruders.
        truncated: How many sentences were longer than the encoder reads.
        unreadable: Whether most of the words are foreign to the model.
    """

    indices: list[int]
    sentences: list[str]
    confidence: float
    alternatives: list[Alternative] = dataclasses.field(default_factory=list)
    left_out: list[int] = dataclasses.field(default_factory=list)
    truncated: int = 0
    unreadable: bool = False


class Orderer:
    """Puts sentences in order. Make one with `load`; threads may share it."""

    def __init__(self, model: SavedModel) -> None:
        self._model = model
        self._predictor = Predictor(model.spec, jax.device_put(model.params), model.decode)
        self._readability = Readability(model.tokenizer)

    @classmethod
    def load(cls, path: files.AnyPath | None = None, *, beam_size: int | None = None) -> "Orderer":
        """Open a saved model, by default the bundled one, which knows English abstracts."""
        programs.use_compilation_cache()
        model = load_model(BUNDLED if path is None else path)
        if beam_size is not None:
            limits.check_beam_size(beam_size)
            model = dataclasses.replace(
                model, decode=dataclasses.replace(model.decode, beam_size=beam_size)
            )
        return cls(model)

    def order(
        self,
        sentences: Text,
        *,
        first: int | None = None,
        last: int | None = None,
        before: Pairs | None = None,
        alternatives: int = 0,
        beam_size: int | None = None,
    ) -> Result:
        """Order a list of sentences, or a string, which is split into sentences first.

        Args:
            first: The index of the sentence that must come first; `last` likewise.
            before: Pairs of indices (i, j), where i must come somewhere before j.
            alternatives: How many next-best orders to give. The beam widens to hold them.

        Raises:
            ValueError: If no order meets the constraints, or there are too many sentences.
        """
        paragraph = _sentences(sentences, "the paragraph")
        rules = precedence(len(paragraph), first, last, before)
        return self._order([paragraph], [rules], alternatives, beam_size)[0]

    def order_batch(
        self,
        paragraphs: Iterable[Text],
        *,
        first: int | Sequence[int | None] | None = None,
        last: int | Sequence[int | None] | None = None,
        before: Pairs | Sequence[Pairs | None] | None = None,
        alternatives: int = 0,
        beam_size: int | None = None,
    ) -> list[Result]:
        """As `order`, for many. A constraint is one value for all, or a list with one for each."""
        if isinstance(paragraphs, str):
            raise TypeError("order_batch takes a list of paragraphs; use order for one")
        split = [_sentences(text, f"paragraph {i}") for i, text in enumerate(paragraphs)]
        each = [
            _for_each(value, name, len(split))
            for name, value in (("first", first), ("last", last), ("before", before))
        ]
        rules = []
        for i, (paragraph, *constraints) in enumerate(zip(split, *each, strict=True)):
            try:
                rules.append(precedence(len(paragraph), *constraints))
            except UserError as error:
                raise UserError(f"paragraph {i}: {error}") from None
        return self._order(split, rules, alternatives, beam_size)

    def score(self, sentences: Text) -> float:
        """The model's probability of this very order, among all orders of these sentences."""
        paragraph = _sentences(sentences, "the paragraph")
        if len(paragraph) < 2:
            return 1.0
        tokens, truncated, unreadable = self._read(paragraph)
        _warn(truncated, unreadable, depth=3)
        predictor = dataclasses.replace(self._predictor, batched=False)
        return min(1.0, math.exp(predictor.log_probability(tokens, tuple(range(len(tokens))))))

    def warm_up(
        self, max_sentences: int = 12, *, batches: bool = False, constraints: bool = False
    ) -> None:
        """Compile ahead what `order` needs, and if asked, large batches and constraints too."""
        limits.check_length(max_sentences, "warm_up")
        for size in sorted({programs.bucket(count) for count in range(2, max_sentences + 1)}):
            for batched in {False, batches}:
                predictor = dataclasses.replace(self._predictor, batched=batched)
                for width in programs.encoder_shapes(self._model.spec, size).widths:
                    predictor.predict([np.array_split(np.zeros(max(width, size), np.int32), size)])
                if constraints:
                    predictor.predict(
                        [[np.zeros(1, np.int32)] * size], [precedence(size, 0, None, None)]
                    )

    def _read(self, sentences: list[str]) -> tuple[TokenisedParagraph, int, bool]:
        encoded, limit = self._model.tokenizer.encode(sentences), self._model.spec.max_tokens
        tokens = [np.array(ids[:limit], np.int32) for ids in encoded]
        return (
            tokens,
            sum(len(ids) > limit for ids in encoded),
            self._readability.is_poor(np.concatenate(tokens)),
        )

    def _order(
        self,
        paragraphs: list[list[str]],
        rules: list[np.ndarray | None],
        alternatives: int,
        beam_size: int | None,
    ) -> list[Result]:
        decode = self._model.decode
        if not 0 <= alternatives < limits.MAX_BEAM_SIZE:
            raise UserError(
                f"alternatives is {alternatives}; the limit is {limits.MAX_BEAM_SIZE - 1}"
            )
        if beam_size is not None:
            limits.check_beam_size(beam_size)
        decode = dataclasses.replace(
            decode, beam_size=max(beam_size or decode.beam_size, alternatives + 1)
        )
        if decode.search == "hard" and any(rule is not None for rule in rules):
            decode = dataclasses.replace(
                decode, search="joint"
            )  # Taking turns could hit a dead end.
        predictor = dataclasses.replace(
            self._predictor, decode=decode, batched=len(paragraphs) >= BATCH_FROM
        )

        results = [Result(list(range(len(p))), p, 1.0) for p in paragraphs]
        read = {i: self._read(p) for i, p in enumerate(paragraphs) if len(p) > 1}
        predictions = predictor.predict(
            [each[0] for each in read.values()], [rules[i] for i in read]
        )
        for (i, (_, truncated, unreadable)), prediction in zip(
            read.items(), predictions, strict=True
        ):
            best, *others = self._ranked(paragraphs[i], prediction.candidates, alternatives + 1)
            left_out = sorted(set(range(len(paragraphs[i]))) - set(best.indices))
            results[i] = Result(
                best.indices,
                best.sentences,
                best.confidence,
                others,
                left_out,
                truncated,
                unreadable,
            )
        totals = sum(r.truncated for r in results), sum(r.unreadable for r in results)
        _warn(*totals, depth=4)
        return results

    def _ranked(
        self, sentences: list[str], candidates: list[Candidate], count: int
    ) -> list[Alternative]:
        """The first `count` orders that read differently. The others share what the best leaves."""
        distinct: dict[tuple[str, ...], Candidate] = {}
        for order, score in candidates:
            text = tuple(sentences[i] for i in order)
            twin = distinct.get(text)  # The same text, with two equal sentences swapped.
            distinct[text] = (
                Candidate(twin.order, np.logaddexp(twin.score, score))
                if twin
                else Candidate(order, score)
            )
        best, *others = distinct.values()
        confidence = float(
            calibration.confidence(self._model.calibration, [best.score], [len(sentences)])[0]
        )
        chances = np.exp([other.score for other in others])
        chances *= (1 - confidence) / max(chances.sum(), -math.expm1(best.score), 1e-30)
        confidences = [confidence, *np.minimum(chances, confidence).tolist()]
        ranked = list(zip(distinct.items(), confidences, strict=True))[:count]
        return [
            Alternative(list(found.order), list(text), chance) for (text, found), chance in ranked
        ]


def _sentences(text: Text, where: str) -> list[str]:
    sentences = read_string(text) if isinstance(text, str) else list(text)
    for sentence in sentences:
        if not isinstance(sentence, str):
            raise TypeError(f"{where}: a sentence must be a str, not {type(sentence).__name__}")
    limits.check_length(len(sentences), where)
    return sentences


def _for_each(value: Any, name: str, count: int) -> list[Any]:
    """A constraint's value for each paragraph."""
    if value is None or isinstance(value, numbers.Number):
        return [value] * count
    items = list(value)
    if name == "before" and all(
        item is not None and np.ndim(item) == 1 and len(item) for item in items
    ):
        return [items] * count
    if len(items) != count:
        raise UserError(f"{name} has {len(items)} entries for {count} paragraphs")
    return items


def input_warnings(truncated: int, unreadable: int) -> list[str]:
    messages = {
        f"{truncated:,} sentence(s) were cut short for the encoder, and returned whole": truncated,
        f"the model cannot read most words of {unreadable:,} paragraph(s), so their "
        "order is a guess; "
        "is the text in another language or script?": unreadable,
    }
    return [message for message, count in messages.items() if count]


def _warn(truncated: int, unreadable: int, depth: int) -> None:
    for message in input_warnings(truncated, unreadable):
        warnings.warn(message, InputWarning, stacklevel=depth)
