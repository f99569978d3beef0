"""Decoders with no state and no pointer, which score each candidate directly."""

import flax.linen as nn
import jax.numpy as jnp

from boid_jax.models.layers import Part, take
from boid_jax.models.records import Decoder, Encoded, Reading
from boid_jax.search.protocol import Position


class PairwiseDecoder(Part):
    """Placing a sentence earns the log probability that it precedes each one that is unplaced."""

    gives = ()
    needs = ("no_stop",)

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        size = self.spec.hidden_size
        first, second = jnp.split(nn.Dense(2 * size, name="pair")(paragraph.keys), 2, axis=-1)
        logits = jnp.tanh(first[:, None] + second) @ self.matrix("classifier", size)
        before = logits - logits.T if direction == "forward" else logits.T - logits
        log_probs = jnp.where(jnp.eye(len(before), dtype=bool), 0, nn.log_sigmoid(before))

        def read(_: tuple, position: Position) -> Reading:
            return Reading(bias=take(log_probs @ position.unplaced, position.candidates))

        return Decoder((), lambda state, _: state, read=read, normalised=False)


class RankingDecoder(Part):
    """BERT4SO's: one score a sentence. The loss is then ListMLE, and greedy search sorts."""

    gives = ()

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        inner = jnp.tanh(nn.Dense(self.spec.hidden_size, name="inner")(paragraph.keys))
        scores = inner @ self.matrix(f"{direction}_score", self.spec.hidden_size)
        return Decoder(
            start=(),
            advance=lambda state, _: state,
            read=lambda _, position: Reading(bias=take(scores, position.candidates)),
        )
