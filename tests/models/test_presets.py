"""Every preset, through the entry point."""

import dataclasses
import functools
import json
import random

import jax
import numpy as np
import pytest

from boid_jax import Orderer
from boid_jax.config import make_config, presets
from boid_jax.config.sections import model_spec
from boid_jax.main import main
from boid_jax.models import model as models
from boid_jax.models.records import pack
from boid_jax.store.saved import load_model
from tests.support import NOUNS, flags, random_tokens, write_jsonl

# The usual run has every preset, which includes those of the bundled models, and ATTNet under BOID.
SLOW = {f"{name}_boid" for name in presets.POINTERS} - {"attnet_boid"}
NAMES = [
    pytest.param(name, marks=[pytest.mark.slow, pytest.mark.pod] * (name in SLOW))
    for name in (*presets.PRESETS, *(f"{name}_boid" for name in presets.POINTERS))
]
READS_IN_SEQUENCE = ("cbow_ptr", "cnn_ptr", "lstm_ptr", "bert4so")


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Six paragraphs of random words, in all three splits: they can only be learned by heart."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("few")
    paragraphs = [[" ".join(rng.sample(NOUNS, 4)) for _ in range(n)] for n in (2, 2, 3, 3, 3, 3)]
    for split in ("train", "validation", "test"):
        write_jsonl(folder / f"{split}.jsonl", [{"sentences": each} for each in paragraphs])
    return folder, paragraphs


@functools.partial(jax.jit, static_argnums=0)
def step_log_probs(spec, params, tokens, order):
    paragraph = models.encode(spec, params, jax.tree.map(lambda x: x[0], tokens))
    return (
        models.orders(spec, params, paragraph).teacher_force(order, history="gold").log_probs[:, :3]
    )


@pytest.mark.parametrize("preset", NAMES)
def test_preset_overfits_survives_saving_and_ignores_padding(preset, few, tiny_bert, tmp_path):
    folder, paragraphs = few
    settings = {"train__epochs": 200, "train__eval_every": 100, "train__score_test": False}
    settings |= {"data__drop_overlap": False}
    settings |= {"model__dropout": 0, "train__learning_rate": 0.01}
    if "model.pretrained" in presets.PRESETS[preset.removesuffix("_boid")]:
        settings |= {
            "model__pretrained": tiny_bert,
            "train__freeze": "bert/norm",
        }
        settings |= {"train__pretrained_learning_rate": 0.003}
    else:
        settings |= {"model__word_dropout": 0}
    if preset == "best":
        settings |= {"model__local_layers": 1}
    if preset == "general":  # Augmentation would turn some of the six into other text.
        settings |= {"model__intruder_loss": 0}
    if preset in ("seq2seq", "slm"):  # The beam must hold every start.
        settings |= {"decode__beam_size": 6}
    if preset == "seq2seq":
        settings |= {"model__encoder_size": 32}
    main(flags(folder, tmp_path, preset, **settings))
    assert json.loads((tmp_path / "metrics.json").read_text())["validation"]["pmr"] == 1

    shuffled = [sentences[1:] + sentences[:1] for sentences in paragraphs] * 6
    results = Orderer.load(tmp_path / "model").order_batch(shuffled)
    assert [result.sentences for result in results] == paragraphs * 6
    assert all(sorted(r.indices) == list(range(len(r.sentences))) for r in results)

    # A wrong order, whose log probabilities are far from 0 and so show any change.
    saved = load_model(tmp_path)
    assert str(tmp_path.parent) not in (tmp_path / "model" / "model.json").read_text()
    sentences = [np.array(ids) for ids in saved.tokenizer.encode(paragraphs[-1])]
    run = functools.partial(step_log_probs, saved.spec, saved.params)
    tight = run(pack([sentences], 3, 12), np.array([2, 0, 1]))
    padded = pack([sentences], 5, 20)
    padded.ids[0, 12:] = 7
    np.testing.assert_allclose(run(padded, np.array([2, 0, 1, 3, 4])), tight, rtol=1e-3, atol=1e-3)
    if not preset.startswith(READS_IN_SEQUENCE):
        np.testing.assert_allclose(
            run(pack([sentences[::-1]], 3, 12), np.array([0, 2, 1])), tight, rtol=1e-3, atol=1e-3
        )


def test_the_two_directions_first_gradients_do_not_cancel():
    """With two sentences, they want exactly opposite rankings from the pointer that they share."""

    @functools.partial(jax.jit, static_argnums=0)
    def share_left(spec):
        params = models.initialise(spec, jax.random.key(0))
        tokens = pack([random_tokens(2)], 2, 12)

        def by_direction(g):
            return step_log_probs(spec, params | {"pointer/g": g}, tokens, np.arange(2)).sum(1)

        forward, backward = jax.jacrev(by_direction)(params["pointer/g"])
        return abs(forward + backward).sum() / abs(forward).sum()

    spec = dataclasses.replace(model_spec(make_config("nips", "lstm_ptr_boid")), vocab_size=30)
    plain = dataclasses.replace(spec, start_apart=False)
    assert share_left(plain) < 0.02
    assert share_left(spec) > 5 * share_left(plain)
