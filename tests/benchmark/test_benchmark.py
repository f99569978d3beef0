"""The benchmark's baselines and files. No test here asserts a time."""

import functools
import importlib.util
import json
import types

import flax.linen as nn
import jax
import numpy as np
import pytest

from boid_jax.benchmark import (
    core,
    decoders,
    measure,
    report,
    time_decoders,
    trained_models,
    training,
    workload,
)
from boid_jax.benchmark.literal import literal
from boid_jax.config.loading import load_config
from boid_jax.config.spec import TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.main import main
from boid_jax.models import DECODERS
from boid_jax.nn import PointerDecoder
from scripts import published
from scripts.tables import speed
from tests.support import random_params, random_tokens, tiny_spec


@pytest.mark.parametrize(
    "name",
    [
        "literal",
        pytest.param("torch_loop", marks=pytest.mark.reference),
        pytest.param("torch_batched", marks=pytest.mark.reference),
    ],
)
def test_baselines_return_our_orders(name):
    make = literal
    if name != "literal":
        make = getattr(importlib.import_module("boid_jax.benchmark.pytorch_pointers"), name)
    model = workload.registered("boid" if name == "literal" else "one_way", 12, seed=0)
    groups = workload.random_groups([2, 3, 9] * 10, 12, np.random.default_rng(0))
    for found, expected in zip(
        make(model, 4, True)(groups), workload.ours(model, 4, True)(groups), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("whole_model", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_benchmark_writes_its_files_and_notes_a_missing_torch(
    whole_model, request, tmp_path, capsys, monkeypatch
):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "torch" else find_spec(name, *rest),
    )
    settings = {
        "sentences": 3,
        "beams": 2,
        "size": 8,
        "repeats": 2,
        "seconds": 0.001,
    }
    if whole_model:
        settings["model"] = request.getfixturevalue("trained")
    main(
        [
            "--config=configs/nips.py",
            "--mode=benchmark",
            f"--workdir={tmp_path}",
            *(f"--config.benchmark.{k}={v}" for k, v in settings.items()),
        ]
    )
    results = json.loads((tmp_path / "benchmark.json").read_text())
    cells = [
        (r["decoder"], r["implementation"], r["sentences"], r["beam"], r["same_orders"])
        for r in results["rows"]
    ]
    assert cells == [
        ("one_way", "boid_jax", 3, 2, 1),
        ("boid", "boid_jax", 3, 2, 1),
        ("boid", "literal", 3, 2, 1),
    ]
    if whole_model:
        assert {"ordering_latency_ms", "training_paragraphs_per_second"} <= set(results["model"])
    assert (tmp_path / "benchmark.png").read_bytes().startswith(b"\x89PNG")
    assert "torch is not installed" in capsys.readouterr().out


@pytest.mark.parametrize("name", [*DECODERS, "relational_boid", "topic_boid"])
def test_every_registered_decoder_gets_what_it_needs(name):
    subject = workload.registered(name, 8, seed=0)
    groups = workload.random_groups([3], 8, np.random.default_rng(0))
    ((order,),) = workload.ours(subject, 2, batched=False)(groups)
    assert sorted(order) == [0, 1, 2]
    assert ("interaction/gate" in subject.params) == name.endswith("_boid")


def test_a_flax_module_is_timed_beside_ours_and_compared_with_them():
    mine = {"gru": PointerDecoder(nn.GRUCell(8), "forward")}
    rows = time_decoders(mine, size=8, sentences=[3], beams=[2], repeats=1)
    assert [(row["decoder"], row["device"]) for row in rows] == [
        (name, "cpu") for name in ("one_way", "boid", "gru")
    ]
    one_way, boid, gru = (row["ms_per_paragraph"] for row in rows)
    found = {(row["ours"], row["against"]): row["speedup"] for row in report.speedups(rows)}
    assert found == pytest.approx({("gru", "one_way"): one_way / gru, ("gru", "boid"): boid / gru})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sentences": [1]}, "sentences is .* numbers from 2, mixed"),
        ({"sentences": ["5,10"]}, "sentences is .* numbers from 2, mixed"),
        ({"beams": []}, "beams is .* numbers from 1"),
        ({"beams": [1.5]}, "beams is .* numbers from 1"),
        ({"repeats": 0}, "repeats"),
    ],
)
def test_time_decoders_refuses_a_setting_that_is_out_of_range(settings, message):
    with pytest.raises(ValueError, match=message):
        time_decoders({}, **settings)


