"""Shares paragraphs among this host's devices."""

import concurrent.futures
import dataclasses
from collections.abc import Sequence

import jax

from boid_jax.inference.predictor import Prediction, Predictor, TokenisedParagraph


def predict_on_all(
    predictor: Predictor, paragraphs: Sequence[TokenisedParagraph], gates: bool = False
) -> list[Prediction]:
    """As `predictor.predict`. Each device has a thread and its own copy of the weights."""
    devices = jax.local_devices()
    count = min(len(devices), len(paragraphs))

    def predict(share: Sequence[TokenisedParagraph]) -> list[Prediction]:
        params = jax.device_put(predictor.params, jax.config.values["jax_default_device"])
        return dataclasses.replace(predictor, params=params).predict(share, gates=gates)

    def on_device(index: int) -> list[Prediction]:
        with jax.default_device(devices[index]):
            return predict(paragraphs[index::count])

    if count < 2:
        return predict(paragraphs)
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        shares = list(pool.map(on_device, range(count)))
    return [shares[row % count][row // count] for row in range(len(paragraphs))]
