"""Times training steps, the devices' work and the host's, and ATTNet's in PyTorch too."""

import dataclasses
import functools
import math
from collections.abc import Callable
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
from boid_jax.data.batches import Batch
from boid_jax.data.corpus import Corpus, Preparation
from boid_jax.decode.features import make_featuriser
from boid_jax.experiment import plan, start
from boid_jax.models.model import Params, initialise
from boid_jax.runtime import backend, hosts
from boid_jax.train import jobs, loop
from boid_jax.train.optimizers import make_optimizer
from boid_jax.train.step import make_step, summed_loss

SENTENCES, WORDS = 6, 25  # about an abstract's
_VOCABULARY = 30_000
_RANDOM_STEPS, _REAL_STEPS = 4, 12  # in a timed pass
_BACKBONES = {  # With these sizes at hand, the paper's presets need no download.
    presets.BERT_BASE: BertShape(768, 12, 12, 3072, 512, 1e-12, cls_id=101, sep_id=102),
    presets.MINILM: BertShape(384, 6, 12, 1536, 512, 1e-12, cls_id=101, sep_id=102),
}


def preset_config(entry: str) -> ConfigDict:
    """Return the config of an entry such as `berson+paper+train.batch_size=4`, for this machine."""
    preset, settings = split_preset(entry)
    config = make_config("nips", preset)
    if backend.current().is_accelerator:
        config.update_from_flattened_dict(
            plan.accelerator_defaults(dict(flatten(config.to_dict())))
        )
    for setting in settings:
        key, _, value = setting.partition("=")
        assign(config, key, value)
    validate(config)
    model_spec(config).check()
    return config


def time_preset(
    config: ConfigDict, data: ConfigDict, repeats: int, with_torch: bool
) -> list[dict[str, Any]]:
    """Time a preset's model with random weights, on the corpus at `data.path` if there is one."""
    spec, split, size = model_spec(config), None, _VOCABULARY
    if data.path:
        spec, tokenizer, *_ = start.find_initialisation(config)
        corpus = Corpus.open(Preparation(data, spec, tokenizer, train=True).prepare())
        split, size = corpus.train, len(corpus.tokenizer.vocabulary)
    shape = _BACKBONES.get(spec.pretrained) or start.find_initialisation(config).spec.bert
    spec = dataclasses.replace(spec, vocab_size=size, bert=spec.bert or shape)
    weights = jax.jit(initialise, static_argnums=0)(spec, jax.random.key(config.seed))
    return time_steps(spec, weights, train_spec(config), repeats, split, with_torch)


def time_steps(
    spec: ModelSpec,
    weights: Params,
    settings: TrainSpec,
    repeats: int,
    split: Split | None = None,
    with_torch: bool = False,
) -> list[dict[str, Any]]:
    """Time an epoch's first steps, with `settings.batch_size` paragraphs on each device.

    Returns:
        A row for us, and one for PyTorch if it is wanted and the model is ATTNet, alone or under
        BOID, on one device.
    """
    devices = jax.local_device_count()
    settings = dataclasses.replace(settings, batch_size=devices * settings.batch_size)
    size, steps = settings.batch_size, range(_REAL_STEPS if split else _RANDOM_STEPS)
    if split is None:
        shape = size * len(steps), SENTENCES, min(WORDS, spec.max_tokens)
        ids = np.random.default_rng(settings.seed).integers(spec.vocab_size, size=shape)
        split = Split.of(list(map(list, ids)))
    featuriser = make_featuriser(spec, weights).with_cache({})
    source = jobs.batches_for(spec, settings, split, featuriser)
    batches = [source.at(step, range(size)) for step in steps]

    def make_batch(step: int) -> Batch:
        return hosts.shard(source.at(step, range(size)))

    host_ms = [1000 * measure.seconds(make_batch, step) for step in steps]

    passes, extras = {}, {}
    passes["boid_jax"], flops = _our_pass(spec, weights, settings, batches)
    if with_torch and devices == 1 and _is_attnet(spec, settings):
        passes["torch"], extras["torch"] = _torch_pass(spec, weights, settings, batches)
    # They take turns, so that a drift in the machine's speed touches both.
    times = [list(map(measure.after_a_pause, passes.values())) for _ in range(1 + repeats)]
    dtype = "bfloat16" if spec.dtype == "bfloat16" else "float32"
    first, seconds = times[0][0], np.median(times[1:], 0)[0]
    extras["boid_jax"] = {
        "compile_seconds": max(0.0, first - seconds),
        **measure.spread("host_ms", host_ms),
        "gflops": devices * flops / seconds / 1e9,
        # A CPU's devices share its cores.
        "matmul_gflops": measure.matmul_gflops(dtype)
        * (devices if backend.current().is_accelerator else 1),
    }
    paragraphs = sum(batch.real.sum() for batch in batches)
    return [
        {"implementation": name, "device": measure.device_of(name), "devices": devices}
        | {"batch_size": size, "dtype": dtype}
        | measure.spread("paragraphs_per_second", paragraphs / own)
        | extras[name]
        for name, own in zip(passes, np.transpose(times[1:]), strict=True)
    ]


