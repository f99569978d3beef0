"""Sentence encoders over a pretrained BERT: by pairs (BERSON), or all sentences in one pass."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.models.backbones.bert import Bert
from boid_jax.models.base import Part
from boid_jax.models.records import Encoded, Tokens
from boid_jax.nn.layers import mask_bias, masked_mean, masked_softmax
from boid_jax.runtime import backend

_ACROSS_SENTENCES = -2.0  # the attention bias between words of different sentences
_PAIRS_AT_ONCE = 256  # of one paragraph, in a training step on an accelerator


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

    def markers(self, bert: Bert) -> Float[Array, "2 h"]:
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
        """Build `Encoded` with BERSON's relations: each pair's vector and its order's probability.

        The probability is centred on 0, so that a missing pair is neutral.
        """
        relations = jnp.concatenate([joint, 4 * nn.sigmoid(before)[..., None] - 2], -1)
        relations = jnp.where(pairs[..., None], relations, 0)
        return Encoded(vectors, vectors, mask, None, before, relations, pairs)


class _Attention(Part):
    """Additive attention pooling."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "... m h"], mask: Bool[Array, "... m"]
    ) -> Float[Array, "... h"]:
        size = self.spec.hidden_size // 2
        logits = jnp.tanh(nn.Dense(size, name="inner")(x)) @ self.matrix("score", size)
        return jnp.einsum("...m,...mh->...h", masked_softmax(logits, mask), x)


class _Pair(NamedTuple):
    joint: Float[Array, "... h"]
    pooled: Float[Array, "... 2 h"]


class PairEncoder(BertEncoder):
    """BERSON (Cui et al. 2020): BERT encodes each ordered pair, and attention pools it twice.

    Pairs go in rounds: in round k, sentence i meets the one k places on, cyclically. A scan over
    the rounds bounds the memory, but an accelerator trains on all of a short paragraph's at once.
    The input is shuffled, so the first `train_pairs` rounds are a random sample of the pairs.
    """

    gives = ("relations", "pairs", "before")

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        spec, count, mask = self.spec, len(tokens.sizes), tokens.sizes > 0
        rounds = max(count - 1, 1)
        if self.training and spec.train_pairs:
            rounds = min(rounds, spec.train_pairs)
        slots, offsets, length = jnp.arange(count), jnp.arange(1, rounds + 1)[:, None], mask.sum()
        seconds = (slots + offsets) % jnp.maximum(length, 1)
        real = mask & (offsets < length)
        found = _Rounds(spec, name="pairs")(tokens, perturbation, seconds)

        meets = real[..., None] & (seconds[..., None] == slots)  # [round, first, second]
        spread = meets.astype(found.joint.dtype)
        as_second = jnp.einsum("kij,kih->kjh", spread, found.pooled[:, :, 1])
        views = jnp.concatenate([found.pooled[:, :, 0], as_second]).swapaxes(0, 1)
        vectors = _Attention(spec, name="across_pairs")(views, jnp.concatenate([real, real]).T)
        vectors = nn.Dense(spec.hidden_size, name="resize")(self.drop(vectors))
        joint = jnp.einsum("kij,kih->ijh", spread, self.drop(found.joint))
        before = nn.Dense(1, name="before")(joint)[..., 0]
        # A small scale keeps the many entries of c from drowning p.
        return self.relate(vectors, mask, 0.3 * joint, before, meets.any(0))


