"""Word saliency: how much a small change to a word would change each choice of the decoder.

This is eq. 26 of Gong et al. In the shapes, w counts a paragraph's tokens, p its sentence pairs,
and e is the size of a word vector.
"""

import dataclasses
import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from boid_jax.config.spec import BertShape, ModelSpec
from boid_jax.decode import buckets
from boid_jax.decode.features import Featuriser
from boid_jax.decode.queries import tokenise
from boid_jax.decode.ranking import Order, to_slots
from boid_jax.models import model, pairs
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.backbones.cross_encoder import SLOTS, PackedRow
from boid_jax.models.records import Tokens, TokensWithPairs
from boid_jax.orderer import Orderer
from boid_jax.runtime import jit_cache
from boid_jax.search.forcing import Forced
from boid_jax.text.preprocessing import Preprocessor, Sentence

# A word with the spaces around it. In Chinese and Japanese, each character is a word.
_WORD = re.compile(r"\s*(?:[\u3000-\u9fff]|[^\s\u3000-\u9fff]+)\s*")


class Saliency(NamedTuple):
    """How much each word matters to each step of the model's first direction.

    Attributes:
        words: Each sentence cut into words, which keep their spaces.
        weights: For each sentence, each word's saliency at each step. A truncated word has 0.
        steps: Each direction's log probabilities and gates along the order.
    """

    words: list[list[str]]
    weights: list[Float[np.ndarray, "steps words"]]
    steps: Forced


def word_saliency(orderer: Orderer, sentences: list[str], order: Order) -> Saliency:
    """Return each word's saliency at each step of `order`, as the norm of its tokens' saliency."""
    saved = orderer.model
    tokens = list(tokenise(saved, sentences).tokens)
    featuriser = orderer.predictor.featuriser
    norms, steps = token_saliency(saved.spec, saved.params, featuriser, tokens, order)
    sentence_ends = np.cumsum([len(sentence_tokens) for sentence_tokens in tokens])
    # `norms` is [steps, tokens], and both axes are padded. The last part of the split holds the
    # tokens' padding, so the `zip` below leaves that part out.
    norms_by_sentence = np.split(norms[: len(order)], sentence_ends, axis=1)

    all_words = []
    weights = []
    for sentence, token_norms in zip(sentences, norms_by_sentence, strict=False):
        words = _WORD.findall(sentence)
        word_of_token = _word_of_each_token(saved.preprocessor, sentence, words)
        is_in_word = word_of_token[:, None] == np.arange(len(words))  # [tokens, words]
        all_words.append(words)
        weights.append(np.sqrt(token_norms**2 @ is_in_word))
    return Saliency(all_words, weights, steps)


def _word_of_each_token(
    preprocessor: Preprocessor, sentence: str, words: list[str]
) -> Int[np.ndarray, " tokens"]:
    """Return an index into `words` for each token of the sentence that the model reads.

    Each word is tokenised alone, to count its tokens. The whole sentence may come to another
    count, so the indices are then stretched evenly over the sentence's tokens.
    """
    spaced_words = [f" {word.strip()}" for word in words]
    sentence_tokens, *word_tokens = preprocessor.tokenise([sentence, *spaced_words])
    token_counts = [len(tokens) for tokens in word_tokens]
    word_indices = np.repeat(np.arange(len(words)), token_counts)
    stretched = np.linspace(0, len(word_indices) - 1, len(sentence_tokens)).round().astype(int)
    return preprocessor.truncate(word_indices[stretched], sentence)


def token_saliency(
    spec: ModelSpec,
    params: model.Params,
    featuriser: Featuriser,
    sentences: list[Sentence],
    order: Order,
) -> tuple[Float[np.ndarray, "n w"], Forced]:
    """Differentiate the probability of each step of `order` by each token's word vector.

    Returns:
        The norms of the gradients, and each direction's log probabilities and gates.
    """
    token_count = sum(len(sentence) for sentence in sentences)
    size, width = buckets.encoder_shape(spec, len(sentences), token_count)
    batch_of_one = featuriser([sentences], size, width)
    inputs = jax.tree.map(lambda array: array[0], batch_of_one)
    slots = np.array(to_slots(order, size, spec.stop), np.int32)
    outputs = jit_cache.run(_input_gradients, spec, params, inputs, slots)
    (by_word, by_pair), steps = jax.device_get(outputs)
    if by_pair is None:  # `by_word` then holds the norms already, in a last axis of size 1.
        return by_word[..., 0], steps
    by_word = _add_gradients_through_pairs(spec, params, sentences, by_word, by_pair)
    return np.linalg.norm(by_word, axis=-1), steps


