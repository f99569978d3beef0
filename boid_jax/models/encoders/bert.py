"""Sentence encoders over a pretrained BERT: by pairs (BERSON), or all sentences in one pass."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.models.backbones.bert import Bert, at_every_depth
from boid_jax.models.base import Part
from boid_jax.models.records import Encoded, Tokens
from boid_jax.nn.layers import distinct_pairs, mask_bias, masked_mean, masked_softmax
from boid_jax.runtime import backend

_ACROSS_SENTENCES = -2.0  # the attention bias between words of different sentences
_PAIRS_AT_ONCE = 256  # of one paragraph, in a training step on an accelerator
_JOINT_SCALE = 0.3  # keeps the many entries of a pair's vector from drowning its probability
_CENTRED_LIMIT = 2  # A pair's probability enters its relation as a number from -2 to 2.


class BertEncoder(Part):
    """What the sentence encoders over a pretrained model share."""

    needs: ClassVar[tuple[str, ...]] = ("pretrained",)
    fit_settings: ClassVar[dict[str, Any]] = {"epochs": 2, "sentence_cost": 2}

    def make_bert(self, name: str | None = "bert") -> Bert:
        """Create the backbone that the spec describes."""
        spec = self.spec
        assert spec.bert is not None
        return Bert(
            spec.bert, spec.vocab_size, spec.pretrained_dropout, spec.remat, spec.dtype, name=name
        )

    def cls_and_sep(self, bert: Bert) -> Float[Array, "2 h"]:
        """Return the word vectors of `[CLS]` and `[SEP]`."""
        return bert.embed(jnp.array([bert.shape.cls_id, bert.shape.sep_id]))

    def relate(
        self,
        vectors: Float[Array, "n d"],
        mask: Bool[Array, " n"],
        joint: Float[Array, "n n r"],
        before: Float[Array, "n n"],
        pairs: Bool[Array, "n n"],
    ) -> Encoded:
        """Return an `Encoded` of these sentence vectors, with a relation for each pair.

        As in BERSON, a relation is the pair's vector, followed by the probability that i comes
        before j. The probability is centred on 0, so that the zeros of a missing pair are neutral.

        Args:
            vectors: A vector for each sentence.
            mask: Whether each slot holds a real sentence.
            joint: A vector for each ordered pair.
            before: The logit that sentence i comes before sentence j.
            pairs: The pairs for which `joint` and `before` were computed.
        """
        probability = nn.sigmoid(before)[..., None]
        centred = 2 * _CENTRED_LIMIT * probability - _CENTRED_LIMIT  # between -limit and +limit
        relations = jnp.concatenate([joint, centred], -1)
        relations = jnp.where(pairs[..., None], relations, 0)
        return Encoded(vectors, vectors, mask, before=before, relations=relations, pairs=pairs)


class _AttentionPool(Part):
    """Pools the m vectors that a mask selects into one, by additive attention."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "... m h"], mask: Bool[Array, "... m"]
    ) -> Float[Array, "... h"]:
        size = self.spec.hidden_size // 2
        logits = jnp.tanh(nn.Dense(size, name="inner")(x)) @ self.matrix("score", size)
        return jnp.einsum("...m,...mh->...h", masked_softmax(logits, mask), x)


class _PairVectors(NamedTuple):
    """What BERT makes of a pair: the state of `[CLS]`, and each sentence's pooled words."""

    joint: Float[Array, "... h"]
    pooled: Float[Array, "... 2 h"]


