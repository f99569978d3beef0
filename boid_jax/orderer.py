"""A model, and the jobs that it does: order, insert, check and learn."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from boid_jax import files
from boid_jax.config import limits, values
from boid_jax.errors import UserError
from boid_jax.inference import (
    checking,
    constraints,
    disk_cache,
    inputs,
    inserting,
    precision,
    saved,
)
from boid_jax.inference.inputs import InputWarning, Paragraph, Text
from boid_jax.inference.ordering import result_of
from boid_jax.inference.predictor import Predictor
from boid_jax.inference.readings import PairReader
from boid_jax.inference.results import Alternative, Insertion, Move, Report, Result
from boid_jax.models import parts

__all__ = ["Alternative", "InputWarning", "Insertion", "Move", "Orderer", "Report", "Result"]

Pairs = Sequence[tuple[int, int]]


class Orderer:
    """Make one with `load`. Threads may share it.

    A paragraph is a list of sentences or passages, or a string, which is split into sentences.
    `language` is the code, such as "de", of the rules for that.
    """

    def __init__(self, model: saved.SavedModel, dtype: str | None = None) -> None:
        _refuse_fork()
        self._model, self._dtype, self._shared = model, dtype, _predictor(model, dtype)
        self._tokenise = inputs.Tokeniser(model.tokenizer, model.spec.max_tokens)

    @classmethod
    def load(
        cls,
        path: files.AnyPath | None = None,
        *,
        beam_size: int | None = None,
        fast: bool = False,
        dtype: str | None = None,
    ) -> "Orderer":
        """Open a saved model, or else the bundled one for any English text.

        Args:
            fast: Open the other bundled model, which is far quicker and knows only abstracts.
            dtype: "float32", "bfloat16" or "int8", for the encoder's products. By default, the
                fastest that both the machine and the model are fit for.
        """
        disk_cache.use_compilation_cache()
        model = saved.load_model(saved.locate(path, fast))
        if beam_size is not None:
            limits.check_beam_size(beam_size)
            decode = dataclasses.replace(model.decode, beam_size=beam_size)
            model = dataclasses.replace(model, decode=decode)
        return cls(model, dtype)

    def save(self, path: files.AnyPath) -> None:
        """Write a folder that `load` opens. A model that is there already is replaced."""
        saved.save_model(files.resolve(path), self._model)

    def order(
        self,
        sentences: Text,
        *,
        first: int | None = None,
        last: int | None = None,
        before: Pairs | None = None,
        alternatives: int = 0,
        beam_size: int | None = None,
        language: str = "en",
    ) -> Result:
        """Put a paragraph's sentences in order.

        Args:
            first: The index of the sentence that must come first; `last` likewise.
            before: Pairs of indices (i, j), where i must come somewhere before j.
            alternatives: How many other orders to give. The beam widens to hold them.

        Raises:
            ValueError: If no order meets the constraints, or there are too many sentences.
        """
        paragraph = inputs.sentences_of(sentences, "the paragraph", language)
        rules = constraints.precedence(len(paragraph), first, last, before)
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
        language: str = "en",
    ) -> list[Result]:
        """As `order`, for many. A constraint is one value for all, or a list with one for each."""
        split = inputs.paragraphs_of(paragraphs, language)
        rules = constraints.for_each(list(map(len, split)), first, last, before)
        return self._order(split, rules, alternatives, beam_size)

    def score(self, sentences: Text, *, language: str = "en") -> float:
        """The probability of this very order, among all orders of these sentences.

        It does not compare across texts; the `coherence` of `check` does.
        """
        (paragraph,) = self._read([inputs.sentences_of(sentences, "the paragraph", language)], 3)
        if len(paragraph.shown) < 2:
            return 1.0
        order = tuple(range(len(paragraph.shown)))
        return min(1.0, math.exp(self._predictor.log_probability(paragraph.tokens, order)))

    def insert(
        self,
        sentences: Text,
        sentence: str,
        places: Iterable[int] | None = None,
        *,
        language: str = "en",
    ) -> Insertion:
        """Find a new sentence's place, among `places` if given. The others keep their order."""
        text = inputs.sentences_of(sentences, "the paragraph", language)
        if not isinstance(sentence, str):
            raise TypeError(f"the new sentence must be a str, not {type(sentence).__name__}")
        if not sentence.strip():
            raise UserError("the new sentence is blank")
        limits.check_length(len(text) + 1, "the paragraph with the new sentence")
        allowed = inserting.allowed_places(places, len(text))
        return inserting.insert(self._predictor, self._read([[*text, sentence]], 3)[0], allowed)

    def check(self, sentences: Text, *, language: str = "en") -> Report:
        """Judge whether a paragraph hangs together, and find what is astray or should move."""
        return self._check([inputs.sentences_of(sentences, "the paragraph", language)])[0]

    def check_batch(self, paragraphs: Iterable[Text], *, language: str = "en") -> list[Report]:
        return self._check(inputs.paragraphs_of(paragraphs, language))

    def fit(
        self,
        paragraphs: Iterable[Text],
        validation: Iterable[Text] | None = None,
        epochs: int | None = None,
        seed: int = 0,
        *,
        language: str = "en",
    ) -> "Orderer":
        """A new Orderer, adapted to paragraphs in their true order. This one stays as it is.

        Args:
            validation: Paragraphs that choose the best epoch and fit the confidence. By default,
                some of `paragraphs` are held out. If no epoch gains on them, a warning says so,
                and the weights are the original ones.
        """
        from boid_jax.training import adapting, callbacks

        texts, others = inputs.paragraphs_of(paragraphs, language), None
        if validation is not None:
            others = inputs.paragraphs_of(validation, language, "validation paragraph")
        task = adapting.prepare(self._model, texts, others, epochs, seed)
        reader = self._predictor.reader and self._predictor.reader.with_store({})
        training = adapting.train(task, reader, [callbacks.Progress(always=True)])
        return type(self)(adapting.conclude(task, *training).model, self._dtype)

    def evaluate(self, paragraphs: Iterable[Text], *, language: str = "en") -> dict[str, Any]:
        """Shuffle paragraphs that are in their true order, order them, and score the result."""
        from boid_jax.training import evaluation

        read = self._read(inputs.paragraphs_of(paragraphs, language), 3)
        return evaluation.score_paragraphs(self._predictor, [each.tokens for each in read])

    def warm_up(
        self, max_sentences: int = 12, *, batches: bool = False, constraints: bool = False
    ) -> None:
        """Compile ahead what one paragraph needs, and if asked, large batches and constraints."""
        limits.check_length(max_sentences, "warm_up")
        self._predictor.warm_up(max_sentences, batches, constraints)

    @property
    def _predictor(self) -> Predictor:
        _refuse_fork()
        return self._shared

    def _read(self, paragraphs: list[list[str]], stacklevel: int) -> list[Paragraph]:
        read = list(map(self._tokenise, paragraphs))
        inputs.warn_about(read, stacklevel)
        return read

    def _check(self, paragraphs: list[list[str]]) -> list[Report]:
        if not parts.finds_intruders(self._model.spec):
            raise UserError(
                "this model has no head for intruders, so it cannot check a text; use the default "
                "model, or one adapted from it"
            )
        return checking.check(self._predictor, self._read(paragraphs, 4))

    def _order(
        self,
        paragraphs: list[list[str]],
        rules: list[constraints.Rules],
        alternatives: int,
        beam_size: int | None,
    ) -> list[Result]:
        if not 0 <= alternatives < limits.MAX_BEAM_SIZE:
            raise UserError(
                f"alternatives is {alternatives}; the limit is {limits.MAX_BEAM_SIZE - 1}"
            )
        if beam_size is not None:
            limits.check_beam_size(beam_size)
        decode = self._model.decode
        width = max(beam_size or decode.beam_size, alternatives + 1)
        decode = dataclasses.replace(decode, beam_size=width)
        if decode.search == "hard" and any(rule is not None for rule in rules):
            decode = dataclasses.replace(decode, search="joint")  # Turns could hit a dead end.
        predictor = dataclasses.replace(self._predictor, decode=decode)
        read = self._read(paragraphs, 4)
        rows = [row for row, each in enumerate(read) if len(each.shown) > 1]
        predictions = predictor.predict(
            [read[row].tokens for row in rows],
            [constraints.among(rules[row], read[row].shown) for row in rows],
        )
        found = {row: each.candidates for row, each in zip(rows, predictions, strict=True)}
        return [
            result_of(each, found.get(row), rules[row], self._model.calibration, alternatives)
            for row, each in enumerate(read)
        ]


def _predictor(model: saved.SavedModel, dtype: str | None) -> Predictor:
    spec, params = model.spec, model.params
    if dtype is not None:
        values.check("dtype", dtype)
    if parts.reads_ahead(spec):
        reader = PairReader(spec, params, dtype=dtype)
        return Predictor(spec, jax.device_put(params), model.decode, reader)
    if dtype == "int8" and not spec.bert:
        raise UserError("dtype is 'int8', which only a model with a pretrained encoder can use")
    if spec.bert and model.narrowest:
        dtype = dtype or precision.available(model.narrowest)
    spec = dataclasses.replace(spec, dtype=dtype or spec.dtype)
    params = jax.device_put(precision.rounded(spec, params))
    return Predictor(spec, params, model.decode, by_content=dtype not in (None, "float32"))


@functools.cache
def _first_process() -> int:
    return os.getpid()


def _refuse_fork() -> None:
    """JAX's threads do not survive a fork, and a call would wait for them for ever."""
    if os.getpid() != _first_process():
        raise RuntimeError(
            "this process was forked after a model was loaded, and JAX cannot run in it; load "
            'the model after the fork, or start workers with multiprocessing\'s "spawn" method'
        )
