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
    """Return how much each word matters to each step of decoding the sentences in `order`.

    A word may have several tokens, and its saliency is the Euclidean norm of theirs.
    """
    saved = orderer.model
    tokens = list(tokenise(saved, sentences).tokens)
    featuriser = orderer.predictor.featuriser
    norms, steps = token_saliency(saved.spec, saved.params, featuriser, tokens, order)
    sentence_ends = np.cumsum([len(sentence_tokens) for sentence_tokens in tokens])
    unpadded_norms = norms[: len(order), : sentence_ends[-1]]  # [steps, tokens]
    norms_by_sentence = np.split(unpadded_norms, sentence_ends[:-1], axis=1)

    all_words = []
    weights = []
    for sentence, token_norms in zip(sentences, norms_by_sentence, strict=True):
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
    spaced_words = [f" {word.strip()}" for word in words]  # as they stand within a sentence
    sentence_tokens, *word_tokens = preprocessor.tokenise([sentence, *spaced_words])
    token_counts = [len(tokens) for tokens in word_tokens]
    word_indices = np.repeat(np.arange(len(words)), token_counts)
    evenly_spaced = np.linspace(0, len(word_indices) - 1, num=len(sentence_tokens))
    word_of_token = word_indices[evenly_spaced.round().astype(int)]
    # The model reads only part of a long sentence, so the indices are cut as its tokens are.
    return preprocessor.truncate(word_of_token, sentence)


def token_saliency(
    spec: ModelSpec,
    params: model.Params,
    featuriser: Featuriser,
    sentences: list[Sentence],
    order: Order,
) -> tuple[Float[np.ndarray, "n w"], Forced]:
    """Differentiate the probability of each step of `order` by each token's embedding.

    Returns:
        The norms of the gradients, as [steps, tokens] with both axes padded, and the decoder's
        log probabilities and gates along the order.
    """
    token_count = sum(len(sentence) for sentence in sentences)
    padded_sentences, padded_tokens = buckets.encoder_shape(spec, len(sentences), token_count)
    batch_of_one = featuriser([sentences], padded_sentences, padded_tokens)
    inputs = jax.tree.map(lambda array: array[0], batch_of_one)
    padded_order = np.array(to_slots(order, padded_sentences, spec.stop), np.int32)
    if not isinstance(inputs, TokensWithPairs):
        return jax.device_get(jit_cache.run(_gradient_norms, spec, params, inputs, padded_order))

    # This model also reads features of each pair of sentences, which the featuriser computed from
    # the tokens. A token's gradient is its direct one plus what reaches it through those features.
    outputs = jit_cache.run(_token_and_pair_gradients, spec, params, inputs, padded_order)
    (direct_gradients, pair_gradients), steps = jax.device_get(outputs)
    gradients = _add_gradients_through_pairs(
        spec, params, sentences, direct_gradients, pair_gradients
    )
    return np.linalg.norm(gradients, axis=-1), steps


def _step_probabilities(
    spec: ModelSpec,
    params: model.Params,
    inputs: Tokens | TokensWithPairs,
    order: Int[Array, " n"],
    perturbation: Float[Array, "w e"],
) -> tuple[Float[Array, " n"], Forced]:
    """Teacher-force the model along `order`, with `perturbation` added to the tokens' embeddings.

    Returns:
        Each step's probability in the first direction of decoding, and the steps themselves.
    """
    paragraph = model.encode(spec, params, inputs, perturbation=perturbation)
    steps = model.orders(spec, params, paragraph).teacher_force(order)
    return jnp.exp(steps.log_probs[0]), steps


def _gradient_norms(
    spec: ModelSpec, params: model.Params, inputs: Tokens, order: Int[Array, " n"]
) -> tuple[Float[Array, "n w"], Forced]:
    """Differentiate the probability of each step of `order` by each token's embedding.

    Returns:
        The norms of the gradients, as [steps, tokens], and the teacher-forced steps themselves.
    """
    probabilities = functools.partial(_step_probabilities, spec, params, inputs, order)
    no_perturbation = jnp.zeros((len(inputs.ids), spec.word_size))
    _, pull_back, steps = jax.vjp(probabilities, no_perturbation, has_aux=True)

    def norms_of_step(one_hot_step: Float[Array, " n"]) -> Float[Array, " w"]:
        (gradients,) = pull_back(one_hot_step)
        return jnp.linalg.norm(gradients, axis=-1)

    return jax.lax.map(norms_of_step, jnp.eye(len(order))), steps


