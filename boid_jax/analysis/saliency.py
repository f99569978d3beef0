"""Word saliency by gradient: eq. 26 of Gong et al."""

import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from boid_jax.analysis.pair_saliency import through_cross_encoder
from boid_jax.config.spec import ModelSpec
from boid_jax.decode import buckets
from boid_jax.decode.features import Featuriser
from boid_jax.decode.queries import tokenise
from boid_jax.decode.ranking import Order, to_slots
from boid_jax.models import model
from boid_jax.models.records import Tokens, TokensWithPairs
from boid_jax.orderer import Orderer
from boid_jax.runtime import jit_cache
from boid_jax.search.forcing import Forced
from boid_jax.text.preprocessing import Preprocessor, Sentence

_WORD = re.compile(r"\s*(?:[\u3000-\u9fff]|[^\s\u3000-\u9fff]+)\s*")


class Saliency(NamedTuple):
    """How much each word matters to each step of the model's first direction.

    Attributes:
        words: Each sentence in pieces that join to give it back.
        weights: For each sentence, each word's saliency at each step; 0 if it was truncated.
        steps: Each direction's log probabilities and gates along the order.
    """

    words: list[list[str]]
    weights: list[Float[np.ndarray, "steps words"]]
    steps: Forced


def word_saliency(orderer: Orderer, sentences: list[str], order: Order) -> Saliency:
    """Return the saliency of the very tokens that were ordered, summed up by word."""
    saved = orderer.model
    tokens = list(tokenise(saved, sentences).tokens)
    featuriser = orderer.predictor.featuriser
    norms, steps = token_saliency(saved.spec, saved.params, featuriser, tokens, order)
    by_sentence = np.split(norms[: len(order)], np.cumsum(list(map(len, tokens))), axis=1)
    words, weights = [], []
    for sentence, own in zip(sentences, by_sentence, strict=False):
        words.append(_WORD.findall(sentence))
        owners = _word_of_each_token(saved.preprocessor, sentence, words[-1])
        weights.append(np.sqrt(own**2 @ (owners[:, None] == np.arange(len(words[-1])))))
    return Saliency(words, weights, steps)


def _word_of_each_token(
    preprocessor: Preprocessor, sentence: str, words: list[str]
) -> Int[np.ndarray, " tokens"]:
    """Align by counting each word's tokens, and stretch that if the whole has another count."""
    whole, *pieces = preprocessor.tokenise([sentence, *(f" {word.strip()}" for word in words)])
    owners = np.repeat(np.arange(len(words)), list(map(len, pieces)))
    aligned = owners[np.linspace(0, len(owners) - 1, len(whole)).round().astype(int)]
    return preprocessor.truncate(aligned, sentence)


def token_saliency(
    spec: ModelSpec,
    params: model.Params,
    featuriser: Featuriser,
    sentences: list[Sentence],
    order: Order,
) -> tuple[Float[np.ndarray, "n w"], Forced]:
    """Return the norm of the gradient of each step's probability by each token's vector."""
    size, width = buckets.encoder_shape(spec, len(sentences), sum(map(len, sentences)))
    inputs = jax.tree.map(lambda x: x[0], featuriser([sentences], size, width))
    slots = np.array(to_slots(order, size, spec.stop), np.int32)
    gradients = jit_cache.run(_input_gradients, spec, params, inputs, slots)
    (by_word, by_pair), steps = jax.device_get(gradients)
    if by_pair is None:
        return by_word[..., 0], steps
    by_word = through_cross_encoder(spec, params, sentences, by_word, by_pair)
    return np.linalg.norm(by_word, axis=-1), steps


def _input_gradients(
    spec: ModelSpec, params: model.Params, inputs: Tokens | TokensWithPairs, order: Int[Array, " n"]
) -> tuple[tuple[Float[Array, "n w e"], Float[Array, "n p features"] | None], Forced]:
    """Each step's gradients by the word vectors, and by the pair features if there are any.

    With no features the word gradients are complete, so only their norms are kept: e is 1.
    """

    def probabilities(perturbation: Array, features: Array | None) -> tuple[Array, Forced]:
        own = inputs if features is None else inputs._replace(features=features)  # type: ignore[call-arg]
        paragraph = model.encode(spec, params, own, perturbation=perturbation)
        steps = model.orders(spec, params, paragraph).teacher_force(order)
        return jnp.exp(steps.log_probs[0]), steps

    def of_step(step: Float[Array, " n"]) -> tuple[Array, Array | None]:
        by_word, by_pair = pull_back(step)
        if by_pair is None:
            by_word = jnp.linalg.norm(by_word, axis=-1, keepdims=True)
        return by_word, by_pair

    features = inputs.features.astype(float) if isinstance(inputs, TokensWithPairs) else None
    zeros = jnp.zeros((len(inputs.ids), spec.word_size))
    _, pull_back, steps = jax.vjp(probabilities, zeros, features, has_aux=True)
    return jax.lax.map(of_step, jnp.eye(len(order))), steps