@pytest.mark.parametrize(
    ("flag", "allowed"),
    [
        ("sentences=5,1", "numbers from 2, mixed"),
        ("beams=mixed", "numbers from 1"),
        ("implementations=3", "boid_jax, torch_batched, torch_loop, literal, partners"),
    ],
)
def test_a_wrong_list_is_refused_with_what_it_may_hold(flag, allowed):
    flags = ["--config.benchmark.decoders=", f"--config.benchmark.{flag}"]
    with pytest.raises(ValueError, match=f"it takes {allowed}, separated by commas"):
        decoders.read_grid(load_config("configs/nips.py", flags))


def test_an_accelerators_peak_memory_is_not_repeated_from_an_earlier_row(monkeypatch):
    stats = {"bytes_in_use": 2**20, "peak_bytes_in_use": 2**20}
    device = types.SimpleNamespace(memory_stats=lambda: dict(stats))
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    rows = [{"device": "H100"}, {"device": "H100"}]
    for row in rows:
        with measure.peak_memory(row):
            stats["peak_bytes_in_use"] = 9 * 2**20
    assert [row["peak_memory_mb"] for row in rows] == [8, None]


@pytest.mark.reference
@pytest.mark.parametrize(
    ("optimizer", "boid"),
    [("adamw", {}), ("adadelta", {}), ("adamw", {"direction": "both", "partner": "gold"})],
)
def test_attnet_in_pytorch_has_our_loss(optimizer, boid):
    spec = tiny_spec(layers=2, word_dropout=0.1, **boid)
    split = Split.of([random_tokens(2 + seed % 4, seed) for seed in range(7)])
    settings = TrainSpec(batch_size=4, optimizer=optimizer)
    _, theirs = training.time_steps(spec, random_params(spec), settings, 1, split, with_torch=True)
    assert theirs["loss"] == pytest.approx(theirs["our_loss"], rel=1e-4)


@pytest.mark.reference
def test_the_cores_pointer_in_pytorch_gives_our_numbers():
    from boid_jax.benchmark.pytorch_pointers import torch_jobs

    decoder, variables = core.untrained("one_way", 8, jax.random.key(0))
    variables = jax.tree.map(lambda x: 3 * x + 0.1, variables)
    ours, theirs = core.our_jobs(decoder, variables, 3), torch_jobs(variables, 3)
    problems = core.random_problems(4, 6, 8, np.random.default_rng(0))
    close = functools.partial(np.testing.assert_allclose, atol=1e-4)

    loss, (by_weights, by_items) = ours["gradient"](problems)
    their_loss, (by_their_weights, by_their_items) = theirs["gradient"](problems)
    close(their_loss, loss)
    close(by_their_items.cpu(), by_items)
    for name, gradient in by_weights["params"]["pointer"].items():
        close(by_their_weights[name].cpu(), gradient)
    recurrent = [by_weights["params"]["forward"][f"h{gate}"]["kernel"].T for gate in "ifgo"]
    close(by_their_weights["lstm.weight_hh_l0"].cpu(), np.concatenate(recurrent))

    for found, expected in zip(theirs["top_k"](problems), ours["top_k"](problems), strict=True):
        close(found, expected)

    # Their samples of one set have our log probabilities, and come that often.
    items = problems.items[0, :3]
    drawn, log_probs = theirs["sample"](problems._replace(items=np.tile(items, (20_000, 1, 1))))
    distinct, first, counts = np.unique(drawn, axis=0, return_index=True, return_counts=True)
    expected = jax.vmap(decoder.apply(variables, items).log_prob)(distinct)
    close(log_probs[first], expected)
    np.testing.assert_allclose(counts / len(drawn), np.exp(expected), atol=0.02)


