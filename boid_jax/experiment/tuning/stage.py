"""What tuning adds to the plan of a run. Each function takes the run's values, by dotted key."""

from boid_jax.config.presets import Settings

NAME = "tune"
"""The stage's subfolder of the workdir, and its section of the config."""
_ENCODER = "pair_classifier"


def steps(values: Settings) -> int:
    """Return for how many steps a run tunes its backbone. With 0, the run has no such stage."""
    return values["tune.steps"]


def settings(values: Settings) -> Settings:
    """Return how the tuning stage's config differs from the run's.

    The stage trains the backbone with a linear head that classifies pairs of sentences. The
    backbone's word embeddings stay frozen.
    """
    return {
        "data.max_held_out": values["tune.max_held_out"],
        "model.sentence_encoder": _ENCODER,
        "model.paragraph_encoder": "none",
        "model.decoder": "judged",  # It has no weights, and scores orders by the head's logits.
        "model.direction": "forward",
        "model.partner": "none",
        "model.dtype": values["tune.dtype"],
        "train.batch_size": values["tune.batch_size"],
        "train.micro_batch_size": 0,
        "train.epochs": 1,
        "train.max_steps": 0,
        "train.pretrained_learning_rate": values["tune.learning_rate"],
        "train.learning_rate": 1e-4,
        # "centre" and "spread" are the measured mean and deviation of the backbone's features.
        "train.freeze": "bert/words,backbone/centre,backbone/spread",
        "train.weight_decay": 0.01,
        "train.eval_every": values["tune.eval_every"],
        "train.checkpoint_every": values["tune.checkpoint_every"],
        "train.patience": 0,
    }


def accelerator_defaults(values: Settings) -> Settings:
    """Return the values of the `tune` section that suit a GPU or a TPU, if the run tunes."""
    return {"tune.dtype": "bfloat16"} if steps(values) else {}


def encoders(values: Settings) -> set[str]:
    """Return the names of the encoders that a run uses for tuning, beside its model's own."""
    return {_ENCODER} if steps(values) else set()
