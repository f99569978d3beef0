"""The default model's encoder: a small network over the pair features of a frozen cross-encoder.

The cross-encoder is nearly all of the cost and does not train, so its features are computed
outside the model and arrive in `TokensWithPairs`. Given plain `Tokens`, the network uses the words
alone.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.models.backbones import cross_encoder
from boid_jax.models.base import Part
from boid_jax.models.encoders.bert import BertEncoder
from boid_jax.models.records import Encoded, Tokens, TokensWithPairs
from boid_jax.nn.layers import distinct_pairs, dropout, masked_mean, masked_softmax

_POOLS = 2  # ways in which attention pools a sentence's words
_OVERLAP_SIZE = 16  # learned features of a token that two sentences share
_EDGE_TOKENS = 6  # how far from either end of its sentence a token is told its position
_RELATION_SIZE = 32

# These bring inputs near 0, or near 1 in size. The trained weights depend on them.
_TYPICAL_LOG_TOKENS = 3  # of a sentence
_TYPICAL_SENTENCES = 6  # of a paragraph
_MOST_SENTENCES = 20  # A longer paragraph is told this length, since training has none longer.
_OVERLAP_GAIN = 4
_OVERLAP_SMOOTHING = 25.0  # is added to the product of two sentences' lengths
_PRODUCT_DIVISOR = 4  # of the product of two sentences' gates
_INTRUDER_OFFSET = 2  # is taken from an intruder's log odds, since most sentences belong

# In training, each paragraph draws its chance of keeping a pair's features, uniformly from 0.3 to
# 4.3. Most draws are above 1, and those paragraphs keep all their pairs.
_LEAST_KEEP_CHANCE = 0.3
_KEEP_CHANCE_RANGE = 4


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
        if self.is_initializing():  # Running a row of two tokens creates the layers' weights.
            zeros_by_field = jnp.zeros((len(cross_encoder.PackedRow._fields), 2), int)
            self.pair_features(cross_encoder.PackedRow(*zeros_by_field))
        return self.bert.embed(ids)

    def pair_features(
        self, row: cross_encoder.PackedRow, perturbation: Array | float = 0.0
    ) -> Float[Array, "slots features"]:
        """Run the cross-encoder on one row of packed pairs."""
        return cross_encoder.pair_features(self.bert, row, perturbation)

    def normalise(self, features: Float[Array, "p features"]) -> Float[Array, "p features"]:
        """Give each feature mean 0 and variance 1."""
        return (features - self.mean) / self.std

    def with_dummy_pair(self, tokens: Tokens | TokensWithPairs) -> TokensWithPairs:
        """Return the tokens with features for one padding pair, (0, 0).

        `init` has no pairs, and needs one to create the weights of the layers that read them.
        """
        padding_pair = jnp.zeros((1, 2), int)
        return TokensWithPairs(tokens.ids, tokens.sizes, padding_pair, features=self.mean[None])


class LexicalEncoder(Part):
    """Encodes each sentence, and the words that each two share, from word vectors alone."""

    @nn.compact
    def __call__(
        self, tokens: Tokens, words: Float[Array, "w e"]
    ) -> tuple[Float[Array, "n d"], Float[Array, "n n overlap"]]:
        """Return a vector for each sentence, and the overlap features of each pair."""
        size = self.spec.hidden_size
        in_sentence = tokens.members  # [sentence, token]
        windows = _word_windows(tokens, nn.LayerNorm(name="norm")(words))
        x = nn.relu(nn.Dense(size, name="windows")(windows))
        # A token's first outputs are its attention logits, one for each pool. The rest are the
        # features that it adds to a pair of sentences that both contain it.
        outputs = nn.Dense(_POOLS + _OVERLAP_SIZE, name="traits")(x)

        # A sentence is its mean, its first token, its attention pools and its length.
        pools = [masked_softmax(outputs[:, i], in_sentence) @ x for i in range(_POOLS)]
        length = jnp.log1p(tokens.sizes)[:, None] - _TYPICAL_LOG_TOKENS
        mean = masked_mean(x, in_sentence)
        pooled = jnp.concatenate([mean, x[tokens.starts], *pools, length], -1)
        sentences = nn.Dense(size, name="sentences")(pooled)
        return sentences, _overlap(tokens, outputs[:, _POOLS:], self.spec.vocab_size)


def _word_windows(tokens: Tokens, words: Float[Array, "w e"]) -> Float[Array, "w window"]:
    """Return the input of a convolution of width 3 that stays within each sentence.

    A token's row holds its left neighbour's vector, its own and its right neighbour's. Then come
    its distances from the two ends of its sentence, each one-hot.
    """
    sentence_of_token = tokens.owners
    from_start = jnp.arange(len(words)) - tokens.starts[sentence_of_token]
    to_end = tokens.sizes[sentence_of_token] - 1 - from_start
    left = jnp.where(from_start[:, None] > 0, jnp.roll(words, 1, 0), 0)
    right = jnp.where(to_end[:, None] > 0, jnp.roll(words, -1, 0), 0)
    distances = jnp.minimum(jnp.stack([from_start, to_end]), _EDGE_TOKENS - 1)
    near_start, near_end = nn.one_hot(distances, _EDGE_TOKENS)
    return jnp.concatenate([left, words, right, near_start, near_end], -1)


def _overlap(
    tokens: Tokens, features: Float[Array, "w f"], vocab_size: int
) -> Float[Array, "n n f+2"]:
    """Return a vector for each pair of sentences, which describes the words that they share.

    Entry (i, j) is a sum over the tokens of i that also occur in j. Each adds its `features`, a 1
    and its IDF within the paragraph, all weighted by that IDF. The sums of long sentences are
    scaled down.
    """
    sizes = tokens.sizes
    # A padding token's sentence is out of range, so JAX drops its update.
    word_occurs = jnp.zeros((vocab_size, len(sizes)), bool)  # [word of the vocabulary, sentence]
    word_occurs = word_occurs.at[tokens.ids, tokens.owners].set(True)
    token_occurs = word_occurs[tokens.ids]  # [token, sentence]
    sentence_count = (sizes > 0).sum()
    idf = jnp.log((sentence_count + 1) / jnp.maximum(token_occurs.sum(1), 1))[:, None]

    weighted = jnp.concatenate([features, jnp.ones((len(features), 1)), idf], -1) * idf
    terms = token_occurs[:, :, None] * weighted[:, None]  # [token, sentence j, feature]
    in_sentence = tokens.members.astype(features.dtype)  # [sentence i, token]
    sums = jnp.tensordot(in_sentence, terms, 1)
    scale = _OVERLAP_GAIN * jax.lax.rsqrt(sizes[:, None] * sizes + _OVERLAP_SMOOTHING)
    return sums * scale[..., None]


class MessagePassing(Part):
    """One round in which pairs are updated from their sentences, and sentences from their pairs."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "n d"], pairs: Float[Array, "n n r"], is_pair: Bool[Array, "n n"]
    ) -> tuple[Float[Array, "n d"], Float[Array, "n n r"]]:
        """Return the new sentence vectors and pair vectors. `is_pair` marks the real pairs."""
        count, size = x.shape
        pair_size = pairs.shape[-1]
        heads = self.spec.heads

        # A pair's message comes from its own vector and from its two sentences.
        projected = nn.Dense(4 * pair_size, name="sentences")(nn.LayerNorm()(x))
        first, first_factor, second, second_factor = jnp.split(projected, 4, axis=-1)
        from_pair = nn.Dense(pair_size, name="pair")(nn.LayerNorm()(pairs))
        product = first_factor[:, None] * second_factor / _PRODUCT_DIVISOR
        messages = nn.relu(from_pair + first[:, None] + second + product)  # [first i, second j, r]
        outputs = nn.Dense(heads + pair_size, name="update")(messages)
        logits, pair_update = jnp.split(outputs, [heads], -1)  # [i, j, head] and [i, j, r]

        # Each sentence attends to the messages of its pairs, and then passes through an MLP.
        weights = masked_softmax(logits.transpose(0, 2, 1), is_pair[:, None])  # [i, head, j]
        gathered_by_head = weights @ messages  # [i, head, r]
        gathered = gathered_by_head.reshape(count, -1)
        x += self.drop(nn.Dense(size, name="gathered")(gathered))
        hidden = nn.relu(nn.Dense(2 * size, name="inner")(nn.LayerNorm()(x)))
        x += self.drop(nn.Dense(size, name="outer")(hidden))
        return x, pairs + pair_update


