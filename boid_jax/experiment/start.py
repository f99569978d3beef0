"""Where a run starts from: its tokenizer, its model's full spec and its first weights."""

import copy
import dataclasses
import logging
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.sections import model_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data.corpus import Corpus
from boid_jax.errors import UserError
from boid_jax.inference import precision, quantisation
from boid_jax.inference.readings import Pair, PairReader, texts_of
from boid_jax.inference.saved import SavedModel, load_model, locate
from boid_jax.models import pairs, parts
from boid_jax.models.model import BACKBONE, Params, backbone_weights, initialise
from boid_jax.models.weights import inventory
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.training import pretrained
from boid_jax.training.word_vectors import load_word_vectors

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    """What is known ahead of the data. With no tokenizer here, the corpus gives one."""

    spec: ModelSpec
    tokenizer: Tokenizer | None = None
    saved: SavedModel | None = None


def _means_bundled(config: ConfigDict) -> bool:
    return config.train.init_from == "bundled" and not files.resolve("bundled").exists()


def first_model(config: ConfigDict) -> SavedModel:
    """`train.init_from`. `bundled` is the default model, or the fast one under its encoder."""
    if not _means_bundled(config):
        return load_model(config.train.init_from)
    return load_model(locate(None, fast=config.model.sentence_encoder == "bert_one_pass"))


def with_bundled_model(config: ConfigDict) -> ConfigDict:
    """Under a preset that fits neither bundled model, `bundled` brings its own `model` section."""
    if not _means_bundled(config):
        return config
    spec, config = first_model(config).spec, copy.deepcopy(config)
    if spec.sentence_encoder != config.model.sentence_encoder:
        log.info("train.init_from=bundled replaces the model section with the preset general's")
        config.model.update({key: getattr(spec, key) for key in config.model})
    return config


def find_origin(config: ConfigDict) -> Origin:
    spec = model_spec(config)
    if config.train.init_from:
        saved = first_model(config)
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
    params: dict = {path: np.array(value) for path, value in fresh.items()}
    given, vocabulary = _inherited(spec, saved), corpus.tokenizer.vocabulary
    if config.data.word_vectors and not saved:
        if "sentence_encoder/words" not in params:
            raise UserError(
                f"data.word_vectors: the {spec.sentence_encoder} encoder has its own embeddings"
            )
        vectors = load_word_vectors(config.data.word_vectors, vocabulary, spec.embedding_size)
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
    if parts.reads_ahead(spec) and backbone_weights(params).keys() - given.keys():
        params |= _standards(spec, params, corpus)
    if saved:
        count = len(params.keys() & given.keys())
        log.info("%d of %d weights come from %s", count, len(params), config.train.init_from)
    return params


def _standards(spec: ModelSpec, params: dict, corpus: Corpus) -> dict[str, np.ndarray]:
    """The usual size of the layers' inputs and of the readings, on a sample of training pairs."""
    sample = [corpus.train[i] for i in np.linspace(0, len(corpus.train) - 1, 400).astype(int)]
    texts = [texts_of(each, pairs.choose(each)[:1])[0] for each in sample]
    found: dict = _input_sizes(spec, params, texts[::10]) if spec.dtype == "int8" else {}
    readings = PairReader(spec, params | found).read([texts])[0].astype(np.float32)
    found[BACKBONE + "centre"] = readings.mean(0)
    found[BACKBONE + "spread"] = readings.std(0) + 0.01
    return found


def _input_sizes(spec: ModelSpec, params: dict, texts: list[Pair]) -> dict:
    """The default model's backbone is rounded as it is there, so the two share stored readings."""
    default = load_model(locate(None))
    if (spec.pretrained, spec.bert) == (default.spec.pretrained, default.spec.bert):
        return {path: x for path, x in default.params.items() if path.endswith("/input_sizes")}
    return precision.input_sizes(spec, params, texts)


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
        if parts.reads_ahead(spec) and not parts.trains_on_pairs(spec):  # rounded as a bundle is
            backbone = quantisation.restore(quantisation.shrink(backbone))
    places = inventory(spec).pretrained
    return given | {path: backbone[name] for path, name in places.items() if name in backbone}
