"""How many programs there are, and that their shapes change no result."""

import functools
import gc
import itertools
import math
import weakref

import jax
import numpy as np
import pytest
from scipy.special import softmax

from boid_jax.config.spec import DecodeSpec
from boid_jax.inference import programs, shapes
from boid_jax.inference.predictor import Predictor
from boid_jax.models.additive import additive
from boid_jax.models.layers import attend
from tests.support import random_paragraph, random_params, random_tokens, reading_spec, tiny_spec

ONE_PASS = reading_spec(sentence_encoder="bert_one_pass", max_tokens=64)


def test_a_small_file_needs_few_programs():
    searches = {shapes.for_search(ONE_PASS, DecodeSpec(), n, 20) for n in range(2, 41)}
    assert searches == {(size, 1, True) for size in (8, 16, 32, 64)}
    assert len({shapes.for_encoder(ONE_PASS, n, 30 * n, False) for n in range(2, 41)}) <= 12


@pytest.mark.parametrize(
    "spec", [ONE_PASS, tiny_spec(), reading_spec(sentence_encoder="bert_pairs")]
)
def test_every_paragraph_fits_its_shape(spec):
    for n, size in itertools.product(
        [*range(1, 140), 300], (1, spec.max_tokens // 2, spec.max_tokens)
    ):
        sentences, tokens, _ = shapes.for_encoder(spec, n, n * size, True)
        assert n <= sentences and n * size <= tokens <= sentences * spec.max_tokens


def test_a_long_files_programs_give_what_one_paragraphs_give(monkeypatch):
    spec = tiny_spec(sentence_encoder="cbow", direction="both", partner="gold")
    predictor = Predictor(spec, random_params(spec), DecodeSpec(3))
    paragraphs = [random_tokens(2 + seed % 3, seed) for seed in range(130)]
    alone = [predictor.predict([each])[0] for each in paragraphs]
    monkeypatch.setattr(shapes, "_UNROLLED_FROM", 0)
    for one, other in zip(alone, predictor.predict(paragraphs), strict=True):
        assert [c.order for c in one.candidates] == [c.order for c in other.candidates]
        assert one.candidates[0].score == pytest.approx(other.candidates[0].score, abs=1e-4)


def test_only_the_versions_used_last_are_kept():
    program = programs.Program(lambda factor, _, x: factor * x, kept=2)
    first = weakref.ref(program.version(1, {}, np.ones(2)))
    for factor in (2, 3, 2, 4):
        assert program(factor, {}, np.ones(2)).tolist() == [factor] * 2
    gc.collect()
    assert ([key[0] for key in program.versions], first()) == ([2, 4], None)


@pytest.mark.parametrize(("pairs", "size"), [(3, 7), (3, 100), (20, 300), (20, 256)])
def test_fractions_give_tanh_even_where_it_saturates(pairs, size):
    rng = np.random.default_rng(0)
    q, k = rng.normal(size=(2, pairs, size)) * rng.choice([0.3, 1, 9], (2, pairs, size))
    vector = rng.normal(size=size)
    found = additive(*(x.astype(np.float32) for x in (q, k, vector)), shared=True)
    np.testing.assert_allclose(found, np.tanh(q[:, None] + k) @ vector, atol=1e-4)


@pytest.mark.parametrize("bias_shape", [(600,), (600, 600), (1, 600, 600)])
def test_attention_in_blocks_is_attention(bias_shape):
    rng = np.random.default_rng(0)
    (q, k, v), bias = rng.normal(size=(3, 600, 4)), rng.normal(size=bias_shape)
    expected = softmax(q @ k.T / 2 + bias, -1) @ v
    np.testing.assert_allclose(attend(q, k, v, bias, 1), expected.reshape(600, 4), atol=1e-4)


@pytest.mark.slow
def test_beam_64_on_40_sentences_needs_far_less_than_2_gb():
    spec, decode = tiny_spec(direction="both", partner="gold", hidden_size=300), DecodeSpec(64)
    batch = shapes.for_search(spec, decode, 40, math.inf).batch
    paragraphs = jax.tree.map(lambda x: np.stack([x] * batch), random_paragraph(40, 40, width=300))
    search = jax.jit(functools.partial(programs._search, (spec, decode, False)))
    program = search.lower(random_params(spec), (paragraphs, None)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 400e6  # Four may run at once.
