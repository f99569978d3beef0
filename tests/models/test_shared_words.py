"""The relations of shared words, against literal loops, and the presets that use them."""

import itertools
import random

import jax
import numpy as np
import pytest

from boid_jax import Orderer
from boid_jax.analysis.saliency import word_saliency
from boid_jax.main import main
from boid_jax.models import model
from boid_jax.models.encoders import cohesion
from boid_jax.models.records import pack
from tests.support import NOUNS, flags, random_params, random_tokens, tiny_spec, write_jsonl

COHESION = {"sentence_encoder": "cohesion", "paragraph_encoder": "cohesion", "decoder": "paired"}


@pytest.mark.parametrize("seed", range(3))
def test_counts_and_relations_are_those_of_literal_loops(seed):
    rng, paragraphs, n = np.random.default_rng(seed), 2, 3
    stems, owners = rng.integers(5, size=40), rng.integers(paragraphs * n + 1, size=40)
    marks = rng.normal(size=(40, 4)).astype(np.float32)
    groups = cohesion.group_by_stem(stems, owners, paragraphs, n)

    def holding(stem, sentence):
        return np.flatnonzero((stems == stem) & (owners == sentence) & (stems != 0))

    sums, others = np.zeros((paragraphs, n, n, 2)), np.zeros(40, int)
    for paragraph, (i, j) in itertools.product(range(2), itertools.permutations(range(n), 2)):
        for token in np.flatnonzero(owners == paragraph * n + i):
            if len(same := holding(stems[token], paragraph * n + j)):
                sums[paragraph, i, j] += marks[token, :2] * marks[same, 2:].mean(0)
                others[token] += 1
    expected = np.arcsinh(np.concatenate([sums, sums.swapaxes(1, 2)], -1))
    np.testing.assert_array_equal(groups.other_sentences, others)
    np.testing.assert_allclose(cohesion.relate(groups, marks, paragraphs), expected, atol=1e-5)


def test_words_match_by_their_first_five_letters_and_the_unknown_word_never():
    stems = cohesion.stems_of(["[PAD]", "[UNK]", "model", "modelling", "mode"], unknown=1)
    assert stems[1] == cohesion.NO_STEM and stems[2] == stems[3] != stems[4]
    assert cohesion.NO_STEM not in stems[2:]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_encoders_are_blind_to_the_inputs_order(dtype):
    spec = tiny_spec(**COHESION, dtype=dtype)
    sentences, order = random_tokens(4), [2, 0, 3, 1]
    batch = pack([sentences, [sentences[i] for i in order]], 4, 30)
    params = jax.device_put(random_params(spec, scale=0.3))
    found = jax.jit(jax.vmap(lambda tokens: model.encode(spec, params, tokens)))(batch)
    tolerance = 1e-4 if dtype == "float32" else 0.1
    assert abs(found.relations).max() > 0.01
    np.testing.assert_allclose(found.start[0], found.start[1], atol=tolerance)
    for pairs in (found.before, found.follows):
        np.testing.assert_allclose(pairs[0][np.ix_(order, order)], pairs[1], atol=tolerance)


def test_no_array_grows_with_the_square_of_the_tokens():
    spec, tokens = tiny_spec(**COHESION), 1009
    paragraph = jax.tree.map(lambda x: x[0], pack([random_tokens(4)], 4, tokens))
    program = jax.jit(model.encode, static_argnums=0).lower(spec, random_params(spec), paragraph)
    assert f"<{tokens}x" in program.as_text() and f"{tokens}x{tokens}" not in program.as_text()


def chains(count, seed):
    """Each sentence starts with the word that ended the last. Nothing else gives the order."""
    rng = random.Random(seed)
    nouns = [rng.sample(NOUNS, 4) for _ in range(count)]
    return [[f"{a} saw {b}." for a, b in itertools.pairwise(each)] for each in nouns]


def test_fit_teaches_cohesion_an_order_of_shared_words_and_saliency_explains_it(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [{"sentences": each} for each in chains(200, 0)])
    main(flags(data, tmp_path / "run", "cohesion_boid", train__max_steps=1))
    untrained, unseen = Orderer.load(tmp_path / "run"), chains(30, seed=1)
    orderer = untrained.fit(chains(600, seed=2), epochs=12)
    assert orderer.evaluate(unseen)["pmr"] > 0.9 > untrained.evaluate(unseen)["pmr"]

    words, weights, _ = word_saliency(orderer, unseen[0], (0, 1, 2))
    assert ["".join(each) for each in words] == unseen[0]
    assert all(np.isfinite(each).all() and each.any() for each in weights)
