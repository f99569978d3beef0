"""A reconstruction of Seq2Seq (Li and Jurafsky 2017), with its mutual-information score."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from boid_jax.models.encoders.words import Lstm
from boid_jax.models.records import Encoded, Tokens
from boid_jax.nn.layers import masked_mean


class _Generator(NamedTuple):
    """A paragraph, and the LSTM that generates its sentences from context vectors.

    Attributes:
        paragraph: The encoded sentences.
        onward: Each sentence as the context of the next one.
        back: Each sentence as the context of the one before.
        likelihoods: Each sentence's mean log probability per word, given a context for each.
    """

    paragraph: Encoded
    onward: Float[Array, "n d"]
    back: Float[Array, "n d"]
    likelihoods: Callable[[Float[Array, "n d"]], Float[Array, " n"]]


class Seq2SeqEncoder(Lstm):
    """An LSTM generates a sentence from a neighbour's vector, or from zeros as a language model."""

    gives = ("follows",)
    needs = ("no_stop",)
    costs_by_token = False

    def __call__(  # type: ignore[override]
        self, tokens: Tokens, perturbation: Float[Array, "w e"] | float = 0.0
    ) -> Encoded:
        """A pair (a, b) scores log p(b|a) / |b| + log p(a|b) / |a|, less the language model's."""
        paragraph, onward, back, likelihoods = self._generator(tokens, perturbation)
        contexts = jnp.concatenate([onward, back, jnp.zeros_like(back[:1])])
        table = jax.lax.map(lambda x: likelihoods(jnp.broadcast_to(x, back.shape)), contexts)
        after, before = jnp.split(table[:-1] - table[-1], 2)
        return paragraph._replace(follows=after + before.T)

    def own_loss(self, tokens: Tokens, order: Int[Array, " n"]) -> Float[Array, ""]:
        paragraph, onward, back, likelihoods = self._generator(tokens)
        places, mask = jnp.argsort(order), paragraph.mask
        total = likelihoods(jnp.zeros_like(back)) @ mask
        for contexts, neighbours in ((onward, places - 1), (back, places + 1)):
            exists = mask & (neighbours >= 0) & (neighbours < mask.sum())
            total += likelihoods(contexts[order[neighbours]]) @ exists
        return -total / jnp.maximum(mask.sum(), 1)

    @nn.compact
    def _generator(self, tokens: Tokens, perturbation: Array | float = 0.0) -> _Generator:
        spec, paragraph = self.spec, super().__call__(tokens, perturbation)
        table: Array = self.get_variable("params", "words")
        size = spec.encoder_size
        onward, back = jnp.split(nn.Dense(2 * size, name="hints")(paragraph.sentences), 2, -1)
        lstm = self.lstm("writer_", spec.embedding_size + size, size)
        output = self.matrix("output", size, spec.embedding_size)
        bias = self.param("word_bias", nn.initializers.zeros, (spec.vocab_size,))
        opens = jnp.arange(len(tokens.ids)) == tokens.starts[tokens.owners]
        previous = self.drop(jnp.where(opens[:, None], 0, jnp.roll(table[tokens.ids], 1, 0)))
        kept = self.drop(jnp.ones((len(opens), size)))

        def likelihoods(contexts: Float[Array, "n d"]) -> Float[Array, " n"]:
            states = kept * lstm(jnp.concatenate([previous, contexts[tokens.owners]], -1), opens)
            vectors = states @ output
            chosen = (vectors * table[tokens.ids]).sum(-1) + bias[tokens.ids]
            log_probs = chosen - jax.nn.logsumexp(vectors @ table.T + bias, -1)
            return masked_mean(log_probs[:, None], tokens.members)[:, 0]

        return _Generator(paragraph, onward, back, likelihoods)
