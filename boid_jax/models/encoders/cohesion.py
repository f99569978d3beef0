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
_QUERY_SIZE = 8  # of a token's query, and of its key
_INITIAL_BIAS = 0.3  # If queries and keys started at zero, their product would give no gradient.
_MAX_OTHER_SENTENCES = 2  # A stem that more sentences share counts as shared by this many.
_PAIR_SIZE = 32


class StemGroups(NamedTuple):
    """The tokens, in groups that have the same paragraph and the same stem.

    Attributes:
        group_of_token: Each token's group.
        sentence_of_token: Each token's sentence, as `paragraph * n + slot`.
        has_stem: Whether each token is real, and has a stem.
        counts: How many tokens of each group lie in each of the paragraph's n sentences. It
            has a row for each group, and then rows of zeros, up to the number of tokens.
    """

    group_of_token: Int[Array, " w"]
    sentence_of_token: Int[Array, " w"]
    has_stem: Bool[Array, " w"]
    counts: Float[Array, "w n"]

    @property
    def other_sentences(self) -> Int[Array, " w"]:
        """For each token, how many other sentences of its paragraph contain its stem."""
        sentences_by_group = (self.counts > 0).sum(1)
        return jnp.where(self.has_stem, sentences_by_group[self.group_of_token] - 1, 0)


def stems_of(vocabulary: Sequence[str], unknown: int) -> Int[np.ndarray, " words"]:
    """Return a stem id for each word. Words with the same first five letters get the same id.

    The word at the index `unknown` gets `NO_STEM`, which matches nothing.
    """
    beginnings = [word[:_STEM_LETTERS] for word in vocabulary]
    _, numbers = np.unique(beginnings, return_inverse=True)
    stems = numbers + 1  # 0 is `NO_STEM`.
    stems[unknown] = NO_STEM
    return stems


