import dataclasses
import types

import numpy as np

from boid_jax.config import make_config
from boid_jax.config.spec import DecodeSpec
from boid_jax.experiment import start
from boid_jax.store.bert_files import load_bert
from boid_jax.store.pretrained import find
from boid_jax.store.saved import SavedModel, save_model
from tests.support import TINY


def begin(preset, **settings):
    config = make_config("custom", preset)
    config.update_from_flattened_dict(TINY | settings)
    spec, tokenizer, saved, repository = start.find_initialisation(config)
    spec = dataclasses.replace(spec, vocab_size=len(tokenizer.vocabulary))
    weights = start.first_weights(
        config, spec, types.SimpleNamespace(tokenizer=tokenizer), saved, repository
    )
    return SavedModel(spec, weights, tokenizer, DecodeSpec(), (0.0, 1.0, 0.0, 0.0))


def backbone(model):
    return {p.partition("/bert/")[2]: x for p, x in model.params.items() if "/bert/" in p}


def test_a_backbone_comes_from_its_files_or_from_a_model_with_another_encoder(tiny_bert, tmp_path):
    settings = {"model.pretrained": str(tiny_bert), "model.pretrained_layers": 2}
    first = begin("berson", **settings)
    np.testing.assert_equal(backbone(first), load_bert(find(str(tiny_bert)), 2))

    tuned = dataclasses.replace(first, params={p: x + 1 for p, x in first.params.items()})
    save_model(tmp_path, tuned)
    second = begin("bert4so", **settings, **{"train.init_from": str(tmp_path)})
    assert second.spec.sentence_encoder != tuned.spec.sentence_encoder
    np.testing.assert_equal(backbone(second), backbone(tuned))
