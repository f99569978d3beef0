"""Times training steps on random paragraphs: the devices' work, and the host's."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax.extend import core
from ml_collections import ConfigDict

from boid_jax.benchmark import measure
from boid_jax.config import make_config, presets
from boid_jax.config.defaults import assign
from boid_jax.config.keys import flatten, split_preset
from boid_jax.config.sections import model_spec, train_spec, validate
from boid_jax.config.spec import BertShape, ModelSpec, TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batches
from boid_jax.inference import buckets
from boid_jax.inference.features import make_featuriser
from boid_jax.models.model import Params, initialise
from boid_jax.train import hosts, loop, plan, start
from boid_jax.train.step import make_optimizer, make_step

SENTENCES, WORDS = 6, 25  # about an abstract's
_VOCABULARY = 30_000
_STEPS = 4  # in a timed pass
_BACKBONES = {  # With these sizes at hand, the paper's presets need no download.
    presets.BERT_BASE: BertShape(768, 12, 12, 3072, 512, 1e-12, cls_id=101, sep_id=102),
    presets.MINILM: BertShape(384, 6, 12, 1536, 512, 1e-12, cls_id=101, sep_id=102),
}


def preset_config(entry: str) -> ConfigDict:
    """Return the config of an entry such as `berson+paper+train.batch_size=4`, for this machine."""
    preset, settings = split_preset(entry)
    config = make_config("nips", preset)
    if not buckets.on_cpu():
        config.update_from_flattened_dict(
            plan.accelerator_defaults(dict(flatten(config.to_dict())))
        )
    for setting in settings:
        key, _, value = setting.partition("=")
        assign(config, key, value)
    validate(config)
    model_spec(config).check()
    return config


def time_preset(config: ConfigDict, repeats: int) -> dict[str, Any]:
    """Time a preset's model, with random weights."""
    shape = _BACKBONES.get(config.model.pretrained) or start.find_initialisation(config).spec.bert
    spec = dataclasses.replace(model_spec(config), vocab_size=_VOCABULARY, bert=shape)
    weights = jax.jit(initialise, static_argnums=0)(spec, jax.random.key(config.seed))
    return time_steps(spec, weights, train_spec(config), repeats)


def time_steps(
    spec: ModelSpec, weights: Params, settings: TrainSpec, repeats: int
) -> dict[str, Any]:
    """Time the steps of training, with `settings.batch_size` paragraphs on each device."""
    devices = jax.local_device_count()
    settings = dataclasses.replace(settings, batch_size=devices * settings.batch_size)
    size = settings.batch_size
    shape = size, SENTENCES, min(WORDS, spec.max_tokens)
    ids = np.random.default_rng(settings.seed).integers(spec.vocab_size, size=shape)
    featuriser = make_featuriser(spec, weights).with_cache({})
    batches = Batches(
        Split.of(list(map(list, ids))), settings, stop=spec.stop, featurise=featuriser
    )

    def next_batch() -> Any:
        return hosts.shard(batches.at(0, range(size)))

    def step_of(spec: ModelSpec) -> Any:
        optimizer = make_optimizer(spec, settings, total_steps=1000)
        return make_step(
            spec, optimizer, settings.seed, settings.average, settings.micro_batch_size
        )

    state, frozen = hosts.replicate(loop.first_snapshot(spec, settings, weights)[:2])
    step, batch, stops = step_of(spec), next_batch(), np.zeros(devices, np.int32)
    # What `remat` computes twice is no useful work, so it does not count.
    plain_step = step_of(dataclasses.replace(spec, remat=False))
    flops = devices * product_flops(jax.make_jaxpr(plain_step)(state, frozen, batch, stops).jaxpr)

    def train(steps: int) -> Any:
        nonlocal state
        for _ in range(steps):
            state, _ = step(state, frozen, batch, stops)
        return state

    first = measure.seconds(train, 1)
    step_seconds = np.array([measure.seconds(train, _STEPS) / _STEPS for _ in range(repeats)])
    host_ms = [measure.milliseconds(next_batch) for _ in range(_STEPS * repeats)]
    dtype = "bfloat16" if spec.dtype == "bfloat16" else "float32"
    return {
        "devices": devices,
        "batch_size": size,
        "dtype": dtype,
        "compile_seconds": max(0.0, first - np.median(step_seconds)),
        **measure.spread("paragraphs_per_second", size / step_seconds),
        **measure.spread("host_ms", host_ms),
        "gflops": flops / np.median(step_seconds) / 1e9,
        # A CPU's devices share its cores.
        "matmul_gflops": measure.matmul_gflops(dtype) * (1 if buckets.on_cpu() else devices),
    }


def product_flops(program: core.Jaxpr) -> int:
    """Count the operations in a program's matrix products. XLA's own count takes a scan once."""
    total = 0
    for equation in program.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            left, result = equation.invars[0].aval, equation.outvars[0].aval
            total += 2 * result.size * math.prod(left.shape[axis] for axis in contracted)  # type: ignore[attr-defined]
        inner = sum(map(product_flops, core.jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total