def _input_gradients(
    spec: ModelSpec, params: model.Params, inputs: Tokens | TokensWithPairs, order: Int[Array, " n"]
) -> tuple[tuple[Float[Array, "n w e"], Float[Array, "n p features"] | None], Forced]:
    """Differentiate the probability of each step of `order` by the model's inputs.

    Returns:
        The gradients by the word vectors and by the pair features, and the steps themselves.
        A model without pair features gives None for those. Its word gradients are then
        complete, so only their norms are kept, and e is 1.
    """

    def step_probabilities(perturbation: Array, features: Array | None) -> tuple[Array, Forced]:
        """Return the first direction's probabilities, with `perturbation` added to the words."""
        model_inputs = inputs
        if features is not None:
            model_inputs = inputs._replace(features=features)  # type: ignore[call-arg]
        paragraph = model.encode(spec, params, model_inputs, perturbation=perturbation)
        steps = model.orders(spec, params, paragraph).teacher_force(order)
        return jnp.exp(steps.log_probs[0]), steps

    features = inputs.features.astype(float) if isinstance(inputs, TokensWithPairs) else None
    no_perturbation = jnp.zeros((len(inputs.ids), spec.word_size))
    _, pull_back, steps = jax.vjp(step_probabilities, no_perturbation, features, has_aux=True)

    def gradients_of_step(one_hot_step: Float[Array, " n"]) -> tuple[Array, Array | None]:
        by_word, by_pair = pull_back(one_hot_step)
        if by_pair is None:
            by_word = jnp.linalg.norm(by_word, axis=-1, keepdims=True)
        return by_word, by_pair

    # Pulling back row i of the identity matrix gives the gradients of step i's probability.
    return jax.lax.map(gradients_of_step, jnp.eye(len(order))), steps


def _add_gradients_through_pairs(
    spec: ModelSpec,
    params: model.Params,
    sentences: list[Sentence],
    by_word: Float[np.ndarray, "n w e"],
    by_pair: Float[np.ndarray, "n p features"],
) -> Float[np.ndarray, "n w e"]:
    """Return `by_word` plus the gradients that reach each token through the pairs that hold it.

    A cross-encoder computes the pair features, from rows that each hold up to `SLOTS` pairs.
    The gradients `by_pair` are carried back through the cross-encoder, a row at a time.
    """
    assert spec.bert is not None
    chosen_pairs = pairs.choose(sentences)
    rows, slot_of_pair = cross_encoder.pack(pairs.gather(sentences, chosen_pairs), spec.bert)
    token_indices = _packed_token_indices(sentences, chosen_pairs, spec.bert)
    row_count = len(token_indices)

    step_count = len(sentences) - 1  # The last step leaves no choice.
    # The pairs' gradients are moved to the slots in which the pairs were packed, row after row.
    by_slot = np.zeros((step_count, row_count * SLOTS, by_pair.shape[-1]), np.float32)
    by_slot[:, slot_of_pair] = by_pair[:step_count, : len(chosen_pairs)]

    backbone = jax.device_put(model.backbone_weights(params))
    every_step = np.arange(step_count)[:, None]
    total = by_word.copy()
    for index, by_row_slot in enumerate(np.split(by_slot, row_count, axis=1)):
        row = PackedRow(*(field[index] for field in rows))
        by_token = np.asarray(jit_cache.run(_pull_back_row, spec, backbone, row, by_row_slot))
        # A special token has the index -1, and padding has the slot -1.
        is_word = (token_indices[index] >= 0) & (row.slots >= 0)
        # A token may be in several pairs of a row, and `add.at` adds all of its gradients.
        targets = (every_step, token_indices[index][is_word])
        np.add.at(total, targets, by_token[:, is_word])
    return total


def _packed_token_indices(
    sentences: list[Sentence], chosen_pairs: Int[np.ndarray, "p 2"], shape: BertShape
) -> Int[np.ndarray, "rows width"]:
    """Return where in the paragraph each token of the cross-encoder's rows comes from.

    The pairs are packed as usual, but with each token's index in place of its id. A special token,
    such as `[CLS]`, gets -1.
    """
    sentence_ends = np.cumsum([len(sentence) for sentence in sentences])
    indices_by_sentence = np.split(np.arange(sentence_ends[-1]), sentence_ends[:-1])
    index_pairs = pairs.gather(indices_by_sentence, chosen_pairs)
    rows, _ = cross_encoder.pack(index_pairs, dataclasses.replace(shape, cls_id=-1, sep_id=-1))
    return rows.tokens


def _pull_back_row(
    spec: ModelSpec,
    params: model.Params,
    row: PackedRow,
    gradients: Float[Array, "n slots features"],
) -> Float[Array, "n width e"]:
    """Turn each step's gradients by a row's pair features into gradients by its word vectors."""
    features_of = functools.partial(model.pair_features, spec, params, row)
    no_perturbation = jnp.zeros((len(row.tokens), spec.word_size))
    _, pull_back = jax.vjp(features_of, no_perturbation)
    return jax.lax.map(lambda gradient: pull_back(gradient)[0], gradients)
