"""The default model's encoder: a small network over what a frozen BERT read of some pairs.

The reading is nearly all of the cost and never changes, so it is made ahead, outside the model, and
arrives in `ReadTokens`. Plain `Tokens` are a paragraph of which no pair was read.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.models.backbones import reader
from boid_jax.models.encoders.bert import BertEncoder
from boid_jax.models.layers import Dense, Part, dropout, masked_mean, masked_softmax
from boid_jax.models.records import Encoded, ReadTokens, Tokens

_SHARED, _EDGES, _RELATIONS = 16, 6, 32


class Backbone(BertEncoder):
    """The pretrained weights, and the mean and spread of each entry of a reading."""

    fixed = True

    def setup(self) -> None:
        assert self.spec.bert is not None
        self.bert, size = self.make_bert(name=None), reader.VIEWS * self.spec.bert.hidden_size
        self.centre = self.param("centre", nn.initializers.zeros, (size,))
        self.spread = self.param("spread", nn.initializers.ones, (size,))

    def embed(self, ids: Int[Array, " w"]) -> Float[Array, "w e"]:
        if self.is_initializing():
            self.read(reader.Row(*jnp.zeros((4, 2), int)))
        return self.bert.embed(ids)

    def read(self, row: reader.Row, nudge: Array | float = 0.0) -> Float[Array, "slots features"]:
        return reader.read_row(self.bert, row, nudge)

    def standardise(self, readings: Float[Array, "p features"]) -> Float[Array, "p features"]:
        return (readings - self.centre) / self.spread


class Lexicon(Part):
    """What words alone say: of each sentence, and of the words that two sentences share."""

    @nn.compact
    def __call__(
        self, tokens: Tokens, words: Float[Array, "w e"]
    ) -> tuple[Float[Array, "n d"], Float[Array, "n n shared"]]:
        spec, count, members, owners = self.spec, len(tokens.sizes), tokens.members, tokens.owners
        ahead = jnp.arange(len(words)) - tokens.starts[owners]
        behind = tokens.sizes[owners] - 1 - ahead
        words = nn.LayerNorm(name="norm")(words)
        left, right = (
            jnp.where(room[:, None] > 0, jnp.roll(words, shift, 0), 0)
            for room, shift in ((ahead, 1), (behind, -1))
        )
        edges = [nn.one_hot(jnp.minimum(x, _EDGES - 1), _EDGES) for x in (ahead, behind)]
        x = jnp.concatenate([left, words, right, *edges], -1)
        x = nn.relu(Dense(spec.hidden_size, name="windows")(x))
        traits = Dense(_SHARED + 2, name="traits")(x)
        pools = [masked_softmax(traits[:, i], members) @ x for i in (0, 1)]
        size = jnp.log1p(tokens.sizes)[:, None] - 3
        pooled = jnp.concatenate([masked_mean(x, members), x[tokens.starts], *pools, size], -1)
        sentences = Dense(spec.hidden_size, name="sentences")(pooled)

        holders = jnp.zeros((spec.vocab_size, count), bool).at[tokens.ids, owners].set(True)
        holds = holders[tokens.ids]  # [token, sentence]
        rarity = jnp.log(((tokens.sizes > 0).sum() + 1) / jnp.maximum(holds.sum(1), 1))
        traits = jnp.concatenate([traits[:, 2:], jnp.ones((len(x), 1)), rarity[:, None]], -1)
        by_token = holds[:, :, None] * (traits * rarity[:, None])[:, None]
        shared = jnp.tensordot(members.astype(x.dtype), by_token, 1)
        scale = 4 * jax.lax.rsqrt(tokens.sizes[:, None] * tokens.sizes + 25.0)
        return sentences, shared * scale[..., None]


class Round(Part):
    """Each sentence attends to its pairs, and then each pair looks at its two sentences."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "n d"], pairs: Float[Array, "n n r"], others: Bool[Array, "n n"]
    ) -> tuple[Float[Array, "n d"], Float[Array, "n n r"]]:
        count, size, heads, width = *x.shape, self.spec.heads, pairs.shape[-1]
        own = nn.LayerNorm()(x)
        first, second = jnp.split(Dense(4 * width, name="sentences")(own), 2, axis=-1)
        (left, left_gate), (right, right_gate) = jnp.split(first, 2, -1), jnp.split(second, 2, -1)
        inner = Dense(width, name="pair")(nn.LayerNorm()(pairs))
        inner = nn.relu(inner + left[:, None] + right + left_gate[:, None] * right_gate / 4)
        logits, update = jnp.split(Dense(heads + width, name="update")(inner), [heads], -1)
        pairs += update
        weights = masked_softmax(logits.transpose(0, 2, 1), others[:, None])
        x += self.drop(Dense(size, name="gathered")((weights @ inner).reshape(count, -1)))
        wide = nn.relu(Dense(2 * size, name="inner")(nn.LayerNorm()(x)))
        return x + self.drop(Dense(size, name="outer")(wide)), pairs


