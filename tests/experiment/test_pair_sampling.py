"""Each drawn pair is checked against where its tokens say that it came from."""

import collections
import types

import numpy as np
import pytest

from boid_jax.config.spec import BertShape
from boid_jax.data.arrays import Split
from boid_jax.data.corpus import Corpus
from boid_jax.experiment.tuning.batches import PairBatches
from boid_jax.experiment.tuning.sampling import PairSampler, paragraph_weights
from boid_jax.models.encoders.pair_classifier import Relation

MARKER, LENGTH, WORDS = 0, 6, 8
TOKENIZER = types.SimpleNamespace(vocabulary=["w"] * 5000, encode=lambda x: [[MARKER]] * len(x))


def corpus(sources="a" * 40, origins=None):
    """Token 100 p + 10 s + w is word w of sentence s of paragraph p. A document has four."""
    texts = [
        [100 * p + 10 * s + np.arange(WORDS) for s in range(LENGTH)]
        for p in range(1, len(sources) + 1)
    ]
    ids = [f"{source}:{p // 4}#{p}" for p, source in enumerate(sources, 1)]
    return Corpus(TOKENIZER, {}, Split.of(texts, ids), None, None, origins or {})


def true_relation(a, b):
    scrambled = [(np.diff(x) < 0).any() for x in (a, b)]
    if any(scrambled):
        return Relation(Relation.A_SCRAMBLED - 1 + scrambled[0] + 2 * scrambled[1])
    (p, i), (q, j) = (divmod(x[0] // 10, 10) for x in (a, b))
    if p // 4 != q // 4:
        return Relation.OTHER_DOCUMENT
    if p != q:
        return Relation.LATER_PARAGRAPH if q > p else Relation.EARLIER_PARAGRAPH
    if i == j:
        return Relation.REPEATED
    return Relation((Relation.NEXT if j > i else Relation.PREVIOUS) + min(abs(j - i), 3) - 1)


def test_every_label_is_true_and_every_class_occurs():
    sampler, seen = PairSampler(corpus(), {}), collections.Counter()
    for seed in range(3000):
        a, b, relation = sampler.draw(seed)
        if MARKER in a.tokens:
            continue
        for tokens, ends in (a, b):
            if ends != (-1, -1):
                assert ends == (tokens[0] % 100 == 0, tokens[-1] % 100 // 10 == LENGTH - 1)
        expected = true_relation(a.tokens, b.tokens)
        if len(a.tokens) == len(b.tokens) == WORDS and expected != relation:
            # Between two passages of one sentence each, several may have been joined into one.
            assert (expected, relation) in ((2, 1), (5, 4))
        assert expected // 3 == relation // 3
        seen[relation] += 1
    assert set(seen) == set(Relation)
    assert seen[Relation.NEXT] == pytest.approx(seen[Relation.PREVIOUS], rel=0.15)


def test_a_corpus_gets_its_share_and_small_sources_are_favoured():
    mixed = corpus("a" * 16 + "b" * 2 + "c" * 22, {"train": ["x"] * 18 + ["y"] * 22})
    weights = paragraph_weights(mixed, {"x": 300, "y": 100})
    assert weights[:18].sum() == pytest.approx(0.75)
    assert weights[:16].sum() / weights[16:18].sum() == pytest.approx(8**0.7)


def test_a_batch_depends_on_seed_and_step_alone_and_labels_each_packed_pair():
    shape = BertShape(8, 1, 2, 8, 80, 1e-12, cls_id=-2, sep_id=-3)
    batches = PairBatches(PairSampler(corpus(), {}), shape, seed=0, steps_per_epoch=9)
    whole, half = batches.at(5, range(4)), batches.at(5, range(2, 4))
    np.testing.assert_array_equal(whole.inputs.tokens[2:], half.inputs.tokens)
    assert not np.array_equal(whole.inputs.tokens, batches.at(6, range(4)).inputs.tokens)
    labelled = whole.targets.relations.sum(-1)
    assert labelled.sum(1).tolist() == (whole.inputs.slots.max(1) + 1).tolist()
