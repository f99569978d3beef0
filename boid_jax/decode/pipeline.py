"""A saved model, made ready for inference."""

from typing import NamedTuple

from boid_jax.config import values
from boid_jax.decode import precision
from boid_jax.decode.feature_cache import FeatureCache
from boid_jax.decode.language_model import LanguageModel
from boid_jax.decode.predictor import Predictor, Query
from boid_jax.errors import UserError
from boid_jax.store.saved import SavedModel
from boid_jax.text.preprocessing import Sentence
from boid_jax.text.readability import Readability


class TokenisedParagraph(NamedTuple):
    """A caller's paragraph, and what the model sees of it.

    Attributes:
        sentences: The caller's own strings.
        kept: The indices of those that are not blank. The model sees only these.
        tokens: The tokens of each kept sentence.
        truncated: How many of them were cut short.
        unreadable: Whether the script or the language is foreign to the model.
    """

    sentences: list[str]
    kept: list[int]
    tokens: list[Sentence]
    truncated: int
    unreadable: bool

    @property
    def query(self) -> Query:
        """The sentences that the model sees."""
        return Query(self.tokens, [self.sentences[index] for index in self.kept])


class Pipeline:
    """What an `Orderer` works with. The commands, analyses and scripts use it directly.

    Attributes:
        model: The model as it was saved, in float32.
        dtype: The precision that the caller asked for, if any.
        predictor: The model on the device, in the precision that it runs in.
        language_model: What gives `reranking` its second opinion, if anything.
    """

    language_model: LanguageModel | None = None

    def __init__(self, model: SavedModel, dtype: str | None = None) -> None:
        """Convert the model to `dtype`, or else to the fastest precision that it allows."""
        self.model, self.dtype = model, dtype
        if dtype is not None:
            values.check("dtype", dtype)
        if dtype == "int8" and not model.spec.bert:
            raise UserError("dtype is 'int8', which only a model with a pretrained encoder can use")
        dtype = dtype or precision.fastest(model.spec, model.min_dtype)
        self.predictor = Predictor(model.spec, model.params, model.decode, dtype=dtype)
        self._readability = Readability(model.tokenizer)

    @property
    def reranking(self) -> Predictor:
        """The predictor that orders and inserts. Judging a text uses no language model."""
        return self.predictor.replace(language_model=self.language_model)

    def use_cache(self, cache: FeatureCache) -> None:
        """From now on, keep any pair features in `cache`."""
        featuriser = self.predictor.featuriser.with_cache(cache)
        self.predictor = self.predictor.replace(featuriser=featuriser)

    def tokenise(self, sentences: list[str], reranked: bool = False) -> TokenisedParagraph:
        """Tokenise a paragraph's sentences, and note what the model cannot see of them.

        If `reranked`, what a language model cannot see counts too.
        """
        kept = [index for index, sentence in enumerate(sentences) if sentence.strip()]
        texts, preprocessor = [sentences[index] for index in kept], self.model.preprocessor
        whole = preprocessor.tokenise(texts)
        tokens = list(map(preprocessor.truncate, whole, texts))
        truncated = self.predictor.featuriser.count_truncated(list(map(len, whole)))
        if reranked and self.language_model:
            truncated = max(truncated, self.language_model.count_truncated(texts))
        unreadable = self._readability.is_poor(texts, whole)
        return TokenisedParagraph(sentences, kept, tokens, truncated, unreadable)
