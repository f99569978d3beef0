"""Seq2Seq, SIM and SLM score an order as their papers do."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import log_expit

from boid_jax.decode import ranking
from boid_jax.models import model, objective
from boid_jax.models.backbones.bert import Bert
from boid_jax.models.encoders.baselines import SlmEncoder
from boid_jax.models.records import pack
from tests.support import frozen_spec, random_paragraph, random_params, random_tokens, tiny_spec

TABLE = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)


def adjacent(order):
    return sum(TABLE[pair] for pair in itertools.pairwise(order))


def judged(order):
    pairs = itertools.combinations(order, 2)
    return sum(log_expit((TABLE[i, j] - TABLE[j, i]) / 2) for i, j in pairs)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("score", [adjacent, judged])
def test_a_wide_beam_ranks_all_orders_by_the_papers_score(score, direction):
    spec, paragraph = tiny_spec(decoder=score.__name__, direction=direction), random_paragraph(4, 6)
    pairs = paragraph.mask[:, None] & paragraph.mask & ~np.eye(6, dtype=bool)
    paragraph = paragraph._replace(follows=TABLE, before=TABLE, pairs=pairs)
    found = jax.jit(lambda p: model.orders(spec, {}, p).beams(24, compact=True))(paragraph)
    orders, scores = zip(*ranking.live(found.orders[0], found.scores[0], 4, False), strict=True)
    assert list(orders) == sorted(itertools.permutations(range(4)), key=score, reverse=True)
    assert np.ptp(np.subtract(scores, list(map(score, orders)))) < 1e-4
    assert max(scores) <= 0


def one(sentences, count, width):
    return jax.tree.map(lambda x: x[0], pack([sentences], count, width))


def test_seq2seq_trains_what_it_scores():
    """Two orders of a pair differ in loss by as much as in score: the language model cancels."""
    spec = tiny_spec(sentence_encoder="seq2seq", decoder="adjacent", dropout=0.0)
    params, (a, b) = jax.device_put(random_params(spec, 1, scale=1.0)), random_tokens(2, 1)
    tokens = one([a, b], 3, 14)
    follows = np.array(jax.jit(model.encode, static_argnums=0)(spec, params, tokens).follows)
    loss = jax.jit(objective.loss, static_argnums=0)
    first, second = (loss(spec, params, tokens, np.array(o)) for o in ([0, 1, 2], [1, 0, 2]))
    assert abs(first - second) > 0.01
    assert 2 * float(second - first) == pytest.approx(follows[0, 1] - follows[1, 0], abs=1e-3)


def test_slm_reads_each_sentence_as_sentence_bert_would():
    spec, sentences = frozen_spec(sentence_encoder="slm", decoder="adjacent"), random_tokens(3)
    weights = jax.device_put(model._variables(random_params(spec))["params"]["sentence_encoder"])
    found = SlmEncoder(spec).apply(
        {"params": weights}, jax.device_put(one(sentences, 4, 20)), 0.0, method="sentence_bert"
    )
    ids = np.array([spec.bert.cls_id, *sentences[1], spec.bert.sep_id])
    inputs = weights["bert"]["words"][ids], np.arange(len(ids)), 0 * ids, lambda _: 0.0 * ids
    alone = Bert(spec.bert, spec.vocab_size).apply({"params": weights["bert"]}, *inputs)
    np.testing.assert_allclose(found[1], alone.mean(0), atol=1e-4)
