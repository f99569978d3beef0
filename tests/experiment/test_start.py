import dataclasses
import types

import numpy as np

from boid_jax.config import make_config
from boid_jax.config.sections import model_spec
from boid_jax.config.spec import DecodeSpec
from boid_jax.experiment import start
from boid_jax.inference import precision
from boid_jax.inference.saved import SavedModel, load_model, locate, save_model
from boid_jax.inference.store import stored_reader
from boid_jax.models.weights import inventory
from boid_jax.training.pretrained import load_bert
from tests.support import TINY, random_tokens


def begin(preset, **settings):
    config = make_config("custom", preset)
    config.update_from_flattened_dict(TINY | settings)
    spec, tokenizer, saved = start.find_origin(config)
    spec = dataclasses.replace(spec, vocab_size=len(tokenizer.vocabulary))
    weights = start.first_weights(config, spec, types.SimpleNamespace(tokenizer=tokenizer), saved)
    return SavedModel(spec, weights, tokenizer, DecodeSpec(), (0.0, 1.0, 0.0, 0.0))


def backbone(model):
    return {p.partition("/bert/")[2]: x for p, x in model.params.items() if "/bert/" in p}


def test_a_backbone_comes_from_its_files_or_from_a_model_with_another_encoder(tiny_bert, tmp_path):
    settings = {"model.pretrained": str(tiny_bert), "model.pretrained_layers": 2}
    first = begin("berson", **settings)
    np.testing.assert_equal(backbone(first), load_bert(str(tiny_bert), 2))

    tuned = dataclasses.replace(first, params={p: x + 1 for p, x in first.params.items()})
    save_model(tmp_path, tuned)
    second = begin("bert4so", **settings, **{"train.init_from": str(tmp_path)})
    assert second.spec.sentence_encoder != tuned.spec.sentence_encoder
    np.testing.assert_equal(backbone(second), backbone(tuned))


def test_a_new_model_over_the_default_backbone_shares_its_stored_readings(monkeypatch):
    default = load_model(locate(None))
    paths = [path for path in inventory(default.spec).pretrained if "input_sizes" not in path]
    monkeypatch.setattr(start, "_inherited", lambda *_: {p: default.params[p] for p in paths})
    monkeypatch.setattr(start.PairReader, "read", lambda *_: [np.ones((2, 3))])
    monkeypatch.setattr(precision, "available", lambda dtype: dtype)
    config = make_config("custom", "sim")
    spec = dataclasses.replace(
        model_spec(config), bert=default.spec.bert, vocab_size=default.spec.vocab_size
    )
    corpus = types.SimpleNamespace(tokenizer=default.tokenizer, train=[random_tokens(2)])
    weights = start.first_weights(config, spec, corpus, None)
    own, shared = stored_reader(spec, weights), stored_reader(default.spec, default.params)
    assert own._store.path == shared._store.path
