"""ATTNet's encoders, which also see the words that two sentences share.

A sentence's vector forgets which words it had. Yet adjacent sentences share their rare words, and
a first mention reads differently from a later one.

The functions at the top find the shared words. They take the tokens of any number of paragraphs in
one flat array. Their memory grows with the tokens times the sentences of a paragraph, and not with
the square of the tokens. The modules follow.
"""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from boid_jax.models.base import Part
from boid_jax.models.encoders.paragraph import KeyedAttentionContext
from boid_jax.models.encoders.words import WordEncoder, over_rows
from boid_jax.models.records import Encoded, PackedTokens, Pooled, Tokens
from boid_jax.nn import sentences
from boid_jax.nn.layers import distinct_pairs, masked_mean

NO_STEM = 0
"""The stem of padding and of the unknown word, which match nothing."""
_STEM_LETTERS = 5
_MARK_SIZE = 8  # of what a token asks of its word elsewhere, and of what it answers
_FIRST_MARK = 0.3  # With marks of zero, neither factor of their product would get a gradient.
_MOST_OTHERS = 2  # More sentences with a token's word count as so many.
_PAIR_SIZE = 32


class Matches(NamedTuple):
    """The tokens, in groups that have the same paragraph and the same stem.

    Attributes:
        groups: Each token's group.
        owners: Each token's sentence, as `paragraph * n + slot`.
        counted: Whether the token is real, and has a stem.
        holders: How many tokens of each group lie in each of the paragraph's n sentences. It
            has a row for each group, and then rows of zeros, up to the number of tokens.
    """

    groups: Int[Array, " w"]
    owners: Int[Array, " w"]
    counted: Bool[Array, " w"]
    holders: Float[Array, "w n"]

    @property
    def other_sentences(self) -> Int[Array, " w"]:
        """How many other sentences of its paragraph hold each token's stem."""
        sentences_by_group = (self.holders > 0).sum(1)
        return jnp.where(self.counted, sentences_by_group[self.groups] - 1, 0)


def stems_of(vocabulary: Sequence[str], unknown: int) -> Int[np.ndarray, " words"]:
    """Number the words, so that those with the same first five letters get the same number."""
    beginnings = [word[:_STEM_LETTERS] for word in vocabulary]
    _, numbers = np.unique(beginnings, return_inverse=True)
    stems = numbers + 1  # 0 is `NO_STEM`.
    stems[unknown] = NO_STEM
    return stems


