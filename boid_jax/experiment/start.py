"""Where a run starts from: its tokenizer, its model's full spec and its first weights."""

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
from boid_jax.decode import precision
from boid_jax.decode.features import PairFeaturiser
from boid_jax.errors import UserError
from boid_jax.models import pairs
from boid_jax.models.encoders import cohesion
from boid_jax.models.model import BACKBONE, STEMS, WORDS, Params, backbone_weights, initialise
from boid_jax.models.weights import inventory
from boid_jax.store import pretrained, quantisation
from boid_jax.store.saved import SavedModel, load_model, locate
from boid_jax.store.word_vectors import load_word_vectors
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.text.vectors import VectorTokenizer

log = logging.getLogger(__name__)
_STATISTICS_SAMPLE = 400  # pairs


class Initialisation(NamedTuple):
    """What is known of a model before its data is read.

    Attributes:
        spec: Its settings, but for the size of its vocabulary.
        tokenizer: The pretrained or saved model's. If None, one is learned from the corpus.
        saved: The model of `train.init_from`, if any.
        source: The pretrained model that it starts from, if it has no saved one.
    """

    spec: ModelSpec
    tokenizer: Tokenizer | None = None
    saved: SavedModel | None = None
    source: pretrained.Source | None = None


def locate_first_model(name: str, encoder: str) -> files.AnyPath:
    """Find `train.init_from`. "bundled" is the fast model under its encoder, else the default."""
    if name == "bundled" and not files.resolve(name).exists():
        return locate(None, fast=encoder == "bert_one_pass")
    return name


def find_initialisation(config: ConfigDict, record: dict | None = None) -> Initialisation:
    """Look up the saved or pretrained model that a config starts from.

    A run that resumes passes its `record`, and gets the pretrained model as it was loaded then.
    """
    spec = model_spec(config)
    if config.train.init_from:
        saved = load_model(locate_first_model(config.train.init_from, spec.sentence_encoder))
        same_encoder = saved.spec.sentence_encoder == spec.sentence_encoder
        if not same_encoder and not (saved.spec.bert and spec.pretrained):
            raise UserError(
                f"train.init_from: {config.train.init_from} has the {saved.spec.sentence_encoder} "
                f"encoder and this config has {spec.sentence_encoder}; use the preset that it was "
                "trained with"
            )
        spec = dataclasses.replace(spec, bert=saved.spec.bert)
        return Initialisation(spec, saved.tokenizer, saved)
    if spec.sentence_encoder == "vectors":
        return Initialisation(spec, VectorTokenizer(spec.embedding_size))
    if spec.pretrained:
        versions: dict = record["versions"] if record else {"loader": pretrained.LOADER}
        source = pretrained.find(spec.pretrained, versions.get("pretrained", ""))
        source = source._replace(loader=versions.get("loader", 1))
        shape, tokenizer = pretrained.describe_bert(source, spec.pretrained_layers)
        return Initialisation(dataclasses.replace(spec, bert=shape), tokenizer, source=source)
    return Initialisation(spec)


def first_weights(
    config: ConfigDict,
    spec: ModelSpec,
    corpus: Corpus,
    saved: SavedModel | None,
    source: pretrained.Source | None,
) -> Params:
    """Return random weights, with those replaced that a saved or pretrained model has."""
    fresh = jax.jit(initialise, static_argnums=0)(spec, jax.random.key(config.seed))
    params: dict = {path: np.array(value) for path, value in fresh.items()}
    given, vocabulary = _inherited(spec, saved, source), corpus.tokenizer.vocabulary
    if config.data.word_vectors and not saved:
        if WORDS not in params:
            raise UserError(
                f"data.word_vectors: the {spec.sentence_encoder} encoder has its own embeddings"
            )
        vectors = load_word_vectors(config.data.word_vectors, vocabulary, spec.embedding_size)
        params[WORDS][list(vectors)] = list(vectors.values())
        log.info("word vectors for %d of %d words", len(vectors), len(vocabulary))
    if spec.topics and "topics/topic_words" not in given:
        from boid_jax.experiment.topics import fit_topics

        given["topics/topic_words"] = fit_topics(corpus.train, vocabulary, spec.topics, config.seed)
    if STEMS in params:
        stems = cohesion.stems_of(vocabulary, corpus.tokenizer.unknown)
        given[STEMS] = stems.astype(np.float32)
    for path, value in params.items():
        params[path] = given.get(path, value)
        if params[path].shape != value.shape:
            raise UserError(
                f"{config.train.init_from or spec.pretrained}: its {path} has shape "
                f"{params[path].shape}, and this config needs {value.shape}"
            )
    if backbone_weights(params).keys() - given.keys():
        params |= _feature_statistics(spec, params, corpus)
    if saved:
        count = len(params.keys() & given.keys())
        log.info("%d of %d weights come from %s", count, len(params), config.train.init_from)
    return params


def _feature_statistics(spec: ModelSpec, params: dict, corpus: Corpus) -> dict[str, np.ndarray]:
    """Measure a cross-encoder's activations and features, on a sample of training pairs."""
    rows = np.linspace(0, len(corpus.train) - 1, _STATISTICS_SAMPLE).astype(int)
    paragraphs = [corpus.train[row] for row in rows]
    sample = [pairs.gather(each, pairs.choose(each))[0] for each in paragraphs]
    statistics: dict = {}
    if spec.dtype == "int8":
        statistics = precision.activation_rms(spec, params, sample[::10])
    features = PairFeaturiser(spec, params | statistics).features([sample])[0].astype(np.float32)
    statistics[BACKBONE + "centre"] = features.mean(0)
    statistics[BACKBONE + "spread"] = features.std(0) + 0.01
    return statistics


def _inherited(spec: ModelSpec, saved: SavedModel | None, source: pretrained.Source | None) -> dict:
    """Return the weights of a saved or pretrained model, under the paths that `spec` uses."""
    if saved and saved.spec.sentence_encoder == spec.sentence_encoder:
        return dict(saved.params)
    weights, given = inventory(spec), {}
    backbone: dict
    if saved:
        backbone = {name: saved.params[p] for p, name in inventory(saved.spec).pretrained.items()}
        for path, value in saved.params.items():
            # Two encoders may give one name to layers that have nothing in common.
            fits = path in weights.shapes and weights.shapes[path].shape == value.shape
            if not path.startswith("sentence_encoder/") or (fits and not path.startswith(BACKBONE)):
                given[path] = value
    elif source and spec.bert:
        backbone = pretrained.load_bert(source, spec.bert.layers)
        backbone["words"] = backbone["words"][: spec.vocab_size]
    else:
        return {}
    if weights.fixed.issuperset(weights.pretrained):  # Round it now, as `bundle` will later.
        backbone = quantisation.restore(quantisation.shrink(backbone))
    places = weights.pretrained
    return given | {path: backbone[name] for path, name in places.items() if name in backbone}