class FrozenPairEncoder(BertEncoder):
    """Passes messages between a paragraph's sentences and its pairs, for `spec.layers` rounds.

    A pair's vector has `spec.encoder_size` entries. It starts from the words that the two sentences
    share, and from the cross-encoder's features if there are any.
    """

    gives = ("relations", "pairs", "before", "intruders")
    needs = ("pretrained", "no_stop")
    costs_by_token = True
    fit_settings = {"batch_size": 16, "sentence_cost": 30, "average": 0.99, "freeze": ""}

    @nn.compact
    def __call__(
        self, tokens: Tokens | TokensWithPairs, perturbation: Float[Array, "w e"] | float = 0.0
    ) -> Encoded:
        """Encode a paragraph's sentences and their pairs, and score each sentence as an intruder.

        The pairs start from the words that they share, and from the cross-encoder's features if
        `tokens` has any. Messages then pass between the sentences and the pairs.
        """
        spec = self.spec
        mask = tokens.sizes > 0
        is_pair = distinct_pairs(mask)
        backbone = Backbone(spec, name="backbone")
        words = backbone.embed(tokens.ids) + perturbation
        x, overlap = LexicalEncoder(spec, name="lexicon")(Tokens(tokens.ids, tokens.sizes), words)

        # Each pair is also told how many sentences the paragraph has.
        log_length = jnp.log(jnp.clip(mask.sum(), 1, _MOST_SENTENCES) / _TYPICAL_SENTENCES)
        log_length = jnp.broadcast_to(log_length, (*is_pair.shape, 1))
        pair_inputs = jnp.concatenate([overlap, overlap.swapaxes(0, 1), log_length], -1)
        pairs = nn.Dense(spec.encoder_size, name="shared")(pair_inputs)
        if self.is_initializing():
            tokens = backbone.with_dummy_pair(tokens)
        if isinstance(tokens, TokensWithPairs):
            pairs += self._pair_table(tokens, backbone.normalise(tokens.features))

        x = self.drop(x)
        for depth in range(spec.layers):
            x, pairs = MessagePassing(spec, name=f"Round_{depth}")(x, pairs, is_pair)
        x = nn.LayerNorm()(x)
        pairs = nn.LayerNorm()(pairs)

        outputs = nn.Dense(_RELATION_SIZE, name="relations")(pairs)
        order_logits, pair_vectors = outputs[..., 0], outputs[..., 1:]
        before = order_logits - order_logits.T
        encoded = self.relate(x, mask, pair_vectors, before, is_pair)
        intruders = nn.Dense(1, name="intruders")(x)[:, 0] - _INTRUDER_OFFSET
        return encoded._replace(intruders=intruders)

    def _pair_table(
        self, tokens: TokensWithPairs, features: Float[Array, "p features"]
    ) -> Float[Array, "n n r"]:
        """Project each pair's features to the vectors of both (i, j) and (j, i).

        A pair that has no features gets zeros.
        """
        spec = self.spec
        firsts, seconds = tokens.pairs.T
        is_present = firsts != seconds  # The pair (0, 0) is padding.
        if self.training:
            # A long paragraph has features for only a few of its pairs, so training hides some too.
            draws = jax.random.uniform(self.make_rng("dropout"), (1 + len(is_present),))
            paragraph_draw, pair_draws = draws[0], draws[1:]
            keep_chance = _LEAST_KEEP_CHANCE + _KEEP_CHANCE_RANGE * paragraph_draw
            is_present &= pair_draws < keep_chance
        # All of a paragraph's pairs share one dropout mask, which takes far fewer random numbers.
        features *= dropout(self, jnp.ones(features.shape[1]), spec.reading_dropout)

        size = 2 * spec.encoder_size
        small = nn.initializers.normal(0.002)
        hidden = nn.Dense(size, kernel_init=small, name="readings")(features)
        hidden = jnp.concatenate([hidden, self.drop(nn.relu(hidden))], -1)
        # This layer starts at zero, so as not to disturb a model first trained with no features.
        both_ways = nn.Dense(size, kernel_init=nn.initializers.zeros, name="both_ways")(hidden)
        forward, backward = jnp.split(both_ways * is_present[:, None], 2, axis=-1)

        count = len(tokens.sizes)
        table = jnp.zeros((count, count, spec.encoder_size))
        return table.at[firsts, seconds].add(forward).at[seconds, firsts].add(backward)
