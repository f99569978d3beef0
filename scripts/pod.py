"""Lower the training step for a pod of TPUs, and describe it in results/measurements/pod.json.

usage: python -m scripts.pod CORPUS PRESET...

A preset is written as for a sweep, and its batch size is that of one chip. Nothing runs.
"""

import dataclasses
import json
import math
import re
import sys
from typing import Any

import jax
import numpy as np
from jax.extend import core

from boid_jax.benchmark.training import preset_config
from boid_jax.config.loading import load_config
from boid_jax.config.sections import model_spec, train_spec
from boid_jax.data.corpus import Corpus, Preparation
from boid_jax.data.packed_batches import PackedBatches
from boid_jax.runtime import hosts
from boid_jax.train import loop
from boid_jax.train.optimizers import make_optimizer
from boid_jax.train.step import make_step
from scripts.published import MEASUREMENTS

CHIPS = 16
_ALL_REDUCE = re.compile(r'"stablehlo\.all_reduce".*?\}\) : \(([^)]*)\)', re.DOTALL)
_DIMENSIONS = re.compile(r"tensor<((?:\d+x)*)[fi]32>")  # such as "3x4x", or "" for a scalar
_BYTES_IN_AN_ENTRY = 4  # Every array that is reduced has 32 bits.
_ACCELERATOR_SHAPES = 3  # of batches, as a run on an accelerator has at most


def all_reduced_bytes(program: str) -> int:
    """Add up the sizes of the operands of a StableHLO program's all-reduces."""
    operand_types = " ".join(_ALL_REDUCE.findall(program))
    entries = 0
    for dimensions in _DIMENSIONS.findall(operand_types):
        entries += math.prod(map(int, re.findall(r"\d+", dimensions)))
    return _BYTES_IN_AN_ENTRY * entries


def serial_steps(program: core.Jaxpr) -> int:
    """Count the steps of all of a program's scans. Those of nested scans multiply."""
    total = 0
    for equation in program.eqns:
        inner_steps = sum(map(serial_steps, core.jaxprs_in_params(equation.params)))
        if equation.primitive.name == "scan":
            total += equation.params["length"] * max(inner_steps, 1)
        else:
            total += inner_steps
    return total


def describe(corpus_path: str, preset: str) -> dict[str, Any]:
    """Trace a preset's step for each shape of batch in the corpus, and return pod.json's row."""
    config = preset_config(f"{preset}+train.shapes={_ACCELERATOR_SHAPES}")
    data = load_config("configs/arxiv.py", [f"--config.data.path={corpus_path}"]).data
    corpus = Corpus.open(Preparation(data, model_spec(config), None).prepare())
    spec = dataclasses.replace(model_spec(config), vocab_size=len(corpus.tokenizer.vocabulary))
    batch_size = CHIPS * config.train.batch_size
    settings = dataclasses.replace(train_spec(config), batch_size=batch_size, epochs=1)
    batches = PackedBatches(corpus.train, settings, devices=CHIPS)
    epoch = (batches.at(step, range(batch_size)) for step in range(batches.steps_per_epoch))
    batch_of_shape = {batch.targets.shape: hosts.shard(batch) for batch in epoch}

    def on_each_chip(array: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((CHIPS, *array.shape), array.dtype)

    optimizer = make_optimizer(spec, settings, total_steps=1)
    step: Any = make_step(spec, optimizer, settings.seed, settings.average)
    state, frozen = jax.tree.map(on_each_chip, loop.snapshot_shapes(spec, settings)[:2])
    no_stop_requests = np.zeros(CHIPS, np.int32)
    traces = [
        step.trace(state, frozen, batch, no_stop_requests) for batch in batch_of_shape.values()
    ]
    program = traces[0].lower(lowering_platforms=("tpu",)).as_text()
    return {
        "preset": preset,
        "batch_size": batch_size,
        "all_reduced_bytes": all_reduced_bytes(program),
        "serial_steps": sorted(serial_steps(trace.jaxpr) for trace in traces),
        "width": batches.width,
        "padding": batches.padding,
    }


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CHIPS)
    corpus_path, *presets = sys.argv[1:]
    rows = [describe(corpus_path, preset) for preset in presets]
    (MEASUREMENTS / "pod.json").write_text(json.dumps(rows, indent=2) + "\n")
