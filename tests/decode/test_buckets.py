"""How many programs there are, and that their shapes change no result."""

import functools
import gc
import itertools
import math

import jax
import numpy as np
import pytest
from scipy.special import softmax

from boid_jax.config.spec import DecodeSpec
from boid_jax.decode import buckets, device_steps
from boid_jax.decode import predictor as predictor_module
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.nn.additive import additive
from boid_jax.nn.layers import attend
from boid_jax.runtime import jit_cache
from tests.support import (
    compilations,
    frozen_spec,
    random_paragraph,
    random_params,
    random_tokens,
    tiny_spec,
)

ONE_PASS = frozen_spec(sentence_encoder="bert_one_pass", max_tokens=64)


def test_a_small_file_needs_few_programs():
    searches = {buckets.choose(ONE_PASS, DecodeSpec(), n, 20, 20) for n in range(2, 41)}
    assert searches == {(size, 1, True, 1) for size in (8, 16, 32, 64)}
    assert len({buckets.encoder_shape(ONE_PASS, n, 30 * n) for n in range(2, 41)}) <= 12


@pytest.mark.parametrize(
    "spec", [ONE_PASS, tiny_spec(), frozen_spec(sentence_encoder="bert_pairs")]
)
def test_every_paragraph_fits_its_shape(spec):
    for n, size in itertools.product(
        [*range(1, 140), 300], (1, spec.max_tokens // 2, spec.max_tokens)
    ):
        sentences, tokens = buckets.encoder_shape(spec, n, n * size)
        assert n <= sentences and n * size <= tokens <= sentences * spec.max_tokens


@pytest.mark.parametrize(
    ("spec", "unrolled_from"),
    [
        (tiny_spec(sentence_encoder="cbow", direction="both", partner="gold"), 0),
        (tiny_spec(sentence_encoder="cbow", stop=True), math.inf),
        (frozen_spec(sentence_encoder="bert_one_pass"), 0),
    ],
    ids=["both_batched", "encoder_batched", "search_batched"],
)
def test_batches_give_what_one_paragraph_gives_and_stay_on_the_device(
    spec, unrolled_from, monkeypatch
):
    """An `Encoded` that had been to the host would be an implicit transfer on its way back."""
    predictor = Predictor(spec, random_params(spec, scale=0.4), DecodeSpec(3))
    predictor.canonical_order = True
    paragraphs = [random_tokens(2 + seed % 3, seed) for seed in range(130)]
    queries = [Query(each, precedes=np.eye(len(each), k=2, dtype=bool)) for each in paragraphs]
    monkeypatch.setattr(predictor_module, "parallel_map", lambda f, x: list(map(f, x)))
    with jax.transfer_guard("disallow"):
        alone = [predictor.predict([query])[0] for query in queries]
        monkeypatch.setattr(buckets, "_WORK_THAT_REPAYS_COMPILING", unrolled_from)
        together = predictor.predict(queries)
    for one, other in zip(alone, together, strict=True):
        assert [c.order for c in one.candidates] == [c.order for c in other.candidates]
        assert one.candidates[0].score == pytest.approx(other.candidates[0].score, abs=1e-4)

    encoded = predictor.encode_one(queries[0]).encoded
    with jax.transfer_guard("disallow"), pytest.raises(Exception, match="host-to-device"):
        predictor.search(jax.device_get(encoded), None, compact=True)


def test_the_search_multiplies_in_full_float32_whatever_the_backends_default():
    spec = tiny_spec(direction="both", partner="gold")
    paragraphs = jax.tree.map(lambda x: x[None], random_paragraph(3, 4))
    search = jax.jit(functools.partial(device_steps.search, (spec, DecodeSpec(2), True)))
    with jax.default_matmul_precision("default"):
        traced = search.trace(random_params(spec), paragraphs, None)
    program = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert program.count("precision = [HIGHEST, HIGHEST]") == program.count("dot_general") > 0


def test_only_the_executables_used_last_are_kept(monkeypatch):
    monkeypatch.setattr(jit_cache, "_lookup", functools.lru_cache(2)(jit_cache._lookup.__wrapped__))

    def scale(factor, x):
        return factor * x

    def live():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    before = live()
    for factor in (1, 2, 3, 2, 4):
        assert jit_cache.run(scale, factor, np.ones(2)).tolist() == [factor] * 2
    assert live() == before + 2
    with compilations() as events:
        jit_cache.run(scale, 2, np.ones(2))
    assert not events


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
    batch = buckets.choose(spec, decode, 40, math.inf, math.inf).batch
    paragraphs = jax.tree.map(lambda x: np.stack([x] * batch), random_paragraph(40, 40, width=300))
    search = jax.jit(functools.partial(device_steps.search, (spec, decode, False)))
    program = search.lower(random_params(spec), paragraphs, None).compile()
    assert program.memory_analysis().temp_size_in_bytes < 400e6  # Four may run at once.
