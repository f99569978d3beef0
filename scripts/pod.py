"""Lower the training step for a pod of TPUs, and write what it must do to results/pod.json.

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
from scripts.published import FOLDER

CHIPS = 16
_ALL_REDUCE = re.compile(r'"stablehlo\.all_reduce".*?\}\) : \(([^)]*)\)', re.DOTALL)
_BYTES = 4  # Every array that is reduced has 32 bits.


def all_reduced_bytes(program: str) -> int:
    """Add up the operands of a StableHLO program's all-reduces."""
    operands = " ".join(_ALL_REDUCE.findall(program))
    shapes = re.findall(r"tensor<((?:\d+x)*)[fi]32>", operands)
    return _BYTES * sum(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes)


def serial_steps(program: core.Jaxpr) -> int:
    """Count the turns of all of a program's scans, forward and backward."""
    total = 0
    for equation in program.eqns:
        inner = sum(map(serial_steps, core.jaxprs_in_params(equation.params)))
        is_scan = equation.primitive.name == "scan"
        total += equation.params["length"] * max(inner, 1) if is_scan else inner
    return total


def describe(path: str, entry: str) -> dict[str, Any]:
    """Return a preset's row, with the shapes that an accelerator gets."""
    config = preset_config(f"{entry}+train.shapes=3")
    data = load_config("configs/arxiv.py", [f"--config.data.path={path}"]).data
    corpus = Corpus.open(Preparation(data, model_spec(config), None).prepare())
    spec = dataclasses.replace(model_spec(config), vocab_size=len(corpus.tokenizer.vocabulary))
    size = CHIPS * config.train.batch_size
    settings = dataclasses.replace(train_spec(config), batch_size=size, epochs=1)
    batches = PackedBatches(corpus.train, settings, devices=CHIPS)
    epoch = (batches.at(step, range(size)) for step in range(batches.steps_per_epoch))
    by_shape = {batch.targets.shape: hosts.shard(batch) for batch in epoch}

    step = make_step(spec, make_optimizer(spec, settings, 1), 0, settings.average)
    state, frozen = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((CHIPS, *x.shape), x.dtype),
        loop.snapshot_shapes(spec, settings)[:2],
    )
    stops = np.zeros(CHIPS, np.int32)
    traces = [step.trace(state, frozen, batch, stops) for batch in by_shape.values()]  # type: ignore[attr-defined]
    return {
        "preset": entry,
        "batch_size": size,
        "all_reduced_bytes": all_reduced_bytes(
            traces[0].lower(lowering_platforms=("tpu",)).as_text()
        ),
        "serial_steps": sorted(serial_steps(trace.jaxpr) for trace in traces),
        "width": batches.width,
        "padding": batches.padding,
    }


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CHIPS)
    rows = [describe(sys.argv[1], entry) for entry in sys.argv[2:]]
    (FOLDER / "pod.json").write_text(json.dumps(rows, indent=2) + "\n")
