"""The Python API: a model that orders, places and checks sentences, and learns from new text."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

from boid_jax import files, fork
from boid_jax.config import limits
from boid_jax.decode import constraints, queries
from boid_jax.decode.language_model import LanguageModel
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.errors import UserError
from boid_jax.orderer import checking, inputs, inserting, ordering
from boid_jax.orderer.inputs import TextInput
from boid_jax.orderer.results import Insertion, Report, Result
from boid_jax.progress import progress
from boid_jax.runtime import compilation_cache
from boid_jax.store import saved
from boid_jax.text.paragraph import Paragraph

Pairs = Sequence[tuple[int, int]]


class Orderer:
    """A model that orders, places and checks sentences. Make one with `Orderer.load`.

    A paragraph is either a list of sentences or passages, or one string, which is split into
    sentences. Any labels in it, such as "A." or bullets, are hidden from the model and come back in
    `labels`. Indices count from 0. Threads may share an `Orderer`.

    Every method that takes text raises `TypeError` for something that is not text, such as `None`,
    and, except in `check`, `ValueError` past the limit of 128 sentences. It gives an `InputWarning`
    if sentences are too long for the encoder, or foreign to the model.

    Examples:
        >>> from boid_jax import Orderer
        >>> orderer = Orderer.load()
        >>> orderer.order(["It works well.", "We propose a method."]).sentences
        ['We propose a method.', 'It works well.']
    """

    def __init__(self, model: saved.SavedModel, dtype: str | None = None) -> None:
        """Wrap a model that is in memory already. Most callers want `load`."""
        fork.refuse_if_forked()
        # Our own commands use `model` and `predictor`. They are no part of the public API.
        self.model = model
        self.predictor = Predictor.of(model, dtype)
        self._dtype = dtype

    @classmethod
    def load(
        cls,
        path: files.AnyPath | None = None,
        *,
        beam_size: int | None = None,
        fast: bool = False,
        dtype: str | None = None,
        language_model: files.AnyPath | None = None,
    ) -> "Orderer":
        """Open a saved model, or else a bundled one.

        This also turns on JAX's persistent compilation cache, unless the caller has set it up.

        Args:
            path: A model's folder, or a training run's workdir. By default, the bundled model for
                English prose is opened.
            beam_size: The width of the search, from 1 to 128. By default, the model's own.
            fast: Whether to open the other bundled model, which is far quicker but knows only
                scientific abstracts.
            dtype: "float32", "bfloat16" or "int8", for the encoder's matrix products. By default,
                the fastest that both the machine and the model allow.
            language_model: A causal language model of the Llama family, which gives `order`,
                `insert` and `evaluate` a second opinion. It is a folder, or a name on the Hugging
                Face hub, as `NAME` or `NAME@REVISION`, which is downloaded once.

        Returns:
            The model, ready to use.

        Raises:
            ValueError: If the model is missing, damaged or of a newer format, if an argument is
                out of range, or if the language model cannot be fetched, run or held in memory.
            RuntimeError: If this process was forked after JAX had started.
        """
        compilation_cache.use_compilation_cache()
        model = saved.load_model(saved.locate(path, fast))
        if beam_size is not None:
            limits.check_beam_size(beam_size)
            decode = dataclasses.replace(model.decode, beam_size=beam_size)
            model = dataclasses.replace(model, decode=decode)
        orderer = cls(model, dtype)
        if language_model is not None:
            if model.spec.stop:
                raise UserError(
                    "this model may leave sentences out, and a language model would always "
                    "prefer the shorter text; use one or the other"
                )
            orderer.predictor.language_model = LanguageModel(str(language_model), dtype)
        return orderer

    def save(self, path: files.AnyPath) -> None:
        """Write the model, in float32, to a folder that `load` opens.

        A model that is there already is replaced. If the process is killed meanwhile, the folder
        holds either the old model or the new one, whole. A language model is not saved.

        Args:
            path: The folder, which is created if need be.

        Raises:
            OSError: If it cannot be written.
        """
        saved.save_model(files.resolve(path), self.model)

    def order(
        self,
        sentences: TextInput,
        *,
        first: int | None = None,
        last: int | None = None,
        before: Pairs | None = None,
        alternatives: int = 0,
        beam_size: int | None = None,
        language: str = "en",
    ) -> Result:
        """Put a paragraph's sentences in the likeliest order that the search finds.

        Args:
            sentences: The paragraph. Blank sentences come back last, and change nothing else.
            first: The index of the sentence that must come first.
            last: The index of the sentence that must come last.
            before: Pairs of indices (i, j), where i must come somewhere before j.
            alternatives: How many other orders to return. The beam widens to hold them.
            beam_size: The width of the search, for this call.
            language: The code, such as "de", of the rules by which a string is split.

        Returns:
            The order, with its confidence.

        Raises:
            ValueError: If no order meets the constraints.

        Examples:
            >>> steps = ["Drain it.", "Boil the water.", "Add the pasta."]
            >>> Orderer.load().order(steps, first=1, before=[(2, 0)]).indices
            [1, 2, 0]
        """
        paragraph = inputs.paragraph_of(sentences, "the paragraph", language)
        rules = constraints.precedence(len(paragraph.sentences), first, last, before)
        return self._order([paragraph], [rules], alternatives, beam_size)[0]

    def order_batch(
        self,
        paragraphs: Iterable[TextInput],
        *,
        first: int | Sequence[int | None] | None = None,
        last: int | Sequence[int | None] | None = None,
        before: Pairs | Sequence[Pairs | None] | None = None,
        alternatives: int = 0,
        beam_size: int | None = None,
        language: str = "en",
    ) -> list[Result]:
        """Order many paragraphs, which is faster than calling `order` for each.

        Args:
            paragraphs: Any iterable of paragraphs, such as a list or a pandas column.
            first: As in `order`: one index for all paragraphs, or an index or None for each.
            last: Likewise.
            before: As in `order`: one list of pairs for all, or a list or None for each.
            alternatives: How many other orders to return for each paragraph.
            beam_size: The width of the search, for this call.
            language: The code of the rules by which a string is split.

        Returns:
            A result for each paragraph, in the order of the input.

        Raises:
            ValueError: If no order of some paragraph meets its constraints.
        """
        texts = inputs.paragraphs_of(paragraphs, language)
        rules = constraints.for_each([len(text.sentences) for text in texts], first, last, before)
        return self._order(texts, rules, alternatives, beam_size)

    def _order(
        self,
        texts: list[Paragraph],
        rules: list[constraints.Precedence],
        alternatives: int,
        beam_size: int | None,
    ) -> list[Result]:
        """Order paragraphs: tokenise them, search for their best orders, and add confidences.

        Args:
            texts: The paragraphs.
            rules: For each paragraph, whether sentence i must come before sentence j, or None.
            alternatives: How many other orders to return for each.
            beam_size: The width of the search, or None for the model's own.
        """
        constrained = any(precedes is not None for precedes in rules)
        decode = ordering.search_settings(self.model.decode, beam_size, alternatives, constrained)
        paragraphs = self._tokenise(texts, stacklevel=4, for_language_model=True)
        # The model does not see blank sentences, so the constraints are restricted to the others.
        paragraphs = [
            paragraph._replace(precedes=constraints.restrict(precedes, paragraph.kept))
            for paragraph, precedes in zip(paragraphs, rules, strict=True)
        ]

        # Only a language model is slow enough to need a progress bar, and so several calls.
        per_call = max(1, len(paragraphs))
        if self.predictor.language_model:
            per_call = self.predictor.paragraphs_per_call
        predictions = []
        for start in progress(range(0, len(paragraphs), per_call), "ordering"):
            predictions += self.predictor.predict(paragraphs[start : start + per_call], decode)

        weights = self.model.calibration
        return [
            ordering.to_result(
                paragraph, text.labels, prediction.candidates, precedes, weights, alternatives
            )
            for text, paragraph, prediction, precedes in zip(
                texts, paragraphs, predictions, rules, strict=True
            )
        ]

    def score(self, sentences: TextInput, *, language: str = "en") -> float:
        """Return the model's probability of this very order, among all orders of these sentences.

        Use it to compare orders of one paragraph. To compare different texts, use the `coherence`
        of `check`. Neither of them uses a language model.

        Args:
            sentences: The paragraph, in the order to score.
            language: The code of the rules by which a string is split.

        Returns:
            A probability, which is 1 for fewer than two sentences.

        Examples:
            >>> text = ["We propose a method.", "It works well."]
            >>> orderer = Orderer.load()
            >>> orderer.score(text) > orderer.score(text[::-1])
            True
        """
        (paragraph,) = self._tokenise([inputs.paragraph_of(sentences, "the paragraph", language)])
        if len(paragraph.tokens) < 2:
            return 1.0
        as_given = tuple(range(len(paragraph.tokens)))
        (log_prob,) = self.predictor.log_probs(self.predictor.encode_one(paragraph), [as_given])
        return min(1.0, math.exp(log_prob))

    def insert(
        self,
        sentences: TextInput,
        sentence: str,
        places: Iterable[int] | None = None,
        *,
        language: str = "en",
    ) -> Insertion:
        """Find the place for a new sentence. The others keep their order.

        Args:
            sentences: The text, of n sentences.
            sentence: The new sentence.
            places: The places to choose from, each from 0 to n. By default, all of them.
            language: The code of the rules by which a string is split.

        Returns:
            The best place, and the probability of each.

        Raises:
            ValueError: If the new sentence is blank, or `places` is empty or out of range.

        Examples:
            >>> story = ["Maria's car would not start.", "By the time she got there, it was late."]
            >>> Orderer.load().insert(story, "She had to walk to the station instead.").place
            1
        """
        text = inputs.paragraph_of(sentences, "the paragraph", language)
        if not isinstance(sentence, str):
            raise TypeError(f"the new sentence must be a str, not {type(sentence).__name__}")
        if not sentence.strip():
            raise UserError("the new sentence is blank")
        limits.check_length(len(text.sentences) + 1, "the paragraph with the new sentence")
        allowed = inserting.allowed_places(places, len(text.sentences))
        with_new_last = Paragraph([*text.sentences, sentence], text.line)
        (paragraph,) = self._tokenise([with_new_last], for_language_model=True)
        found = inserting.insert(self.predictor, paragraph, allowed)
        labels = [*text.labels[: found.place], "", *text.labels[found.place :]]
        return dataclasses.replace(found, labels=labels)

    def check(self, sentences: TextInput, *, language: str = "en") -> Report:
        """Judge how coherent a text is, and find sentences that do not belong or should move.

        A text of over 20 sentences is judged in windows of up to 12, so it may have any length.
        One of fewer than two sentences gives an `InputWarning`, and a coherence of NaN.

        Args:
            sentences: The text.
            language: The code of the rules by which a string is split.

        Returns:
            The text's coherence, its likely intruders, and suggested moves.

        Raises:
            ValueError: If the model was not trained to find intruders, as the fast one was not.

        Examples:
            >>> text = ["The pump lifts the water.", "A filter then cleans it.", "Owls hunt mice."]
            >>> intruders = Orderer.load().check(text).intruders
            >>> intruders.index(max(intruders))
            2
        """
        text = inputs.paragraph_of(sentences, "the paragraph", language, limited=False)
        return checking.check(self.predictor, self._tokenise([text], for_check=True))[0]

    def check_batch(self, paragraphs: Iterable[TextInput], *, language: str = "en") -> list[Report]:
        """Check many texts.

        Args:
            paragraphs: Any iterable of texts, each as in `check`.
            language: The code of the rules by which a string is split.

        Returns:
            A report for each text, in the order of the input.

        Raises:
            ValueError: If the model was not trained to find intruders.
        """
        texts = inputs.paragraphs_of(paragraphs, language, limited=False)
        return checking.check(self.predictor, self._tokenise(texts, for_check=True))

    def fit(
        self,
        paragraphs: Iterable[TextInput],
        validation: Iterable[TextInput] | None = None,
        epochs: int | None = None,
        seed: int = 0,
        *,
        language: str = "en",
    ) -> "Orderer":
        """Adapt the model to your own text. This shows its progress, and writes no file.

        If no epoch beats both the original weights and chance on the validation paragraphs, there
        is an `InputWarning`, and the result has the original weights.

        Args:
            paragraphs: Paragraphs in their true order; a few hundred are enough. Copies and
                single sentences are dropped, and one of over 20 sentences is cut into parts.
            validation: Paragraphs that choose the best epoch and calibrate the confidence. By
                default, 15% of `paragraphs` are held out, and at most 500.
            epochs: The number of passes over the paragraphs. By default, 2 or 4, by the encoder.
            seed: Decides what is held out, the shuffles and the dropout.
            language: The code of the rules by which a string is split.

        Returns:
            A new `Orderer`. This one is unchanged.

        Raises:
            ValueError: If no paragraph is left to train on or to validate on.
        """
        from boid_jax.orderer import adapting
        from boid_jax.train import callbacks, loop

        fork.refuse_if_forked()
        texts = [each.sentences for each in inputs.paragraphs_of(paragraphs, language)]
        held_out = None
        if validation is not None:
            given = inputs.paragraphs_of(validation, language, "validation paragraph")
            held_out = [each.sentences for each in given]
        lesson = adapting.prepare(self.model, texts, held_out, epochs, seed)
        job = adapting.job_of(self.model, lesson, self.predictor.featuriser.with_cache({}))
        weights = loop.train(job, self.model.params, [callbacks.Progress(always=True)])
        adapted = type(self)(adapting.conclude(self.model, job, weights).model, self._dtype)
        adapted.predictor.language_model = self.predictor.language_model
        return adapted

    def evaluate(self, paragraphs: Iterable[TextInput], *, language: str = "en") -> dict[str, Any]:
        """Shuffle paragraphs, order them, and score the result against their true order.

        Args:
            paragraphs: Paragraphs in their true order. Single sentences do not count.
            language: The code of the rules by which a string is split.

        Returns:
            The scores as fractions, such as "tau" (Kendall's) and "pmr" (the share of exact
            orders), with the number of "paragraphs" and the scores' 95% "intervals".

        Raises:
            ValueError: If no paragraph has two sentences.
        """
        from boid_jax.decode import evaluation

        tokenised = self._tokenise(
            inputs.paragraphs_of(paragraphs, language), for_language_model=True
        )
        return evaluation.score_paragraphs(self.predictor, tokenised)

    def warm_up(
        self, max_sentences: int = 12, *, batches: bool = False, constraints: bool = False
    ) -> None:
        """Compile ahead of time, so that no later call waits for the compiler.

        A language model still compiles on use, in about a second for each new length.

        Args:
            max_sentences: The longest paragraph to prepare for.
            batches: Whether to prepare for calls with thousands of paragraphs, too.
            constraints: Whether to prepare for `first`, `last` and `before`, too.

        Raises:
            ValueError: If `max_sentences` is above 128.
        """
        fork.refuse_if_forked()
        limits.check_length(max_sentences, "warm_up")
        queries.tokenise(self.model, [])  # The first call indexes the vocabulary.
        self.predictor.warm_up(max_sentences, batches, constraints)

    def _tokenise(
        self,
        texts: list[Paragraph],
        stacklevel: int = 3,
        for_check: bool = False,
        for_language_model: bool = False,
    ) -> list[Query]:
        """Tokenise paragraphs, and warn if any are cut short or are foreign to the model.

        Args:
            texts: The paragraphs.
            stacklevel: How many frames up the user's own call is.
            for_check: Whether their coherence is to be judged. A paragraph of fewer than two
                sentences then gets a warning too.
            for_language_model: Whether the language model, if there is one, will read them too.
                It may have to cut more sentences short.
        """
        fork.refuse_if_forked()
        paragraphs = [queries.tokenise(self.model, text.sentences) for text in texts]
        language_model = self.predictor.language_model
        if for_language_model and language_model:
            for row, paragraph in enumerate(paragraphs):
                truncated = max(
                    paragraph.truncated, language_model.count_truncated(paragraph.texts)
                )
                paragraphs[row] = paragraph._replace(truncated=truncated)
        inputs.warn_about(paragraphs, stacklevel, for_check)
        return paragraphs
