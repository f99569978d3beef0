"""Word saliency by gradient: eq. 26 of Gong et al."""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from boid_jax.analysis.read_saliency import through_readings
from boid_jax.config.spec import ModelSpec
from boid_jax.inference import shapes
from boid_jax.inference.choice import Order, to_slots
from boid_jax.inference.saved import SavedModel
from boid_jax.models import model as models
from boid_jax.models import objective, parts
from boid_jax.models.records import Tokens, pack
from boid_jax.search.forcing import Forced

_WORD = re.compile(r"\s*(?:[\u3000-\u9fff]|[^\s\u3000-\u9fff]+)\s*")


class Saliency(NamedTuple):
    """Steps are those of the model's first direction.

    Attributes:
        words: Each sentence in pieces that join to give it back.
        weights: For each sentence, each word's saliency at each step; 0 past the encoder's limit.
        steps: Each direction's log probabilities and gates along the order.
    """

    words: list[list[str]]
    weights: list[Float[np.ndarray, "steps words"]]
    steps: Forced


@functools.partial(jax.jit, static_argnums=0)
def token_saliency(
    spec: ModelSpec, params: models.Params, tokens: Tokens, order: Int[Array, " n"]
) -> tuple[Float[Array, "n w"], Forced]:
    """The norm of each step's probability's gradient by each token's embedding."""

    def chances(nudge: Float[Array, "w e"]) -> tuple[Float[Array, " n"], Forced]:
        steps = objective.follow(
            spec, params, models.encode(spec, params, tokens, nudge=nudge), order
        )
        return jnp.exp(steps.log_probs[0]), steps

    nudge = jnp.zeros((len(tokens.ids), spec.word_size))
    _, pull_back, steps = jax.vjp(chances, nudge, has_aux=True)
    return jax.lax.map(
        lambda step: jnp.linalg.norm(pull_back(step)[0], axis=-1), jnp.eye(len(order))
    ), steps


def word_saliency(model: SavedModel, sentences: list[str], order: Order) -> Saliency:
    spec = model.spec
    words = [_WORD.findall(sentence) or [sentence] for sentence in sentences]
    pieces = [model.tokenizer.encode(each) for each in words]
    ids = [np.concatenate(each)[: spec.max_tokens] for each in pieces]
    size, width, _ = shapes.for_encoder(spec, len(ids), sum(map(len, ids)), batched=False)
    slots = np.array(to_slots(order, size, spec.stop))
    packed = pack([ids], size, width)
    if parts.reads_ahead(spec):
        norms, steps = through_readings(spec, model.params, ids, packed, slots)
    else:
        tokens = jax.tree.map(lambda x: x[0], packed)
        norms, steps = jax.device_get(token_saliency(spec, model.params, tokens, slots))
    weights = []
    for each, part in zip(
        pieces, np.split(norms[: len(order)], np.cumsum(list(map(len, ids))), axis=1), strict=False
    ):
        owners = np.repeat(np.arange(len(each)), list(map(len, each)))[: part.shape[1]]
        weights.append(np.sqrt(np.square(part) @ (owners[:, None] == np.arange(len(each)))))
    return Saliency(words, weights, steps)
