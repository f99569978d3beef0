"""The default model's encoder: a small network over the pair features of a frozen cross-encoder.

The cross-encoder is nearly all of the cost and does not train, so its features are computed
outside the model and arrive in `TokensWithPairs`. Given plain `Tokens`, it uses the words alone.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.models.backbones import cross_encoder
from boid_jax.models.base import Part
from boid_jax.models.encoders.bert import BertEncoder
from boid_jax.models.records import Encoded, Tokens, TokensWithPairs
from boid_jax.nn.layers import dropout, masked_mean, masked_softmax

_OVERLAP_SIZE = 16  # learned features of a token that two sentences share
_EDGE_TOKENS = 6  # how far from either end of its sentence a token is told its position
_RELATION_SIZE = 32


class Backbone(BertEncoder):
    """The pretrained weights, and the statistics that normalise their pair features."""

    fixed = True

    def setup(self) -> None:
        """Create the BERT, and the mean and standard deviation of each feature."""
        assert self.spec.bert is not None
        size = cross_encoder.VIEWS * self.spec.bert.hidden_size
        self.bert = self.make_bert(name=None)
        self.mean = self.param("centre", nn.initializers.zeros, (size,))
        self.std = self.param("spread", nn.initializers.ones, (size,))

    def embed(self, ids: Int[Array, " w"]) -> Float[Array, "w e"]:
        """Return the backbone's word vectors."""
        if self.is_initializing():  # This creates the layers' weights.
            self.pair_features(cross_encoder.PackedRow(*jnp.zeros((4, 2), int)))
        return self.bert.embed(ids)

    def pair_features(
        self, row: cross_encoder.PackedRow, perturbation: Array | float = 0.0
    ) -> Float[Array, "slots features"]:
        """Run the cross-encoder on one row of packed pairs."""
        return cross_encoder.pair_features(self.bert, row, perturbation)

    def normalise(self, features: Float[Array, "p features"]) -> Float[Array, "p features"]:
        """Give each feature mean 0 and variance 1."""
        return (features - self.mean) / self.std


class LexicalEncoder(Part):
    """Encodes each sentence, and the words that each two share, from word vectors alone."""

    @nn.compact
    def __call__(
        self, tokens: Tokens, words: Float[Array, "w e"]
    ) -> tuple[Float[Array, "n d"], Float[Array, "n n overlap"]]:
        """Return a vector for each sentence, and the overlap features of each pair."""
        spec, count, members, owners = self.spec, len(tokens.sizes), tokens.members, tokens.owners

        # A convolution of width 3 that stays within each sentence.
        from_start = jnp.arange(len(words)) - tokens.starts[owners]
        to_end = tokens.sizes[owners] - 1 - from_start
        words = nn.LayerNorm(name="norm")(words)
        left = jnp.where(from_start[:, None] > 0, jnp.roll(words, 1, 0), 0)
        right = jnp.where(to_end[:, None] > 0, jnp.roll(words, -1, 0), 0)
        edges = nn.one_hot(
            jnp.minimum(jnp.stack([from_start, to_end]), _EDGE_TOKENS - 1), _EDGE_TOKENS
        )
        x = jnp.concatenate([left, words, right, *edges], -1)
        x = nn.relu(nn.Dense(spec.hidden_size, name="windows")(x))

        # A sentence is its mean, its first token, two attention pools and its length.
        traits = nn.Dense(2 + _OVERLAP_SIZE, name="traits")(x)
        pools = [masked_softmax(traits[:, i], members) @ x for i in (0, 1)]
        length = jnp.log1p(tokens.sizes)[:, None] - 3
        pooled = jnp.concatenate([masked_mean(x, members), x[tokens.starts], *pools, length], -1)
        sentences = nn.Dense(spec.hidden_size, name="sentences")(pooled)

        # A pair sums over the tokens of one sentence that are in the other, weighted by IDF.
        occurs = jnp.zeros((spec.vocab_size, count), bool).at[tokens.ids, owners].set(True)
        occurs = occurs[tokens.ids]  # [token, sentence]
        idf = jnp.log(((tokens.sizes > 0).sum() + 1) / jnp.maximum(occurs.sum(1), 1))
        traits = jnp.concatenate([traits[:, 2:], jnp.ones((len(x), 1)), idf[:, None]], -1)
        by_token = occurs[:, :, None] * (traits * idf[:, None])[:, None]
        overlap = jnp.tensordot(members.astype(x.dtype), by_token, 1)
        scale = 4 * jax.lax.rsqrt(tokens.sizes[:, None] * tokens.sizes + 25.0)
        return sentences, overlap * scale[..., None]


