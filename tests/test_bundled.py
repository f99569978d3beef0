"""The two bundled models, as shipped. The texts are model-written."""

import dataclasses

import numpy as np
import pytest

from boid_jax import Orderer
from boid_jax.experiment import start
from boid_jax.store.saved import BUNDLED
from tests.experiment.test_plan import resolved

LOOP = [
    "The kit makes baking easy.",
    "It makes baking easy for you.",
    "It also makes baking very easy for you.",
]
ABSTRACT = [
    "Forecasting river floods is a long-standing problem.",
    "However, existing models ignore the shape of the basin.",
    "In this paper, we propose a model that learns from upstream gauges.",
    "Experiments on three benchmarks show that it halves the error.",
]
CHORES = ["water the plants", "call the bank", "paint the fence", "read the post", "wash the car"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday"]


@pytest.fixture(scope="module")
def general():
    return Orderer.load()


def test_the_default_model_is_under_20_mb():
    assert sum(path.stat().st_size for path in BUNDLED.glob("*.*")) < 20e6


@pytest.mark.parametrize(
    "text",
    [
        [f"Step {number}: {chore}." for number, chore in enumerate(CHORES, 1)],
        [f"On {day} I had to {chore}." for day, chore in zip(DAYS, CHORES, strict=False)],
        [f"In {1990 + 7 * i} they began to {chore}." for i, chore in enumerate(CHORES[:4])],
    ],
    ids=["steps", "days", "years"],
)
def test_labels_that_spell_out_the_order_are_followed(general, text):
    assert general.order(text[::-1]).sentences == text


def test_the_inputs_order_changes_nothing(general):
    one, other = (general.order(text) for text in (ABSTRACT, ABSTRACT[::-1]))
    assert one.sentences == other.sentences == ABSTRACT
    assert one.confidence == pytest.approx(other.confidence, abs=1e-4)


def test_nonsense_is_less_coherent_than_a_good_text(general):
    nonsense = ["Blue of the seven ran spoon.", "Quickly under cheese a a.", "Not lamp so were."]
    good, bad = (general.check(text).coherence for text in (ABSTRACT, nonsense))
    assert good > bad


@pytest.mark.parametrize("seed", range(3))
def test_word_salad_is_not_coherent(general, seed):
    rng = np.random.default_rng(seed)
    salad = [" ".join(rng.permutation(sentence.split())) for sentence in ABSTRACT]
    assert general.check(salad).coherence < 0.5


@pytest.mark.parametrize("text", [[ABSTRACT[0]] * 4, [*ABSTRACT, ABSTRACT[2]], LOOP])
def test_a_repeated_sentence_is_not_coherent(general, text):
    assert general.check(text).coherence < 0.5 < general.check(ABSTRACT).coherence


def test_the_fast_model_orders_an_abstract_and_cannot_check():
    fast = Orderer.load(fast=True)
    assert fast.order(ABSTRACT[::-1]).sentences == ABSTRACT
    with pytest.raises(ValueError, match="no head for intruders"):
        fast.check(ABSTRACT)


def test_in_integers_neither_company_nor_the_inputs_order_matters():
    fast = Orderer.load(fast=True, dtype="int8")
    alone = fast.order(ABSTRACT)
    among = fast.order_batch([ABSTRACT[:2], ABSTRACT[::-1], ABSTRACT[1:]])[1]
    assert alone.sentences == among.sentences == ABSTRACT
    assert alone.confidence == pytest.approx(among.confidence, abs=1e-5)


@pytest.mark.parametrize(("preset", "fast"), [("attnet_boid", False), ("best", True)])
def test_a_run_can_start_from_either(preset, fast):
    config = resolved(f"configs/custom.py:{preset}", "train.init_from=bundled")
    origin, model = start.find_initialisation(config), Orderer.load(fast=fast).model
    size = model.spec.vocab_size
    assert dataclasses.replace(origin.spec, vocab_size=size, dtype=model.spec.dtype) == model.spec
    for path, value in model.params.items():
        np.testing.assert_array_equal(origin.saved.params[path], value)