def _token_and_pair_gradients(
    spec: ModelSpec, params: model.Params, inputs: TokensWithPairs, order: Int[Array, " n"]
) -> tuple[tuple[Float[Array, "n w e"], Float[Array, "n p features"]], Forced]:
    """Differentiate the probability of each step of `order` by the model's two inputs.

    Returns:
        Each step's gradients by the tokens' embeddings and by the sentence pairs' features, and
        the teacher-forced steps themselves.
    """

    def probabilities(perturbation: Array, pair_features: Array) -> tuple[Array, Forced]:
        with_features = inputs._replace(features=pair_features)
        return _step_probabilities(spec, params, with_features, order, perturbation)

    no_perturbation = jnp.zeros((len(inputs.ids), spec.word_size))
    pair_features = inputs.features.astype(float)
    _, pull_back, steps = jax.vjp(probabilities, no_perturbation, pair_features, has_aux=True)
    # Pulling back row i of the identity matrix gives the gradients of step i's probability.
    return jax.lax.map(pull_back, jnp.eye(len(order))), steps


def _add_gradients_through_pairs(
    spec: ModelSpec,
    params: model.Params,
    sentences: list[Sentence],
    token_gradients: Float[np.ndarray, "steps tokens embedding"],
    pair_gradients: Float[np.ndarray, "steps pairs features"],
) -> Float[np.ndarray, "steps tokens embedding"]:
    """Return `token_gradients` plus the gradients that reach each token through sentence pairs.

    A cross-encoder computes each pair's features. Its input is rows of tokens, each of which holds
    up to `SLOTS` pairs. `pair_gradients` are backpropagated through it, a row at a time, for every
    step of decoding.
    """
    assert spec.bert is not None
    chosen_pairs = pairs.choose(sentences)
    rows, slot_of_pair = cross_encoder.pack(pairs.gather(sentences, chosen_pairs), spec.bert)
    token_indices_by_row = _packed_token_indices(sentences, chosen_pairs, spec.bert)

    step_count = len(sentences) - 1  # The last step leaves no choice.
    unpadded_gradients = pair_gradients[:step_count, : len(chosen_pairs)]
    slot_gradients_by_row = _split_into_rows(unpadded_gradients, slot_of_pair, len(rows.tokens))

    backbone = jax.device_put(model.backbone_weights(params))
    every_step = np.arange(step_count)[:, None]
    total = token_gradients.copy()
    for row_number, slot_gradients in enumerate(slot_gradients_by_row):
        row = PackedRow(*(field[row_number] for field in rows))
        row_gradients = jit_cache.run(_pull_back_row, spec, backbone, row, slot_gradients)

        token_indices = token_indices_by_row[row_number]  # within the paragraph
        is_special = token_indices < 0  # such as [CLS]
        is_padding = row.slots < 0
        is_text = ~is_special & ~is_padding
        text_gradients = np.asarray(row_gradients)[:, is_text]  # [steps, tokens, embedding]
        # This is `+=`, except that a token in several of the row's pairs gets all its gradients.
        np.add.at(total, (every_step, token_indices[is_text]), text_gradients)
    return total


def _split_into_rows(
    pair_gradients: Float[np.ndarray, "steps pairs features"],
    slot_of_pair: list[int],
    row_count: int,
) -> list[Float[np.ndarray, "steps slots features"]]:
    """Return the gradients of the pairs in each row of the cross-encoder's input.

    A row has `SLOTS` slots for pairs, and an empty slot gets zeros. `slot_of_pair` numbers the
    slots of all the rows consecutively.
    """
    step_count, _, feature_count = pair_gradients.shape
    slot_gradients = np.zeros((step_count, row_count * SLOTS, feature_count), np.float32)
    slot_gradients[:, slot_of_pair] = pair_gradients
    return np.split(slot_gradients, row_count, axis=1)


def _packed_token_indices(
    sentences: list[Sentence], chosen_pairs: Int[np.ndarray, "p 2"], shape: BertShape
) -> Int[np.ndarray, "rows width"]:
    """Return the index within the paragraph of each token in the cross-encoder's input rows.

    The sentence pairs are packed into rows as they are for the cross-encoder, but with each token's
    index in place of its id. A special token, such as `[CLS]`, gets -1.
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
    """Backpropagate through the cross-encoder, on one row of packed sentence pairs.

    `gradients` has each decoding step's gradients by the features of the row's pairs. The result
    has each step's gradients by the embeddings of the row's tokens.
    """
    features_of = functools.partial(model.pair_features, spec, params, row)
    no_perturbation = jnp.zeros((len(row.tokens), spec.word_size))
    _, pull_back = jax.vjp(features_of, no_perturbation)
    return jax.lax.map(lambda gradient: pull_back(gradient)[0], gradients)