class _Rounds(BertEncoder):
    """Encodes each sentence with its partner of each round, which `seconds` gives."""

    def setup(self) -> None:
        self.bert = self.make_bert(name=None)
        self.within_pair = _Attention(self.spec)

    def __call__(
        self, tokens: Tokens, perturbation: Array | float, seconds: Int[Array, "rounds n"]
    ) -> _Pair:
        words = jnp.concatenate(
            [self.markers(self.bert), self.bert.embed(tokens.ids) + perturbation]
        )
        separators = self.bert.shape.separators
        place = jnp.arange(2 * self.spec.max_tokens + 2 + separators)

        def encode_pair(module: _Rounds, first: Int[Array, ""], second: Int[Array, ""]) -> _Pair:
            """[CLS] first [SEP] second [SEP], gathered from `words`, where the markers lead."""
            first_end = tokens.sizes[first] + 1
            middle = first_end + separators - 1
            end = middle + tokens.sizes[second] + 1
            in_first = (place > 0) & (place < first_end)
            in_second = (place > middle) & (place < end)
            source = jnp.select(
                [place == 0, in_first, in_second],
                [0, tokens.starts[first] + place + 1, tokens.starts[second] + place - middle + 1],
                1,
            )
            bias = mask_bias(place <= end)
            x = module.bert(words[source], place, (place > first_end).astype(int), lambda _: bias)
            return _Pair(x[0], module.within_pair(x[None], jnp.stack([in_first, in_second])))

        splits: dict = {"params": False, "dropout": True}
        encode_pairs = nn.vmap(encode_pair, variable_axes={"params": None}, split_rngs=splits)
        firsts = jnp.arange(len(tokens.sizes))
        fits = (
            self.training and backend.current().all_pairs_at_once and seconds.size <= _PAIRS_AT_ONCE
        )
        if fits or len(seconds) == 1 or self.is_initializing():
            found = encode_pairs(self, jnp.tile(firsts, len(seconds)), seconds.ravel())
            return jax.tree.map(lambda x: x.reshape(*seconds.shape, *x.shape[1:]), found)

        def encode_round(
            module: _Rounds, _: None, partners: Int[Array, " n"]
        ) -> tuple[None, _Pair]:
            return None, encode_pairs(module, firsts, partners)

        rounds = nn.scan(encode_round, variable_broadcast="params", split_rngs=splits)
        return rounds(self, None, seconds)[1]


def _with_markers(
    encoder: BertEncoder, bert: Bert, tokens: Tokens, perturbation: Array | float
) -> tuple[Float[Array, "w+n h"], Tokens]:
    """The word vectors with [CLS] ahead of each sentence, and the layout of the result."""
    count = len(tokens.sizes)
    marked = Tokens(jnp.pad(tokens.ids, (0, count)), tokens.sizes + (tokens.sizes > 0))
    place, owners = jnp.arange(len(marked.ids)), marked.owners
    words = (bert.embed(tokens.ids) + perturbation)[place - owners - 1]
    is_marker = place == marked.starts[owners]
    return jnp.where(is_marker[:, None], encoder.markers(bert)[0], words), marked


def _pool(x: Float[Array, "w h"], marked: Tokens) -> Float[Array, "n 2*h"]:
    return jnp.concatenate([x[marked.starts], masked_mean(x, marked.members)], -1)


class SequenceEncoder(BertEncoder):
    """BERT4SO: the shuffled sentences as one sequence, each behind a marker.

    A marker is pooled together with its sentence's mean: alone, MiniLM's markers all look alike.
    """

    gives = ()
    costs_by_token = True

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        bert = self.make_bert()
        words, marked = _with_markers(self, bert, tokens, perturbation)
        bias = mask_bias(marked.owners < len(tokens.sizes))
        x = bert(words, jnp.arange(len(words)), marked.owners % 2, lambda _: bias)
        vectors = nn.Dense(self.spec.hidden_size, name="resize")(self.drop(_pool(x, marked)))
        return Encoded(vectors, vectors, tokens.sizes > 0)


class OnePassEncoder(BertEncoder):
    """All sentences in one pass that is blind to their order: positions restart at each sentence.

    In the first `local_layers` layers a word attends within its sentence, and then to all words.
    The cost grows with n, where BERSON's grows with n².
    """

    gives = ("relations", "pairs", "before")
    costs_by_token = True

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        spec, bert, mask = self.spec, self.make_bert(), tokens.sizes > 0
        words, marked = _with_markers(self, bert, tokens, perturbation)
        owners = marked.owners
        same = owners[:, None] == owners
        local = mask_bias(same)
        wide = jnp.where(same, 0.0, _ACROSS_SENTENCES) + mask_bias(owners < len(mask))
        positions = jnp.arange(len(words)) - marked.starts[owners]
        x = bert(
            words,
            positions,
            jnp.zeros_like(owners),
            lambda depth: jnp.where(depth < spec.local_layers, local, wide),
        )
        pooled = self.drop(_pool(x, marked))
        vectors = nn.Dense(spec.hidden_size, name="resize")(pooled)

        size = spec.hidden_size // 4
        parts = jnp.split(nn.Dense(4 * size, name="pair")(pooled), 4, axis=-1)
        joint = nn.gelu(parts[0][:, None] + parts[1] + parts[2][:, None] * parts[3])
        logits = nn.Dense(1, name="before")(joint)[..., 0]
        pairs = mask[:, None] & mask & ~jnp.eye(len(mask), dtype=bool)
        return self.relate(vectors, mask, joint, logits - logits.T, pairs)