def test_the_cores_timings_become_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr(core, "WIDTH", 4)
    monkeypatch.setattr(measure, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(measure, "matmul_gflops", lambda: 1.0)
    monkeypatch.setattr(published, "MEASUREMENTS", tmp_path)
    monkeypatch.setattr("boid_jax.runtime.memory.keep_freed_memory", lambda: None)
    settings = {"core": 2, "decoders": "", "implementations": "boid_jax", "seconds": 0.001}
    flags = [f"--config.benchmark.{key}={value}" for key, value in settings.items()]
    main(["--config=configs/nips.py", "--mode=benchmark", f"--workdir={tmp_path}", *flags])
    rows = json.loads((tmp_path / "benchmark.json").read_text())["core"]
    assert [(row["job"], row["decoder"]) for row in rows] == [
        (job, decoder) for job in core.JOBS for decoder in ("one_way", "boid")
    ]

    ours = [row for row in rows if row["decoder"] == "one_way"]
    slower = [r | {"implementation": "torch", "ms_per_batch": 3 * r["ms_per_batch"]} for r in ours]
    (tmp_path / "core.json").write_text(json.dumps({"core": rows + slower}))
    header, *table = speed.core()
    assert [line[header.index("Times as fast")] for line in table] == ["3.0"] * len(core.JOBS)


def test_the_accelerator_report_keeps_its_rows_when_it_is_cut_short(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(trained_models, "time_model", interrupt)
    entry = "cbow_ptr+paper+model.hidden_size=8+model.embedding_size=4+train.batch_size=2"
    settings = {"sentences": 3, "beams": 1, "size": 8, "repeats": 1, "seconds": 0.001}
    settings |= {"decoders": "one_way", "implementations": "boid_jax", "training": entry}
    flags = [f"--config.benchmark.{key}={value}" for key, value in settings.items()]
    source = "--config=configs/accelerator_report.py"
    with pytest.raises(SystemExit):
        main([source, "--mode=benchmark", f"--workdir={tmp_path}", *flags])
    results = json.loads((tmp_path / "benchmark.json").read_text())
    assert len(results["rows"]) == 1
    (row,) = results["training"]
    assert (row["preset"], row["batch_size"]) == (entry, 2 * jax.local_device_count())
    assert row["gflops"] > 0 and row["matmul_gflops"] > 0


def test_products_are_counted_for_each_step_of_a_scan_and_for_the_gradient():
    def loss(weights, x):
        return jax.lax.scan(lambda x, _: (jax.numpy.tanh(x @ weights), None), x, length=7)[0].sum()

    arguments = np.ones((5, 5), np.float32), np.ones((3, 5), np.float32)
    forward = 7 * 2 * 3 * 5 * 5
    for function, flops in (jax.jit(loss), forward), (jax.grad(loss, (0, 1)), 3 * forward):
        assert training.product_flops(jax.make_jaxpr(function)(*arguments).jaxpr) == flops


@pytest.mark.slow
@pytest.mark.reference
def test_the_encoders_are_timed_beside_their_peers(tmp_path):
    (tmp_path / "text.txt").write_text("It rained. We left.\n\nOne. Two. Three.\n")
    peers = importlib.import_module("scripts.peers")
    rows = list(peers.rows(trained_models.first_paragraphs(str(tmp_path / "text.txt")), repeats=1))
    assert {(r["encoder"], r["implementation"]) for r in rows if r["dtype"] == "float32"} == {
        (encoder, name) for encoder in ("fast", "default") for name in ("boid_jax", "torch")
    }


def test_speedups_are_geometric_means_over_complete_comparisons():
    rows = [
        {
            "decoder": "boid",
            "implementation": name,
            "sentences": n,
            "beam": k,
            "device": "cpu",
            "ms_per_paragraph": k if name == "literal" else 1,
        }
        for name in ("boid_jax", "literal")
        for n in (5, 10, "mixed")
        for k in (16, 64)
    ]
    assert [found["speedup"] for found in report.speedups(rows)] == [pytest.approx(32)]
    assert report.speedups(rows[1:]) == []


@pytest.mark.parametrize(("kept", "timed"), [(0, 6), (2, 2), (9, 6)])
def test_a_backbone_is_timed_with_the_layers_that_a_run_would_keep(kept, timed):
    config = training.preset_config(f"berson+model.pretrained_layers={kept}")
    assert training._bert_shape(config).layers == timed