class MessagePassing(Part):
    """One round in which pairs are updated from their sentences, and sentences from their pairs."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "n d"], pairs: Float[Array, "n n r"], others: Bool[Array, "n n"]
    ) -> tuple[Float[Array, "n d"], Float[Array, "n n r"]]:
        """Return the new sentence and pair vectors. `others` masks the real pairs."""
        (count, size), heads, width = x.shape, self.spec.heads, pairs.shape[-1]
        projected = nn.Dense(4 * width, name="sentences")(nn.LayerNorm()(x))
        left, left_gate, right, right_gate = jnp.split(projected, 4, axis=-1)
        inner = nn.Dense(width, name="pair")(nn.LayerNorm()(pairs))
        inner = nn.relu(inner + left[:, None] + right + left_gate[:, None] * right_gate / 4)
        logits, update = jnp.split(nn.Dense(heads + width, name="update")(inner), [heads], -1)
        weights = masked_softmax(logits.transpose(0, 2, 1), others[:, None])
        x += self.drop(nn.Dense(size, name="gathered")((weights @ inner).reshape(count, -1)))
        hidden = nn.relu(nn.Dense(2 * size, name="inner")(nn.LayerNorm()(x)))
        return x + self.drop(nn.Dense(size, name="outer")(hidden)), pairs + update


class FrozenPairEncoder(BertEncoder):
    """Its pair vectors have `spec.encoder_size` entries, and pass through `spec.layers` rounds."""

    gives = ("relations", "pairs", "before", "intruders")
    needs = ("pretrained", "no_stop")
    costs_by_token = True
    fit_settings = {"batch_size": 16, "sentence_cost": 30, "average": 0.99, "freeze": ""}

    @nn.compact
    def __call__(
        self, tokens: Tokens | TokensWithPairs, perturbation: Float[Array, "w e"] | float = 0.0
    ) -> Encoded:
        """Encode one paragraph."""
        spec, mask, backbone = self.spec, tokens.sizes > 0, Backbone(self.spec, name="backbone")
        others = mask[:, None] & mask & ~jnp.eye(len(mask), dtype=bool)
        words = backbone.embed(tokens.ids) + perturbation
        x, overlap = LexicalEncoder(spec, name="lexicon")(Tokens(tokens.ids, tokens.sizes), words)
        length = jnp.broadcast_to(jnp.log(jnp.clip(mask.sum(), 1, 20) / 6), (*others.shape, 1))
        overlap = jnp.concatenate([overlap, overlap.swapaxes(0, 1), length], -1)
        pairs = nn.Dense(spec.encoder_size, name="shared")(overlap)
        if self.is_initializing():
            tokens = TokensWithPairs(*tokens[:2], jnp.zeros((1, 2), int), backbone.mean[None])
        if isinstance(tokens, TokensWithPairs):
            pairs += self._pair_table(tokens, backbone.normalise(tokens.features))

        x = self.drop(x)
        for depth in range(spec.layers):
            x, pairs = MessagePassing(spec, name=f"Round_{depth}")(x, pairs, others)
        x, pairs = nn.LayerNorm()(x), nn.LayerNorm()(pairs)
        joint = nn.Dense(_RELATION_SIZE, name="relations")(pairs)
        before = joint[..., 0] - joint[..., 0].T
        encoded = self.relate(x, mask, joint[..., 1:], before, others)
        return encoded._replace(intruders=nn.Dense(1, name="intruders")(x)[:, 0] - 2)

    def _pair_table(
        self, tokens: TokensWithPairs, features: Float[Array, "p features"]
    ) -> Float[Array, "n n r"]:
        """Project each pair's features to the vectors of both (i, j) and (j, i)."""
        spec, count, (firsts, seconds) = self.spec, len(tokens.sizes), tokens.pairs.T
        present = firsts != seconds
        if self.training:  # Drop some pairs, since a long paragraph lacks most of its own.
            draws = jax.random.uniform(self.make_rng("dropout"), (len(present) + 1,))
            present &= draws[1:] < 0.3 + 4 * draws[0]
        # All of a paragraph's pairs share one dropout mask, which takes far fewer random numbers.
        features *= dropout(self, jnp.ones(features.shape[1]), spec.reading_dropout)
        size, small, zeros = (
            2 * spec.encoder_size,
            nn.initializers.normal(0.002),
            nn.initializers.zeros,
        )
        hidden = nn.Dense(size, kernel_init=small, name="readings")(features)
        hidden = jnp.concatenate([hidden, self.drop(nn.relu(hidden))], -1)
        # The zero start keeps what an earlier stage learned without pair features.
        both = nn.Dense(size, kernel_init=zeros, name="both_ways")(hidden) * present[:, None]
        forward, backward = jnp.split(both, 2, axis=-1)
        table = jnp.zeros((count, count, spec.encoder_size))
        return table.at[firsts, seconds].add(forward).at[seconds, firsts].add(backward)
