"""Times a trained model: text in to order out, and training steps."""

import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from boid_jax.benchmark import backbone, encoders, measure, workload
from boid_jax.config.sections import train_spec
from boid_jax.data.batches import Batch
from boid_jax.orderer import Orderer, pipeline_of
from boid_jax.persistence.saved import SavedModel
from boid_jax.training import hosts
from boid_jax.training.step import initial_state, make_optimizer, make_step, split_frozen

_SENTENCES, _WORDS = 6, 25  # about an abstract's


def time_model(config: ConfigDict, model: SavedModel) -> dict[str, Any]:
    """The text is random words of the model's vocabulary; time does not depend on their sense."""
    rng, repeats = np.random.default_rng(config.seed), range(config.benchmark.repeats)
    words, orderer = [word for word in model.tokenizer.vocabulary if word.isalpha()], Orderer(model)
    if starts := [word[1:] for word in model.tokenizer.vocabulary if word.startswith("▁")]:
        words = list(filter(str.isalpha, starts))  # In this vocabulary, the rest are endings.

    def text(length: int) -> list[str]:
        return [
            " ".join(words[i] for i in rng.integers(len(words), size=_WORDS)) for _ in range(length)
        ]

    def ordering() -> float:
        rounds = 4 if model.spec.bert else 32
        paragraphs = [text(length) for length in workload.MIXED * rounds]
        return len(paragraphs) / measure.seconds(orderer.order_batch, paragraphs)

    def alone() -> float:
        return 1000 * measure.seconds(orderer.order, text(_SENTENCES))

    size = config.train.batch_size * jax.local_device_count()
    tokens = min(_WORDS, model.spec.max_tokens)
    ids = rng.integers(model.spec.vocab_size, size=(size, _SENTENCES, tokens))
    orders = np.tile(np.roll(np.arange(_SENTENCES + model.spec.stop), -1), (size, 1))
    featurise = pipeline_of(orderer).predictor.featuriser
    inputs = featurise([list(row) for row in ids], _SENTENCES, _SENTENCES * tokens)
    batch = Batch(inputs, orders, np.arange(size), np.ones(size, bool))
    optimizer = make_optimizer(model.spec, train_spec(config), 1000)
    params, frozen = split_frozen(model.spec, model.params, config.train.freeze)
    state, frozen = hosts.replicate(
        (initial_state(params, optimizer, config.train.average), frozen)
    )
    step = make_step(
        model.spec, optimizer, config.seed, config.train.average, config.train.micro_batch_size
    )

    def update() -> Any:
        nonlocal state
        state, result = step(
            state, frozen, hosts.shard(batch), np.zeros(jax.local_device_count(), np.int32)
        )
        return result

    measures = {
        "ordering_paragraphs_per_second": ordering,
        "ordering_latency_ms": alone,
        "training_paragraphs_per_second": lambda: size / measure.seconds(update),
    }
    if model.spec.bert:
        measures |= backbone.measures(model, functools.partial(text, _SENTENCES))
    if model.spec.sentence_encoder == "bilstm":
        gradient = encoders.encoder_gradient(model.spec, model.params, ids)
        measures["encoder_gradient_ms_boid_jax"] = lambda: measure.milliseconds(gradient)
    report: dict[str, Any] = {}
    for name, sample in measures.items():
        sample()
        report |= measure.spread(name, [sample() for _ in repeats])
    return report
