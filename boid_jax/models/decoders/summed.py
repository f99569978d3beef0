"""A decoder that adds up scores of pairs. It remembers only the sentence that it placed last."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from boid_jax.models.layers import Dense, Part, take
from boid_jax.models.records import Decoder, Encoded, Reading
from boid_jax.search.protocol import Position


class SummedDecoder(Part):
    """A candidate gains by following the last sentence, and by preceding the unplaced ones.

    It loses where an unplaced sentence would lead to it better.
    """

    gives = ()
    needs = ("relations", "before", "no_stop")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        assert paragraph.relations is not None and paragraph.before is not None
        scores = Dense(4, name=f"{direction}_pairs")(paragraph.relations)
        apart = 1 - jnp.eye(len(scores))
        opens = Dense(1, name=f"{direction}_first")(paragraph.keys)[:, 0]
        follows = jnp.concatenate([scores[..., 0], opens[None]])
        leads = nn.log_sigmoid(paragraph.before + scores[..., 1])
        rivals = jnp.exp(jnp.minimum(scores[..., 0] + scores[..., 2], 30))
        tables = jnp.stack([leads.T, rivals, scores[..., 3]]) * apart
        damping = self.param(f"{direction}_damping", nn.initializers.constant(0.5), ())

        def read(last: Int[Array, ""], position: Position) -> Reading:
            lead, rival, drift = position.unplaced.astype(tables.dtype) @ tables
            left = jnp.maximum(position.unplaced.sum() - 1, 1)
            bias = follows[last] + lead / left**damping - jnp.log1p(rival) + drift / left
            return Reading(bias=take(bias, position.candidates))

        return Decoder(jnp.int32(len(scores)), lambda _, placed: placed, read=read)
