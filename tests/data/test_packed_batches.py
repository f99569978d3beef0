"""Packed batches hold the same paragraphs, and give the same loss, as a row for each paragraph."""

import dataclasses

import jax
import numpy as np
import pytest

from boid_jax.config.spec import TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batches
from boid_jax.data.packed_batches import PackedBatches
from boid_jax.models import SENTENCE_ENCODERS, parts
from boid_jax.models.records import pack
from boid_jax.train.step import summed_loss
from tests.support import random_params, random_tokens, tiny_spec


def abstracts(count, seed=0, longest=64):
    """Every token is unlike any other, so a sentence's first token names it."""
    rng = np.random.default_rng(seed)
    lengths = np.clip(rng.poisson(4, count) + 2, 2, 20)
    sizes = np.clip(rng.gamma(5, 5.5, lengths.sum()).astype(int), 1, longest)
    return Split(np.arange(sizes.sum(), dtype=np.int32), sizes, lengths, ())


def in_true_order(batch, stop):
    for sentences, order in zip(batch.inputs.paragraphs(), batch.targets, strict=True):
        slots = order[: order.tolist().index(0)] - 1 if stop else order[: len(sentences)]
        if sentences:
            yield [sentences[slot].tolist() for slot in slots]


@pytest.mark.parametrize("noise", [0, 0.5, 1])
@pytest.mark.parametrize(("count", "batch_size"), [(300, 8), (301, 5), (3, 16)])
def test_an_epoch_holds_each_paragraph_once_with_the_right_target(noise, count, batch_size):
    split, settings = abstracts(count), TrainSpec(batch_size=batch_size, epochs=1)
    batches = PackedBatches(split, settings, noise=noise, stop=noise > 0)
    steps = batches.steps_per_epoch
    assert steps == Batches(split, settings).steps_per_epoch
    expected = sorted([ids.tolist() for ids in split[i]] for i in range(count))
    epochs = [[batches.at(e * steps + i, range(batch_size)) for i in range(steps)] for e in (0, 9)]
    found = [[p for batch in epoch for p in in_true_order(batch, noise > 0)] for epoch in epochs]
    assert sorted(found[0]) == sorted(found[1]) == expected
    assert all(batch.real.any() for batch in epochs[0])
    assert sum(batch.real.sum() for batch in epochs[0]) == count
    if count > batch_size:
        assert found[0] != found[1]
        sentences = sum((batch.inputs.rows.sizes > 0).sum() for batch in epochs[0])
        assert (sentences - split.lengths.sum()) / count == pytest.approx(noise, abs=0.1)


def test_every_order_of_the_sentences_is_equally_likely():
    batches = PackedBatches(Split.of([[[1], [2], [3]]] * 600), TrainSpec(batch_size=600))
    _, counts = np.unique(batches.at(0, range(600)).targets, axis=0, return_counts=True)
    assert len(counts) == 6 and counts.min() > 70


@pytest.mark.parametrize(("batch_size", "devices"), [(32, 1), (16, 1), (256, 16)])
def test_rows_are_short_and_little_is_padding(batch_size, devices):
    split, settings = abstracts(8000), TrainSpec(batch_size=batch_size, shapes=3, epochs=1)
    batches = PackedBatches(split, settings, devices=devices)
    epoch = [batches.at(step, range(batch_size)) for step in range(batches.steps_per_epoch)]
    shapes = {(batch.inputs.rows.ids.shape, batch.targets.shape) for batch in epoch}
    padding = 1 - split.token_counts.sum() / sum(batch.inputs.rows.ids.size for batch in epoch)
    assert len(shapes) == 3 and batches.width <= 2 * 64
    assert padding == pytest.approx(batches.padding) and padding < 0.1


def test_the_devices_decide_only_where_tokens_lie():
    split, settings = abstracts(200), TrainSpec(batch_size=8, seed=1)

    def seen(batch):
        sentences = [[s.tolist() for s in each] for each in batch.inputs.paragraphs()]
        return list(zip(sentences, batch.targets.tolist(), strict=True))

    whole = seen(PackedBatches(split, settings).at(40, range(8)))
    quarters = PackedBatches(split, settings, devices=4)
    quarters.at(3, range(8))
    assert [x for i in (0, 2, 4, 6) for x in seen(quarters.at(40, range(i, i + 2)))] == whole
    other = PackedBatches(split, dataclasses.replace(settings, seed=2))
    assert seen(other.at(40, range(8))) != whole


@pytest.mark.parametrize(
    "changes",
    [
        {"direction": "both", "partner": "gold"},
        {"sentence_encoder": "cbow", "paragraph_encoder": "lstm", "stop": True},
        {"sentence_encoder": "cnn", "paragraph_encoder": "topic", "topics": 3},
        {"sentence_encoder": "cohesion", "paragraph_encoder": "cohesion", "decoder": "paired"},
    ],
)
def test_the_loss_and_its_gradient_are_those_of_a_row_for_each_paragraph(changes):
    spec = tiny_spec(**changes)
    split = Split.of([random_tokens(2 + seed % 4, seed) for seed in range(7)])
    packed = PackedBatches(split, TrainSpec(batch_size=8), stop=spec.stop).at(0, range(8))
    plain = packed._replace(inputs=pack(packed.inputs.paragraphs(), 5, 30))
    gradient = jax.jit(jax.value_and_grad(lambda weights, x: summed_loss(spec, weights, x)))
    ours, expected = (gradient(random_params(spec, scale=0.4), x) for x in (packed, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, expected)


def test_an_encoder_that_may_look_across_sentences_is_not_packed(monkeypatch):
    class Centred(SENTENCE_ENCODERS["bilstm"]):
        def pool(self, words, tokens):
            return super().pool(words - words.mean(0), tokens)

    monkeypatch.setitem(SENTENCE_ENCODERS, "centred", Centred)
    assert parts.packs_sentences(tiny_spec())
    assert not parts.packs_sentences(tiny_spec(sentence_encoder="centred"))
    assert not parts.packs_sentences(tiny_spec(relatedness=True))