class PairEncoder(BertEncoder):
    """BERSON (Cui et al. 2020): BERT encodes each ordered pair, and attention pools it twice.

    Pairs go in rounds. A scan over the rounds bounds the memory, but an accelerator trains on all
    of a short paragraph's at once. The input is shuffled, so the first `train_pairs` rounds are a
    random sample of the pairs.
    """

    gives = ("relations", "pairs", "before")

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        """Run BERT on pairs of sentences, and pool each sentence's vectors from all its pairs.

        The pairs go in rounds. In round k, each sentence is the first of a pair whose second is
        the sentence k places on, cyclically.
        """
        spec = self.spec
        mask = tokens.sizes > 0
        length = mask.sum()
        slots = jnp.arange(len(mask))
        rounds = max(len(mask) - 1, 1)
        if self.training and spec.train_pairs:
            rounds = min(rounds, spec.train_pairs)
        offsets = jnp.arange(1, rounds + 1)[:, None]
        seconds = (slots + offsets) % jnp.maximum(length, 1)  # [round, first]
        is_real = mask & (offsets < length)  # [round, first]
        encoded = _Rounds(spec, name="pairs")(tokens, perturbation, seconds)

        # `encoded` is indexed [round, first]. A product with `one_hot` indexes it by the second.
        # In the einsums, k is the round, i the first sentence, j the second and h the feature.
        is_pair = is_real[..., None] & (seconds[..., None] == slots)  # [round, first, second]
        one_hot = is_pair.astype(encoded.joint.dtype)

        # A sentence gets two vectors in each round: as a pair's first, and as another's second.
        as_first = encoded.pooled[:, :, 0]  # Axis 2 holds the pair's two sentences.
        second_by_first = encoded.pooled[:, :, 1]
        as_second = jnp.einsum("kij,kih->kjh", one_hot, second_by_first)
        by_sentence = jnp.concatenate([as_first, as_second]).swapaxes(0, 1)  # [n, 2 * rounds, h]
        # In a real round every real sentence is a second once, so one mask serves both halves.
        is_real_vector = jnp.concatenate([is_real, is_real]).T
        vectors = _AttentionPool(spec, name="across_pairs")(by_sentence, is_real_vector)
        vectors = nn.Dense(spec.hidden_size, name="resize")(self.drop(vectors))

        joint = jnp.einsum("kij,kih->ijh", one_hot, self.drop(encoded.joint))
        before = nn.Dense(1, name="before")(joint)[..., 0]
        return self.relate(vectors, mask, _JOINT_SCALE * joint, before, is_pair.any(0))


class _Rounds(BertEncoder):
    """Encodes each sentence with its partner of each round, which `seconds` gives."""

    def setup(self) -> None:
        self.bert = self.make_bert(name=None)
        self.within_pair = _AttentionPool(self.spec)

    def __call__(
        self, tokens: Tokens, perturbation: Array | float, seconds: Int[Array, "rounds n"]
    ) -> _PairVectors:
        """Run BERT on each pair of sentences `(i, seconds[round, i])`.

        The arrays of the result have the leading axes `[rounds, n]`.
        """
        # Row 0 of the table is [CLS], row 1 is [SEP], and the paragraph's token t is row t + 2.
        table = jnp.concatenate(
            [self.cls_and_sep(self.bert), self.bert.embed(tokens.ids) + perturbation]
        )
        separators = self.bert.shape.separators
        positions = jnp.arange(2 * self.spec.max_tokens + 2 + separators)

        def encode_pair(
            module: _Rounds, first: Int[Array, ""], second: Int[Array, ""]
        ) -> _PairVectors:
            """Run BERT on `[CLS] first [SEP] second [SEP]`, gathered from the table's rows."""
            first_sep = tokens.sizes[first] + 1
            middle_sep = first_sep + separators - 1  # the last of those between the sentences
            final_sep = middle_sep + tokens.sizes[second] + 1
            in_first = (positions > 0) & (positions < first_sep)
            in_second = (positions > middle_sep) & (positions < final_sep)

            # A sentence's words come right after a special token: the [CLS] at position 0, or the
            # [SEP] at `middle_sep`. The word k places after that token is the paragraph's token
            # `start + k - 1`, which is row `start + k + 1` of the table.
            first_rows = tokens.starts[first] + positions + 1
            second_rows = tokens.starts[second] + positions - middle_sep + 1
            cls_row, sep_row = 0, 1
            rows = jnp.select(
                [positions == 0, in_first, in_second], [cls_row, first_rows, second_rows], sep_row
            )

            segments = (positions > first_sep).astype(int)
            bias = mask_bias(positions <= final_sep)
            states = module.bert(table[rows], positions, segments, at_every_depth(bias))
            pooled = module.within_pair(states[None], jnp.stack([in_first, in_second]))
            return _PairVectors(joint=states[0], pooled=pooled)

        splits: dict = {"params": False, "dropout": True}
        encode_pairs = nn.vmap(encode_pair, variable_axes={"params": None}, split_rngs=splits)
        firsts = jnp.arange(len(tokens.sizes))
        fit_at_once = (
            self.training and backend.current().all_pairs_at_once and seconds.size <= _PAIRS_AT_ONCE
        )
        rounds = len(seconds)
        # A scan would save no memory on a single round, and `init` only creates the weights.
        if fit_at_once or rounds == 1 or self.is_initializing():
            encoded = encode_pairs(self, jnp.tile(firsts, rounds), seconds.ravel())
            return jax.tree.map(lambda x: x.reshape(*seconds.shape, *x.shape[1:]), encoded)

        # Otherwise, a scan encodes one round at a time, which bounds the memory.
        def encode_round(
            module: _Rounds, _carry: None, seconds_of_round: Int[Array, " n"]
        ) -> tuple[None, _PairVectors]:
            return None, encode_pairs(module, firsts, seconds_of_round)

        encode_rounds = nn.scan(encode_round, variable_broadcast="params", split_rngs=splits)
        _, encoded = encode_rounds(self, None, seconds)
        return encoded


