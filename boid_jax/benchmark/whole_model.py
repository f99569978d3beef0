"""Times a trained model: text in to order out, and training steps."""

import functools
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from boid_jax.benchmark import backbone, measure, training, workload
from boid_jax.benchmark.training import SENTENCES, WORDS
from boid_jax.config.sections import train_spec
from boid_jax.orderer import Orderer
from boid_jax.store.saved import SavedModel


def time_model(config: ConfigDict, model: SavedModel) -> dict[str, Any]:
    """The text is random words of the model's vocabulary; time does not depend on their sense."""
    rng, repeats = np.random.default_rng(config.seed), range(config.benchmark.repeats)
    words, orderer = [word for word in model.tokenizer.vocabulary if word.isalpha()], Orderer(model)
    if starts := [word[1:] for word in model.tokenizer.vocabulary if word.startswith("▁")]:
        words = list(filter(str.isalpha, starts))  # In this vocabulary, the rest are endings.

    def text(length: int) -> list[str]:
        return [
            " ".join(words[i] for i in rng.integers(len(words), size=WORDS)) for _ in range(length)
        ]

    def ordering() -> float:
        rounds = 4 if model.spec.bert else 32
        paragraphs = [text(length) for length in workload.MIXED * rounds]
        return len(paragraphs) / measure.seconds(orderer.order_batch, paragraphs)

    def alone() -> float:
        return 1000 * measure.seconds(orderer.order, text(SENTENCES))

    measures = {"ordering_paragraphs_per_second": ordering, "ordering_latency_ms": alone}
    if model.spec.bert:
        measures |= backbone.measures(model, functools.partial(text, SENTENCES))
    report: dict[str, Any] = {}
    for name, sample in measures.items():
        sample()
        report |= measure.spread(name, [sample() for _ in repeats])
    (steps,) = training.time_steps(model.spec, model.params, train_spec(config), len(repeats))
    rates = {name: value for name, value in steps.items() if name.startswith("paragraphs_per")}
    return report | {f"training_{name}": value for name, value in rates.items()}
