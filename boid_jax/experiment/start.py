"""Where a run starts from: its tokenizer, its model's full spec and its first weights."""

import dataclasses
import logging
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from boid_jax.config.sections import model_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data.corpus import Corpus
from boid_jax.errors import UserError
from boid_jax.inference.saved import SavedModel, load_model
from boid_jax.models.model import Params, initialise
from boid_jax.models.weights import inventory
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.training import pretrained

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    """What is known ahead of the data. With no tokenizer here, the corpus gives one."""

    spec: ModelSpec
    tokenizer: Tokenizer | None = None
    saved: SavedModel | None = None


def find_origin(config: ConfigDict) -> Origin:
    spec = model_spec(config)
    if config.train.init_from:
        saved = load_model(config.train.init_from)
        if saved.spec.sentence_encoder != spec.sentence_encoder and not (
            saved.spec.bert and spec.pretrained
        ):
            raise UserError(
                f"train.init_from: {config.train.init_from} has the "
                f"{saved.spec.sentence_encoder} encoder and "
                f"this config has {spec.sentence_encoder}; use the preset that it was trained with"
            )
        return Origin(dataclasses.replace(spec, bert=saved.spec.bert), saved.tokenizer, saved)
    if spec.pretrained:
        shape, tokenizer = pretrained.describe_bert(spec.pretrained, spec.pretrained_layers)
        return Origin(dataclasses.replace(spec, bert=shape), tokenizer)
    return Origin(spec)


def first_weights(
    config: ConfigDict, spec: ModelSpec, corpus: Corpus, saved: SavedModel | None
) -> Params:
    fresh = jax.jit(initialise, static_argnums=0)(spec, jax.random.key(config.seed))
    params = {path: np.array(value) for path, value in fresh.items()}
    given, vocabulary = _inherited(spec, saved), corpus.tokenizer.vocabulary
    if config.data.word_vectors and not saved:
        if "sentence_encoder/words" not in params:
            raise UserError(
                f"data.word_vectors: the {spec.sentence_encoder} encoder has its own embeddings"
            )
        vectors = pretrained.load_word_vectors(
            config.data.word_vectors, vocabulary, spec.embedding_size
        )
        params["sentence_encoder/words"][list(vectors)] = list(vectors.values())
        log.info("word vectors for %d of %d words", len(vectors), len(vocabulary))
    if spec.topics and "topics/topic_words" not in given:
        from boid_jax.training.topics import fit_topics

        given["topics/topic_words"] = fit_topics(corpus.train, vocabulary, spec.topics, config.seed)
    for path, value in params.items():
        params[path] = given.get(path, value)
        if params[path].shape != value.shape:
            raise UserError(
                f"{config.train.init_from or spec.pretrained}: its {path} has shape "
                f"{params[path].shape}, "
                f"and this config needs {value.shape}"
            )
    if saved:
        count = len(params.keys() & given.keys())
        log.info("%d of %d weights come from %s", count, len(params), config.train.init_from)
    return params  # type: ignore[return-value]


def _inherited(spec: ModelSpec, saved: SavedModel | None) -> dict:
    """The weights of a saved model or a pretrained backbone, under the paths that `spec` uses."""
    given: dict = {}
    backbone: dict = {}
    if saved:
        given = dict(saved.params)
        if saved.spec.sentence_encoder != spec.sentence_encoder:
            backbone = {name: given[p] for p, name in inventory(saved.spec).pretrained.items()}
            for path, x in inventory(spec).shapes.items():
                # Two encoders may give one name to layers that have nothing in common.
                if path.startswith("sentence_encoder/") and given.get(path, x).shape != x.shape:
                    del given[path]
    elif spec.bert:
        backbone = pretrained.load_bert(spec.pretrained, spec.bert.layers)
        backbone["words"] = backbone["words"][: spec.vocab_size]
    places = inventory(spec).pretrained
    return given | {path: backbone[name] for path, name in places.items() if name in backbone}