class FrozenPairEncoder(BertEncoder):
    """`encoder_size` is the width of a pair's vector, and `layers` the number of rounds."""

    gives = ("relations", "pairs", "before", "intruders")
    needs = ("pretrained", "no_stop")
    costs_by_token = True
    reads_ahead = True

    @nn.compact
    def __call__(
        self, tokens: Tokens | ReadTokens, nudge: Float[Array, "w e"] | float = 0.0
    ) -> Encoded:
        spec, mask, backbone = self.spec, tokens.sizes > 0, Backbone(self.spec, name="backbone")
        others = mask[:, None] & mask & ~jnp.eye(len(mask), dtype=bool)
        words = backbone.embed(tokens.ids) + nudge
        x, shared = Lexicon(spec, name="lexicon")(Tokens(tokens.ids, tokens.sizes), words)
        length = jnp.broadcast_to(jnp.log(jnp.clip(mask.sum(), 1, 20) / 6), (*others.shape, 1))
        shared = jnp.concatenate([shared, shared.swapaxes(0, 1), length], -1)
        pairs = Dense(spec.encoder_size, name="shared")(shared)
        if self.is_initializing():
            tokens = ReadTokens(*tokens[:2], jnp.zeros((1, 2), int), backbone.centre[None])
        if isinstance(tokens, ReadTokens):
            pairs += self._spread_out(tokens, backbone.standardise(tokens.readings))

        x = self.drop(x)
        for _ in range(spec.layers):
            x, pairs = Round(spec)(x, pairs, others)
        x, pairs = nn.LayerNorm()(x), nn.LayerNorm()(pairs)
        joint = Dense(_RELATIONS, name="relations")(pairs)
        before = joint[..., 0] - joint[..., 0].T
        found = self.relate(x, mask, joint[..., 1:], before, others)
        return found._replace(intruders=Dense(1, name="intruders")(x)[:, 0] - 2)

    def _spread_out(
        self, tokens: ReadTokens, readings: Float[Array, "p features"]
    ) -> Float[Array, "n n r"]:
        """One reading gives the vectors of both (i, j) and (j, i)."""
        spec, count, (firsts, seconds) = self.spec, len(tokens.sizes), tokens.pairs.T
        read = firsts != seconds
        if self.training:  # A long paragraph has few of its pairs read, so some others lose theirs.
            draws = jax.random.uniform(self.make_rng("dropout"), (len(read) + 1,))
            read &= draws[1:] < 0.3 + 4 * draws[0]
        # All of a paragraph's pairs lose the same entries, which takes far fewer random numbers.
        readings *= dropout(self, jnp.ones(readings.shape[1]), spec.reading_dropout)
        small = nn.initializers.normal(0.002)
        hidden = Dense(2 * spec.encoder_size, kernel_init=small, name="readings")(readings)
        hidden = jnp.concatenate([hidden, self.drop(nn.relu(hidden))], -1)
        # Starting from zero, the readings leave alone what was learned without them.
        both = Dense(2 * spec.encoder_size, kernel_init=nn.initializers.zeros, name="both_ways")(
            hidden
        )
        both *= read[:, None]
        forward, backward = jnp.split(both, 2, axis=-1)
        table = jnp.zeros((count, count, spec.encoder_size))
        return table.at[firsts, seconds].add(forward).at[seconds, firsts].add(backward)
