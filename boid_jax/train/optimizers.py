"""The optimisers, their schedule and the learning rate of each weight."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.models.model import WORDS, Params
from boid_jax.models.weights import inventory

_WARMUP = 0.05  # of all steps
_EPSILON = 1e-6
_ADADELTA_DECAY = 0.95
_MUON_SIDE = 32  # A matrix with a shorter side has too few directions to balance.
_ADAM_RMS = 0.2  # Muon's steps are scaled to Adam's usual size, so the two share a learning rate.


def make_optimizer(
    spec: ModelSpec, train: TrainSpec, total_steps: int
) -> optax.GradientTransformation:
    """Return the optimiser. Pretrained weights and word vectors have learning rates of their own.

    The order of the chain is part of a checkpoint's format.
    """
    warmup = max(1, round(_WARMUP * total_steps))
    own_rates = dict.fromkeys(inventory(spec).pretrained, train.pretrained_learning_rate)
    if train.word_learning_rate:
        own_rates[WORDS] = train.word_learning_rate

    def schedule(step: Int[Array, ""]) -> Float[Array, ""] | float:
        """Return the factor of every learning rate: 1, or a linear rise to 1 and a fall to 0."""
        if train.schedule == "constant":
            return 1.0
        rising = (step + 1) / warmup
        falling = (total_steps - step) / max(total_steps - warmup, 1)
        return jnp.minimum(rising, falling)

    def is_decayed(weights: Params) -> dict[str, bool]:
        return {path: x.ndim > 1 for path, x in weights.items()}

    def scale_by_rates(updates: Params, _: Params | None) -> Params:
        """Multiply by each weight's rate, and negate, since Optax adds updates to the weights."""
        return {path: -own_rates.get(path, train.learning_rate) * x for path, x in updates.items()}

    direction = {
        "adamw": optax.scale_by_adam(eps=_EPSILON),
        "muon": _muon(adam_only={WORDS, *inventory(spec).pretrained}),
        "adagrad": optax.scale_by_rss(),
        "adadelta": optax.scale_by_adadelta(rho=_ADADELTA_DECAY),
    }[train.optimizer]
    return optax.chain(
        optax.add_decayed_weights(train.l2) if train.l2 else optax.identity(),
        optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity(),
        direction,
        optax.add_decayed_weights(train.weight_decay, mask=is_decayed),
        optax.scale_by_schedule(schedule),
        optax.stateless(scale_by_rates),
    )


def _muon(adam_only: set[str]) -> optax.GradientTransformation:
    """Return Muon (Jordan et al. 2024) for the matrices, and Adam for the other weights.

    The weights at the paths `adam_only` get Adam whatever their shape.
    """

    def axes(weights: Params) -> dict[str, optax.contrib.MuonDimensionNumbers | None]:
        """Return the matrix axes of each weight that Muon updates, and None where Adam does."""

        def gets_muon(path: str) -> bool:
            # Optax may pass a placeholder with no shape in place of a weight that Adam updates.
            shape = getattr(weights[path], "shape", ())
            return path not in adam_only and len(shape) == 2 and min(shape) >= _MUON_SIDE

        matrix_axes = optax.contrib.MuonDimensionNumbers()
        return {path: matrix_axes if gets_muon(path) else None for path in weights}

    # Optax's Muon multiplies its update by minus the learning rate. A rate of -1 undoes that, so
    # that the caller can apply its own rates.
    return optax.contrib.muon(
        -1.0, eps=_EPSILON, muon_weight_dimension_numbers=axes, consistent_rms=_ADAM_RMS
    )