def group_by_stem(
    stems: Int[Array, " w"], sentence_of_token: Int[Array, " w"], paragraphs: int, n: int
) -> StemGroups:
    """Group the tokens that have the same stem and lie in the same paragraph.

    The result also counts each group's tokens in each sentence of its paragraph.

    Args:
        stems: Each token's stem.
        sentence_of_token: Each token's sentence, as `paragraph * n + slot`. Padding has any higher
            number.
        paragraphs: The number of paragraphs.
        n: The number of sentence slots in each paragraph.
    """
    has_stem = (stems != NO_STEM) & (sentence_of_token < paragraphs * n)
    # Padding joins the last paragraph's groups, where it is not counted.
    paragraph = jnp.minimum(sentence_of_token // n, paragraphs - 1)
    keys = stems * paragraphs + paragraph  # one number for each (stem, paragraph)

    # Sorting brings each group's tokens together. The groups are numbered in that order.
    sorted_keys, sorted_tokens = jax.lax.sort_key_val(keys, jnp.arange(len(keys)))
    starts_group = jnp.diff(sorted_keys, prepend=sorted_keys[0]) > 0
    group_of_token = jnp.zeros_like(sorted_tokens)
    sorted_groups = jnp.cumsum(starts_group)
    # This undoes the sort: each group number goes back to its token's own index.
    group_of_token = group_of_token.at[sorted_tokens].set(sorted_groups, unique_indices=True)

    slot_of_token = sentence_of_token % n
    most_groups = len(keys)  # Shapes must be static, and each token may be a group of its own.
    counts = jnp.zeros((most_groups, n))  # [group, sentence slot]
    counts = counts.at[group_of_token, slot_of_token].add(has_stem.astype(float))
    return StemGroups(group_of_token, sentence_of_token, has_stem, counts)


def relate(
    groups: StemGroups, queries_and_keys: Float[Array, "w 2*r"], paragraphs: int
) -> Float[Array, "paragraphs n n 2*r"]:
    """Return a vector for each pair of sentences, from the stems that both contain.

    Each token has a learned query and a learned key. r(i, j) is a sum over the tokens of sentence
    i: the token's query, times the mean key of the tokens in sentence j that have its stem. The
    pair's vector is the arcsinh of r(i, j) and of r(j, i), and is zero on the diagonal.
    """
    group_of_token, sentence_of_token, has_stem, counts = groups
    group_count, n = counts.shape  # `counts[g, j]` is how many tokens of group g sentence j has.
    slot_of_token = sentence_of_token % n  # the index of its sentence within the paragraph
    queries, keys = jnp.split(queries_and_keys, 2, axis=-1)

    # Average the keys of each stem in each sentence. A token with no stem has a weight of 0.
    stem_count_in_sentence = counts[group_of_token, slot_of_token]
    weights_in_mean = has_stem / jnp.maximum(stem_count_in_sentence, 1)
    mean_keys = jnp.zeros((group_count, n, keys.shape[1]))  # [group, sentence j, r]
    mean_keys = mean_keys.at[group_of_token, slot_of_token].add(weights_in_mean[:, None] * keys)

    queries = has_stem[:, None] * queries
    products = queries[:, None] * mean_keys[group_of_token]  # [token, sentence j, r]
    sums = jax.ops.segment_sum(products, sentence_of_token, paragraphs * n)
    sums = sums.reshape(paragraphs, n, n, -1)  # [paragraph, sentence i, sentence j, r]
    one_way = jnp.where(jnp.eye(n, dtype=bool)[..., None], 0, jnp.arcsinh(sums))
    return jnp.concatenate([one_way, one_way.swapaxes(1, 2)], -1)


class Stems(Part):
    """Looks up each token's stem. Before training, the table is filled in from `stems_of`."""

    fixed = True

    @nn.compact
    def __call__(self, ids: Int[Array, " w"]) -> Int[Array, " w"]:
        """Return each token's stem id. The table is stored as floats, like all other weights."""
        table = self.param("stems", lambda _: jnp.arange(self.spec.vocab_size, dtype=float))
        return table[ids].astype(int)


class CohesionEncoder(WordEncoder):
    """A BiLSTM that is told which words recur, and that relates the sentences which share one."""

    gives = ("relations",)
    pools_apart = True

    @nn.compact
    def group_tokens(
        self, ids: Int[Array, " w"], sentence_of_token: Int[Array, " w"], paragraphs: int, n: int
    ) -> StemGroups:
        """Look up the tokens' stems, and group the tokens by stem within each paragraph.

        A sentence is numbered `paragraph * n + slot`, where n is a paragraph's number of slots.
        """
        stems = Stems(self.spec, name="table")(ids)
        return group_by_stem(stems, sentence_of_token, paragraphs, n)

    @nn.compact
    def run_lstm(
        self, words: Float[Array, "w e"], tokens: Tokens, other_sentences: Int[Array, " w"]
    ) -> tuple[Pooled, Float[Array, "w 2*r"]]:
        """Run the BiLSTM over the sentences of a paragraph or of a packed row.

        `other_sentences` says, for each token, how many other sentences contain its stem.

        Returns:
            The sentences' vectors, and each token's query and key, which `relate` takes.
        """
        # A word's vector gains a learned vector for the number of other sentences that contain it.
        shape = (_MAX_OTHER_SENTENCES + 1, words.shape[-1])
        by_count = self.param("recurrence", nn.initializers.normal(0.3), shape)
        counts = jnp.minimum(other_sentences, _MAX_OTHER_SENTENCES)
        words += jax.nn.one_hot(counts, len(by_count), dtype=words.dtype) @ by_count

        lstm = self.adopt(sentences.Lstm(self.spec.encoder_size, bidirectional=True))
        last_states, states = lstm.with_states(words, tokens.sizes)
        vectors = last_states + masked_mean(states, tokens.members)

        bias_init = nn.initializers.constant(_INITIAL_BIAS)
        from_state = nn.Dense(2 * _QUERY_SIZE, bias_init=bias_init, name="marks_of_state")(states)
        from_word = nn.Dense(2 * _QUERY_SIZE, use_bias=False, name="marks_of_word")(words)
        queries_and_keys = from_state + from_word
        return Pooled(vectors, tokens.sizes > 0), queries_and_keys.astype(float)

    def read(self, words: Float[Array, "w e"], tokens: Tokens) -> Pooled:
        """Return a vector for each sentence of a paragraph, and for the stems each pair shares."""
        groups = self.group_tokens(tokens.ids, tokens.owners, paragraphs=1, n=len(tokens.sizes))
        pooled, queries_and_keys = self.run_lstm(words, tokens, groups.other_sentences)
        return pooled._replace(relations=relate(groups, queries_and_keys, paragraphs=1)[0])

    def read_packed(self, words: Float[Array, "w rows e"], packed: PackedTokens) -> Pooled:
        """Return a vector for each sentence of a batch, and for the stems that each pair shares.

        A paragraph's sentences may be packed into different rows. So the LSTM runs on each row, but
        stems are compared over the whole batch at once. The result is arranged by paragraph.
        """
        ids, sentence_of_token = packed.rows.ids.T, packed.owners.T  # [w, rows], like `words`
        paragraphs, n = packed.places.shape
        groups = self.group_tokens(ids.ravel(), sentence_of_token.ravel(), paragraphs, n)
        # For each token, this counts the other sentences that contain its stem.
        other_sentences = groups.other_sentences.reshape(ids.shape)

        run_on_rows = over_rows(
            type(self).run_lstm,
            in_axes=(1, 0, 1),  # the rows' axis in `words`, `packed.rows` and `other_sentences`
            out_axes=(0, 1),  # the rows' axis in `pooled_by_row` and `queries_and_keys`
        )
        pooled_by_row, queries_and_keys = run_on_rows(self, words, packed.rows, other_sentences)
        relations = relate(groups, queries_and_keys.reshape(ids.size, -1), paragraphs)
        return packed.gather(pooled_by_row)._replace(relations=relations)


class _PairLayer(nn.Module):
    """A hidden layer over two sentences' vectors and their relation."""

    @nn.compact
    def __call__(
        self, vectors: Float[Array, "n d"], relations: Float[Array, "n n r"]
    ) -> Float[Array, "n n p"]:
        """Return a hidden vector for each ordered pair, from its two sentences and its relation."""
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
        """Update the sentences from their relations, run self-attention, and score each pair."""
        relations, mask = paragraph.relations, paragraph.mask
        assert relations is not None
        pairs = distinct_pairs(mask)

        # Each sentence adds the mean message of its pairs, and then self-attention runs.
        messages = _PairLayer(name="messages")(paragraph.sentences, relations)
        mean_messages = jax.vmap(masked_mean)(messages, pairs)
        updated = paragraph.sentences + nn.Dense(self.spec.hidden_size, name="heard")(mean_messages)
        paragraph = paragraph._replace(sentences=updated, keys=updated)
        paragraph = KeyedAttentionContext(self.spec, name="attention")(paragraph)

        hidden = _PairLayer(name="pairs")(paragraph.keys, relations)
        scores = nn.Dense(2, name="scores")(hidden)
        follows, order_logits = scores[..., 0], scores[..., 1]
        # `follows[i, j]` scores j directly after i. `before[i, j]` is the log odds that i comes
        # anywhere before j, so it must be the negative of `before[j, i]`.
        before = order_logits - order_logits.T
        return paragraph._replace(follows=follows, before=before, pairs=pairs)
