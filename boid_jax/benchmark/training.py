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
from boid_jax.benchmark.measure import Row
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

SENTENCES = 6  # in a paragraph of random words, which is about as long as an abstract
WORDS = 25  # in each of its sentences
_RANDOM_VOCABULARY_SIZE = 30_000
_STEPS_ON_RANDOM_WORDS = 4  # in a timed pass
_STEPS_ON_A_CORPUS = 12
_SCHEDULE_STEPS = 1000  # The learning rate's schedule needs a length, on which no time depends.
_BACKBONES = {  # With these sizes at hand, the paper's presets need no download.
    presets.BERT_BASE: BertShape(768, 12, 12, 3072, 512, 1e-12, cls_id=101, sep_id=102),
    presets.MINILM: BertShape(384, 6, 12, 1536, 512, 1e-12, cls_id=101, sep_id=102),
}


def preset_config(entry: str) -> ConfigDict:
    """Return the config of an entry such as `berson+paper+train.batch_size=4`, for this machine."""
    preset, settings = split_preset(entry)
    config = make_config(data="nips", preset=preset)  # `time_preset` is given its text separately.
    if backend.current().is_accelerator:
        values = dict(flatten(config.to_dict()))
        config.update_from_flattened_dict(plan.accelerator_defaults(values))
    for setting in settings:
        key, _, value = setting.partition("=")
        assign(config, key, value)
    validate(config)
    model_spec(config).check()
    return config


def time_preset(config: ConfigDict, data: ConfigDict, repeats: int, with_torch: bool) -> list[Row]:
    """Time the training of a preset's model from random weights, and return `time_steps`' rows.

    The text is the corpus at `data.path` if there is one, and random words otherwise.
    """
    spec = model_spec(config)
    split = None
    vocab_size = _RANDOM_VOCABULARY_SIZE
    if data.path:
        spec, tokenizer, *_ = start.find_initialisation(config)
        corpus = Corpus.open(Preparation(data, spec, tokenizer, train=True).prepare())
        split = corpus.train
        vocab_size = len(corpus.tokenizer.vocabulary)
    spec = dataclasses.replace(spec, vocab_size=vocab_size)
    if spec.bert is None:  # With a corpus, a BERT's shape has already come with its tokenizer.
        spec = dataclasses.replace(spec, bert=_bert_shape(config))
    weights = jax.jit(initialise, static_argnums=0)(spec, jax.random.key(config.seed))
    return time_steps(spec, weights, train_spec(config), repeats, split, with_torch)


def _bert_shape(config: ConfigDict) -> BertShape | None:
    """Return the sizes of the config's pretrained encoder, or None if the model has none."""
    name = config.model.pretrained
    if name not in _BACKBONES:
        return start.find_initialisation(config).spec.bert
    shape = _BACKBONES[name]  # Knowing the sizes saves a download.
    wanted_layers = config.model.pretrained_layers or shape.layers
    return dataclasses.replace(shape, layers=min(wanted_layers, shape.layers))


def time_steps(
    spec: ModelSpec,
    weights: Params,
    settings: TrainSpec,
    repeats: int,
    split: Split | None = None,
    with_torch: bool = False,
) -> list[Row]:
    """Time training on the first few batches of an epoch, in paragraphs per second.

    Args:
        spec: The model.
        weights: The model's first weights.
        settings: How to train. Each device gets `settings.batch_size` paragraphs.
        repeats: How many timed runs over those batches give each median.
        split: The paragraphs, or None for random words.
        with_torch: Whether to time PyTorch too, where the baseline has this model.

    Returns:
        A row for our implementation. With `with_torch`, a row for PyTorch follows if there is one
        device and the model is ATTNet, alone or under BOID.
    """
    devices = jax.local_device_count()
    batch_size = devices * settings.batch_size
    settings = dataclasses.replace(settings, batch_size=batch_size)
    steps = _STEPS_ON_A_CORPUS if split else _STEPS_ON_RANDOM_WORDS
    if split is None:
        split = _random_split(spec, steps * batch_size, settings.seed)
    # The batches are built twice. The first time fills the featuriser's cache, so that the second,
    # which is timed, costs the host what it would in any epoch after the first.
    featuriser = make_featuriser(spec, weights).with_cache({})
    source = jobs.batches_for(spec, settings, split, featuriser)
    batches = [source.at(step, rows=range(batch_size)) for step in range(steps)]

    def make_batch(step: int) -> Batch:
        return hosts.shard(source.at(step, rows=range(batch_size)))

    host_ms = [1000 * measure.seconds(make_batch, step) for step in range(steps)]

    train_ours, flops_per_device = _our_training(spec, weights, settings, batches)
    trainers = {"boid_jax": train_ours}
    extra_fields = {}  # for each implementation's row
    if with_torch and devices == 1 and _has_torch_baseline(spec, settings):
        trainers["torch"], extra_fields["torch"] = _torch_training(spec, weights, settings, batches)
    times = measure.seconds_in_turns(trainers, 1 + repeats)  # The first round compiles.

    # A model in "int8" quantises only its frozen backbone, and trains the rest in float32.
    dtype = "bfloat16" if spec.dtype == "bfloat16" else "float32"
    best_gflops = measure.matmul_gflops(dtype)
    if backend.current().is_accelerator:  # CPU devices share the same cores, so add no speed.
        best_gflops *= devices
    first_seconds, *later_seconds = times["boid_jax"]
    median_seconds = np.median(later_seconds)
    extra_fields["boid_jax"] = {
        "compile_seconds": max(0.0, first_seconds - median_seconds),
        **measure.spread("host_ms", host_ms),
        "gflops": devices * flops_per_device / median_seconds / 1e9,
        "matmul_gflops": best_gflops,
    }

    paragraphs = sum(batch.real.sum() for batch in batches)
    return [
        {
            "implementation": name,
            "device": measure.device_of(name),
            "devices": devices,
            "batch_size": batch_size,
            "dtype": dtype,
            **measure.spread("paragraphs_per_second", paragraphs / np.array(seconds[1:])),
            **extra_fields[name],
        }
        for name, seconds in times.items()
    ]