def match(stems: Int[Array, " w"], owners: Int[Array, " w"], paragraphs: int, n: int) -> Matches:
    """Group the tokens that have the same stem and lie in the same paragraph.

    Args:
        stems: Each token's stem.
        owners: Each token's sentence, as `paragraph * n + slot`. Any higher number marks padding.
        paragraphs: The number of paragraphs.
        n: The number of sentence slots in each paragraph.
    """
    counted = (stems != NO_STEM) & (owners < paragraphs * n)
    # Padding joins the last paragraph's groups, where it is not counted.
    paragraph = jnp.minimum(owners // n, paragraphs - 1)
    keys = stems * paragraphs + paragraph  # one number for each (stem, paragraph)

    # Sorting brings each group's tokens together. The groups are numbered in that order.
    sorted_keys, sorted_tokens = jax.lax.sort_key_val(keys, jnp.arange(len(keys)))
    starts_group = jnp.diff(sorted_keys, prepend=sorted_keys[0]) > 0
    groups = jnp.zeros_like(sorted_tokens)
    groups = groups.at[sorted_tokens].set(jnp.cumsum(starts_group), unique_indices=True)

    slots = owners % n
    holders = jnp.zeros((len(keys), n)).at[groups, slots].add(counted.astype(float))
    return Matches(groups, owners, counted, holders)


def relate(
    matches: Matches, marks: Float[Array, "w 2*r"], paragraphs: int
) -> Float[Array, "paragraphs n n 2*r"]:
    """Return a vector for each pair of sentences, from the words that both hold.

    Each token has a learned vector, its marks. Half of them ask, and half answer. r(i, j) sums,
    over the tokens of sentence i, the token's asking marks times the mean answering marks of the
    same word's tokens in sentence j. The pair's vector is the arcsinh of r(i, j) and of r(j, i),
    and is zero on the diagonal.
    """
    groups, owners, counted, holders = matches
    group_count, n = holders.shape
    slots = owners % n
    asking, answering = jnp.split(marks, 2, axis=-1)

    shares = counted / jnp.maximum(holders[groups, slots], 1)
    mean_answers = jnp.zeros((group_count, n, answering.shape[1]))
    mean_answers = mean_answers.at[groups, slots].add(shares[:, None] * answering)

    questions = counted[:, None] * asking
    products = questions[:, None] * mean_answers[groups]  # [token, sentence j, mark]
    sums = jax.ops.segment_sum(products, owners, paragraphs * n).reshape(paragraphs, n, n, -1)
    one_way = jnp.where(jnp.eye(n, dtype=bool)[..., None], 0, jnp.arcsinh(sums))
    return jnp.concatenate([one_way, one_way.swapaxes(1, 2)], -1)


class Stems(Part):
    """Looks up each token's stem. Before training, the table is filled in from `stems_of`."""

    fixed = True

    @nn.compact
    def __call__(self, ids: Int[Array, " w"]) -> Int[Array, " w"]:
        table = self.param("stems", lambda _: jnp.arange(self.spec.vocab_size, dtype=float))
        return table[ids].astype(int)


class CohesionEncoder(WordEncoder):
    """A BiLSTM that is told which words recur, and that relates the sentences which share one."""

    gives = ("relations",)
    pools_apart = True

    @nn.compact
    def match(
        self, ids: Int[Array, " w"], owners: Int[Array, " w"], paragraphs: int, n: int
    ) -> Matches:
        """Find the tokens that have the same stem, within each paragraph."""
        return match(Stems(self.spec, name="table")(ids), owners, paragraphs, n)

    @nn.compact
    def read_marked(
        self, words: Float[Array, "w e"], tokens: Tokens, others: Int[Array, " w"]
    ) -> tuple[Pooled, Float[Array, "w 2*r"]]:
        """Return the pooled sentences of a paragraph or a packed row, and each token's marks.

        `others` counts the other sentences that hold each token's stem.
        """
        # A word's vector gains a learned vector for the number of other sentences that hold it.
        shape = (_MOST_OTHERS + 1, words.shape[-1])
        by_count = self.param("recurrence", nn.initializers.normal(0.3), shape)
        counts = jnp.minimum(others, _MOST_OTHERS)
        words += jax.nn.one_hot(counts, len(by_count), dtype=words.dtype) @ by_count

        lstm = self.adopt(sentences.Lstm(self.spec.encoder_size, bidirectional=True))
        ends, states = lstm.with_states(words, tokens.sizes)
        vectors = ends + masked_mean(states, tokens.members)

        bias_init = nn.initializers.constant(_FIRST_MARK)
        marks = nn.Dense(2 * _MARK_SIZE, bias_init=bias_init, name="marks_of_state")(states)
        marks += nn.Dense(2 * _MARK_SIZE, use_bias=False, name="marks_of_word")(words)
        return Pooled(vectors, tokens.sizes > 0), marks.astype(float)

    def read(self, words: Float[Array, "w e"], tokens: Tokens) -> Pooled:
        """Pool and relate the sentences of one paragraph."""
        matches = self.match(tokens.ids, tokens.owners, paragraphs=1, n=len(tokens.sizes))
        pooled, marks = self.read_marked(words, tokens, matches.other_sentences)
        return pooled._replace(relations=relate(matches, marks, paragraphs=1)[0])

    def read_packed(self, words: Float[Array, "w rows e"], packed: PackedTokens) -> Pooled:
        """Pool and relate the sentences of each paragraph of a batch, which lie in many rows."""
        ids, owners = packed.rows.ids.T, packed.owners.T  # laid out as the words are
        paragraphs, n = packed.places.shape
        matches = self.match(ids.ravel(), owners.ravel(), paragraphs, n)
        others = matches.other_sentences.reshape(ids.shape)
        read_rows = over_rows(type(self).read_marked, in_axes=(1, 0, 1), out_axes=(0, 1))
        pooled, marks = read_rows(self, words, packed.rows, others)
        relations = relate(matches, marks.reshape(ids.size, -1), paragraphs)
        return packed.gather(pooled)._replace(relations=relations)


class _PairLayer(nn.Module):
    """A hidden layer over two sentences' vectors and their relation."""

    @nn.compact
    def __call__(
        self, vectors: Float[Array, "n d"], relations: Float[Array, "n n r"]
    ) -> Float[Array, "n n p"]:
        projected = nn.Dense(4 * _PAIR_SIZE, name="sentences")(vectors)
        first, second, first_factor, second_factor = jnp.split(projected, 4, axis=-1)
        related = nn.Dense(_PAIR_SIZE, use_bias=False, name="relations")(relations)
        return nn.relu(first[:, None] + second + first_factor[:, None] * second_factor + related)


class CohesionContext(Part):
    """Self-attention over sentences that know their relations, and then scores for each pair."""

    gives = ("start", "before", "follows", "pairs")
    needs = ("relations", "heads")

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        relations, mask = paragraph.relations, paragraph.mask
        assert relations is not None
        pairs = distinct_pairs(mask)

        # Each sentence adds the mean message of its pairs, and then self-attention runs.
        messages = _PairLayer(name="messages")(paragraph.sentences, relations)
        heard = jax.vmap(masked_mean)(messages, pairs)
        informed = paragraph.sentences + nn.Dense(self.spec.hidden_size, name="heard")(heard)
        paragraph = paragraph._replace(sentences=informed, keys=informed)
        paragraph = KeyedAttentionContext(self.spec, name="attention")(paragraph)

        hidden = _PairLayer(name="pairs")(paragraph.keys, relations)
        scores = nn.Dense(2, name="scores")(hidden)
        follows, ahead = scores[..., 0], scores[..., 1]
        return paragraph._replace(follows=follows, before=ahead - ahead.T, pairs=pairs)