def _our_pass(
    spec: ModelSpec, weights: Params, settings: TrainSpec, batches: list[Batch]
) -> tuple[Callable[[], Any], int]:
    """Return a function that trains on the batches, and the operations in one device's products."""

    def step_of(spec: ModelSpec) -> Any:
        optimizer = make_optimizer(spec, settings, total_steps=1000)
        return make_step(
            spec, optimizer, settings.seed, settings.average, settings.micro_batch_size
        )

    state, frozen = hosts.replicate(loop.first_snapshot(spec, settings, weights)[:2])
    shards, stops = list(map(hosts.shard, batches)), np.zeros(jax.local_device_count(), np.int32)
    # What `remat` computes twice is no useful work, so it does not count.
    step, plain = step_of(spec), step_of(dataclasses.replace(spec, remat=False))
    traces = (plain.trace(state, frozen, shard, stops) for shard in shards)
    flops = sum(product_flops(trace.jaxpr) for trace in traces)

    def train() -> Any:
        nonlocal state
        for shard in shards:
            state, _ = step(state, frozen, shard, stops)
        return state

    return train, flops


def _is_attnet(spec: ModelSpec, settings: TrainSpec) -> bool:
    """Whether the PyTorch baseline implements this very model and optimiser."""
    free = ("vocab_size", "max_tokens", "embedding_size", "encoder_size", "layers", "heads")
    own = {name: getattr(spec, name) for name in (*free, "dropout", "word_dropout")}
    attnet = ModelSpec(hidden_size=2 * spec.encoder_size, **own)
    with_boid = dataclasses.replace(attnet, direction="both", partner="gold")
    return (
        spec in (attnet, with_boid)
        and settings.optimizer in ("adamw", "adadelta")
        and not settings.freeze
    )


def _torch_pass(
    spec: ModelSpec, weights: Params, settings: TrainSpec, batches: list[Batch]
) -> tuple[Callable[[], Any], dict[str, float]]:
    """Return the same in PyTorch, once it has given our loss on a batch, without dropout."""
    from boid_jax.benchmark import pytorch_training

    network, first = pytorch_training.AttNet(spec, weights), batches[0]
    converted = list(map(pytorch_training.convert, batches))
    loss = jax.jit(functools.partial(summed_loss, spec))
    with measure.full_precision():
        ours = float(loss(weights, first) / first.real.sum())
    theirs = network.eval()(converted[0]).item()
    if not math.isclose(ours, theirs, rel_tol=1e-3):
        raise RuntimeError(f"from the same weights, our loss is {ours} and PyTorch's is {theirs}")
    step = pytorch_training.make_step(network.train(), settings)
    return lambda: list(map(step, converted))[-1].item(), {"loss": theirs, "our_loss": ours}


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