def _random_split(spec: ModelSpec, paragraphs: int, seed: int) -> Split:
    """Return paragraphs of random words, all of one shape."""
    shape = paragraphs, SENTENCES, min(WORDS, spec.max_tokens)
    ids = np.random.default_rng(seed).integers(spec.vocab_size, size=shape)
    return Split.of([list(paragraph) for paragraph in ids])


def _our_training(
    spec: ModelSpec, weights: Params, settings: TrainSpec, batches: list[Batch]
) -> tuple[Callable[[], Any], int]:
    """Return a function that trains on all the batches, and the FLOPs of one call to it.

    The count covers only matrix products, and only those of one device.
    """

    def step_of(spec: ModelSpec) -> Any:
        optimizer = make_optimizer(spec, settings, total_steps=_SCHEDULE_STEPS)
        return make_step(
            spec, optimizer, settings.seed, settings.average, settings.micro_batch_size
        )

    # A snapshot's first two fields are the state of training and the frozen weights.
    state, frozen = hosts.replicate(loop.first_snapshot(spec, settings, weights)[:2])
    shards = list(map(hosts.shard, batches))
    no_stop_requests = np.zeros(jax.local_device_count(), np.int32)
    step = step_of(spec)

    # The FLOPs are counted without rematerialisation, which only repeats work.
    without_remat = step_of(dataclasses.replace(spec, remat=False))
    traces = (without_remat.trace(state, frozen, shard, no_stop_requests) for shard in shards)
    flops = sum(product_flops(trace.jaxpr) for trace in traces)

    def train() -> Any:
        nonlocal state
        for shard in shards:
            state, _ = step(state, frozen, shard, no_stop_requests)
        return state

    return train, flops


def _has_torch_baseline(spec: ModelSpec, settings: TrainSpec) -> bool:
    """Return whether the PyTorch baseline implements this very model and optimiser."""
    # The baseline supports any value of the settings copied here, and only the default of the rest.
    attnet = ModelSpec(
        vocab_size=spec.vocab_size,
        max_tokens=spec.max_tokens,
        embedding_size=spec.embedding_size,
        encoder_size=spec.encoder_size,
        hidden_size=2 * spec.encoder_size,
        layers=spec.layers,
        heads=spec.heads,
        dropout=spec.dropout,
        word_dropout=spec.word_dropout,
    )
    with_boid = dataclasses.replace(attnet, direction="both", partner="gold")
    return (
        spec in (attnet, with_boid)
        and settings.optimizer in ("adamw", "adadelta")
        and not settings.freeze
    )


def _torch_training(
    spec: ModelSpec, weights: Params, settings: TrainSpec, batches: list[Batch]
) -> tuple[Callable[[], float], Row]:
    """Return a function that trains on the batches in PyTorch, and a row with two losses.

    They are PyTorch's loss and ours, on the first batch and without dropout.

    Raises:
        RuntimeError: If those two losses differ.
    """
    from boid_jax.benchmark import pytorch_training

    network = pytorch_training.TorchAttNet(spec, weights)
    converted = list(map(pytorch_training.convert, batches))
    our_total_loss = jax.jit(functools.partial(summed_loss, spec))
    with measure.full_precision():
        ours = float(our_total_loss(weights, batches[0]) / batches[0].real.sum())
    network.eval()
    theirs = network(converted[0]).item()
    if not math.isclose(ours, theirs, rel_tol=1e-3):
        raise RuntimeError(f"from the same weights, our loss is {ours} and PyTorch's is {theirs}")
    network.train()
    step = pytorch_training.make_step(network, settings)

    def train() -> float:
        losses = [step(batch) for batch in converted]
        return losses[-1].item()  # Reading the loss waits for a GPU.

    return train, {"loss": theirs, "our_loss": ours}


def product_flops(program: core.Jaxpr) -> int:
    """Count the operations in a program's matrix products.

    A scan's body counts once for each step, whereas XLA's own count takes it only once.
    """
    total = 0
    for equation in program.eqns:
        if equation.primitive.name == "dot_general":
            # The dimension numbers are (contracted axes, batch axes), each as (left, right).
            (contracted_axes, _), _ = equation.params["dimension_numbers"]
            left: Any = equation.invars[0].aval
            result: Any = equation.outvars[0].aval
            terms = math.prod(left.shape[axis] for axis in contracted_axes)
            total += 2 * terms * result.size  # a multiplication and an addition for each term
        inner_flops = sum(map(product_flops, core.jaxprs_in_params(equation.params)))
        scan_steps = equation.params.get("length", 1)  # Only a scan has a length.
        total += scan_steps * inner_flops
    return total