def _with_cls_tokens(
    encoder: BertEncoder, bert: Bert, tokens: Tokens, perturbation: Array | float
) -> tuple[Float[Array, "w+n h"], Tokens]:
    """Look up a paragraph's word vectors, and insert that of `[CLS]` ahead of each sentence.

    Returns:
        The vectors, and their layout: a `Tokens` in which each real sentence is one token longer.
        It says where each sentence now lies, but its ids mean nothing.
    """
    longer_ids = jnp.pad(tokens.ids, (0, len(tokens.sizes)))
    cls_counts = tokens.sizes > 0  # 1 for a real sentence, and 0 for padding
    layout = Tokens(longer_ids, sizes=tokens.sizes + cls_counts)
    sentence_of_token = layout.owners
    indices = jnp.arange(len(layout.ids))
    # A word has moved right by one [CLS] for each earlier sentence, and one for its own.
    original_indices = indices - sentence_of_token - 1
    words = (bert.embed(tokens.ids) + perturbation)[original_indices]
    is_cls = indices == layout.starts[sentence_of_token]
    cls = encoder.cls_and_sep(bert)[0]
    return jnp.where(is_cls[:, None], cls, words), layout


def _cls_and_mean(states: Float[Array, "w h"], layout: Tokens) -> Float[Array, "n 2*h"]:
    """Return each sentence's first state, that of its `[CLS]`, joined to its mean state."""
    return jnp.concatenate([states[layout.starts], masked_mean(states, layout.members)], -1)


class SequenceEncoder(BertEncoder):
    """BERT4SO: the shuffled sentences as one sequence, each behind a `[CLS]`.

    A `[CLS]` is joined to its sentence's mean, because MiniLM's `[CLS]` states all look alike.
    """

    gives = ()
    costs_by_token = True

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        """Run BERT once over all the sentences, each behind a `[CLS]`, and pool each one."""
        bert = self.make_bert()
        words, layout = _with_cls_tokens(self, bert, tokens, perturbation)
        # `owners` is the index of each token's sentence, which for padding is past the last one.
        is_real_token = layout.owners < len(tokens.sizes)
        bias = mask_bias(is_real_token)
        segments = layout.owners % 2  # They alternate from sentence to sentence.
        states = bert(words, jnp.arange(len(words)), segments, at_every_depth(bias))
        pooled = self.drop(_cls_and_mean(states, layout))
        vectors = nn.Dense(self.spec.hidden_size, name="resize")(pooled)
        return Encoded(vectors, vectors, tokens.sizes > 0)


class OnePassEncoder(BertEncoder):
    """All sentences in one pass that is blind to their order.

    The cost grows with n, where BERSON's grows with n².
    """

    gives = ("relations", "pairs", "before")
    costs_by_token = True

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        """Run BERT once over all the sentences, and make a vector for each one and each pair.

        In the first `spec.local_layers` layers, a word attends only within its sentence, and later
        to all words. Positions restart at each sentence, so the order of the input has no effect.
        """
        spec = self.spec
        mask = tokens.sizes > 0
        bert = self.make_bert()
        words, layout = _with_cls_tokens(self, bert, tokens, perturbation)
        sentence_of_token = layout.owners
        same_sentence = sentence_of_token[:, None] == sentence_of_token
        is_real_token = sentence_of_token < len(mask)  # Padding's index is past the last sentence.
        local_bias = mask_bias(same_sentence)
        global_bias = jnp.where(same_sentence, 0.0, _ACROSS_SENTENCES) + mask_bias(is_real_token)

        def bias_at(depth: int | Int[Array, ""]) -> Float[Array, "w w"]:
            return jnp.where(depth < spec.local_layers, local_bias, global_bias)

        positions = jnp.arange(len(words)) - layout.starts[sentence_of_token]
        segments = jnp.zeros_like(sentence_of_token)
        states = bert(words, positions, segments, bias_at)
        pooled = self.drop(_cls_and_mean(states, layout))
        vectors = nn.Dense(spec.hidden_size, name="resize")(pooled)

        # A pair's vector comes from a sum and a product of its two sentences' projections.
        pair_size = spec.hidden_size // 4
        projected = nn.Dense(4 * pair_size, name="pair")(pooled)
        first, second, first_factor, second_factor = jnp.split(projected, 4, axis=-1)
        joint = nn.gelu(first[:, None] + second + first_factor[:, None] * second_factor)
        logits = nn.Dense(1, name="before")(joint)[..., 0]
        before = logits - logits.T  # The probabilities of a pair's two orders then sum to 1.
        return self.relate(vectors, mask, joint, before, distinct_pairs(mask))
