"""What a CPU can show of accelerators: their choices give its results, and every model lowers."""

import dataclasses
import functools
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import boid_jax
from boid_jax.config import make_config, presets
from boid_jax.config.sections import decode_spec, model_spec, train_spec
from boid_jax.config.spec import DecodeSpec
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batch
from boid_jax.data.packed_batches import PackedBatches
from boid_jax.decode import device_steps
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.main import main
from boid_jax.models import model, pairs, parts
from boid_jax.models.records import TokensWithPairs, pack
from boid_jax.models.weights import inventory
from boid_jax.nn.additive import additive
from boid_jax.runtime import backend
from boid_jax.train import loop
from boid_jax.train.optimizers import make_optimizer
from boid_jax.train.step import make_step
from scripts import pod
from tests.support import TINY, as_on, flags, frozen_spec, random_params, random_tokens, tiny_spec

NAMES = [*(presets.PRESETS.keys() - presets.POINTERS.keys()), "cbow_ptr", "cnn_ptr", "vlstm_ptr"]
NAMES += [
    "lstm_ptr",
    "attnet_boid",
    "cohesion_boid",
    "tgcm_boid",
    "berson_boid",
    "berson_albert_boid",
]


def assert_lowers(function, *arguments):
    """`jax.export` itself refuses a host callback."""
    text = jax.export.export(function, platforms=("tpu", "cuda"))(*arguments).mlir_module()
    assert not re.search(r"[<x]f64>|custom_call @\w*callback", text)


@pytest.mark.parametrize("preset", sorted(NAMES))
def test_the_training_step_and_the_search_lower_for_tpu_and_cuda(preset, monkeypatch):
    monkeypatch.setattr(backend, "current", lambda: backend.TPU)
    config = make_config("custom", preset)
    config.update_from_flattened_dict(TINY | {"train.freeze": ""})
    bert = frozen_spec().bert if config.model.pretrained else None
    spec = dataclasses.replace(model_spec(config), vocab_size=30, bert=bert, dtype="bfloat16")
    inputs = pack([random_tokens(3)] * 2, 4, 24)
    if parts.uses_pair_features(spec):
        shape = 2, pairs.budget(4)
        inputs = TokensWithPairs(
            *inputs, np.zeros((*shape, 2), np.int32), np.zeros((*shape, 48), "f2")
        )

    def order(params, inputs):
        encoded = device_steps.encode(spec, params, inputs)
        return tuple(
            device_steps.search((spec, decode_spec(config), True), params, encoded, None)[0]
        )

    settings, rows = train_spec(config), np.arange(2, dtype=np.int32)
    step = make_step(spec, make_optimizer(spec, settings, 9), seed=0, average=settings.average)
    batch = Batch(inputs, np.tile(np.arange(4, dtype=np.int32), (2, 1)), rows, rows >= 0)
    if parts.packs_sentences(spec):
        batch = PackedBatches(Split.of([random_tokens(3)] * 8), settings).at(0, range(8))
    arguments = *loop.snapshot_shapes(spec, settings)[:2], batch, np.int32(0)
    sharded = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), arguments)
    for function, given in ((order, (inventory(spec).shapes, inputs)), (step.__wrapped__, sharded)):
        leaves, structure = jax.tree.flatten(given)
        assert_lowers(jax.jit(functools.partial(on_leaves, function, structure)), *leaves)


def test_berson_encodes_the_same_with_all_its_rounds_at_once():
    spec = tiny_spec(sentence_encoder="bert_pairs", bert=frozen_spec().bert)
    tokens = jax.tree.map(lambda x: x[0], pack([random_tokens(4)], 5, 32))
    arguments = random_params(spec), tokens, jax.random.key(0)

    def encode(spec, params, tokens, key):
        return model.apply(spec, params, lambda bound: bound.encode(tokens), key)

    def encode_on(device):
        with as_on(device):
            traced = jax.jit(functools.partial(encode, spec)).trace(*arguments)
        return traced.lower().compile()(*arguments), str(traced.jaxpr).count("scan[")

    (by_round, cpu_scans), (at_once, gpu_scans) = encode_on(backend.cpu()), encode_on(backend.GPU)
    assert gpu_scans == cpu_scans - 1
    np.testing.assert_allclose(at_once.sentences, by_round.sentences, atol=1e-5)
    np.testing.assert_allclose(at_once.relations, by_round.relations, atol=1e-5)


def on_leaves(function, structure, *leaves):
    return jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))


def test_a_pods_serial_steps_and_reduced_bytes_are_counted_from_the_program():
    def step(x):
        inner = jax.lax.scan(lambda y, _: (2 * y, None), x, length=5)[0]
        return jax.lax.psum((inner, x[0]), "devices")

    traced = jax.jit(jax.pmap(step, "devices")).trace(np.ones((jax.device_count(), 7), "f4"))
    assert pod.serial_steps(traced.jaxpr) == 5
    assert pod.all_reduced_bytes(traced.lower().as_text()) == 4 * (7 + 1)


def test_only_a_cpu_gets_the_fractions():
    queries, keys, vector = (np.random.default_rng(0).random(x, "f4") for x in ((3, 8), (4, 8), 8))
    for device in (backend.cpu(), backend.GPU):
        function = jax.jit(lambda *arrays: additive(*arrays, shared=True))
        with as_on(device):
            assert (
                "tanh" in function.lower(queries, keys, vector).as_text()
            ) == device.is_accelerator
            found = function(queries, keys, vector)
        np.testing.assert_allclose(found, np.tanh(queries[:, None] + keys) @ vector, rtol=1e-5)


@pytest.mark.parametrize(
    "spec",
    [
        tiny_spec(direction="both", partner="gold"),
        tiny_spec(sentence_encoder="bert_one_pass", bert=frozen_spec().bert),
        frozen_spec(),
    ],
    ids=["boid", "one_sequence", "frozen_pairs"],
)
def test_an_accelerators_buckets_and_batches_give_a_cpus_orders(spec):
    queries = [Query(random_tokens(3 + seed % 3, seed)) for seed in range(9)]

    def predict_on(device):
        with as_on(device):
            predictor = Predictor(
                spec, random_params(spec, scale=0.4), DecodeSpec(3), dtype="float32"
            )
            return [each.candidates[0] for each in predictor.predict(queries)]

    for found, expected in zip(predict_on(backend.GPU), predict_on(backend.cpu()), strict=True):
        assert found.order == expected.order
        assert found.score == pytest.approx(expected.score, abs=2e-3)


def test_a_run_with_an_accelerators_choices_ends_as_a_cpus(corpus, trained, tmp_path):
    with as_on(backend.GPU):
        main(flags(corpus, tmp_path))
    assert (tmp_path / "predictions.jsonl").read_text() == (
        trained / "predictions.jsonl"
    ).read_text()
    found, expected = (
        json.loads((run / "metrics.json").read_text()) for run in (tmp_path, trained)
    )
    assert found["confidence"]["test"] == pytest.approx(expected["confidence"]["test"], abs=1e-3)


def test_only_one_module_chooses_by_the_backend():
    package = Path(boid_jax.__file__).parent
    asking = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if "default_backend" in path.read_text("utf-8")
    }
    # The benchmark also puts PyTorch on the kind of device that JAX has.
    assert {name for name in asking if not name.startswith("benchmark/")} == {"runtime/backend.py"}
