"""Where a run starts from: its tokenizer, its model's full spec and its first weights."""

import dataclasses
import logging
from typing import Any, NamedTuple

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
from boid_jax.experiment import tokens
from boid_jax.experiment.stages import Stage
from boid_jax.models import pairs
from boid_jax.models.encoders import cohesion
from boid_jax.models.model import BACKBONE, STEMS, WORDS, Params, backbone_weights, initialise
from boid_jax.models.weights import inventory
from boid_jax.store import bert_files, pretrained, quantisation, upgrades
from boid_jax.store.pretrained import Repository
from boid_jax.store.saved import SavedModel, holds_model, load_model, locate
from boid_jax.store.word_vectors import load_word_vectors
from boid_jax.text.tokenizer import PieceTokenizer, Tokenizer
from boid_jax.text.vectors import VectorTokenizer

log = logging.getLogger(__name__)
_TOPIC_WORDS = "topics/topic_words"
_FEATURE_SAMPLE = 400  # how many pairs give the mean and the spread of a cross-encoder's features
_ACTIVATION_STRIDE = 10  # Every tenth of those pairs gives the sizes of its activations.
_MIN_SPREAD = 0.01  # Features are divided by their spread.


class Initialisation(NamedTuple):
    """What is known of a model before its data is read.

    Attributes:
        spec: The model's settings, but for the size of its vocabulary.
        tokenizer: That of the pretrained or saved model. If None, one is learned from the corpus.
        saved: The model of `train.init_from`, if any.
        repository: The pretrained model to start from, if there is no saved one.
    """

    spec: ModelSpec
    tokenizer: Tokenizer | None = None
    saved: SavedModel | None = None
    repository: Repository | None = None


def locate_first_model(name: str, encoder: str) -> files.AnyPath:
    """Return the folder of the model that `train.init_from` names.

    The name "bundled" stands for a model that ships with the package, unless a folder has that
    name. There are two such models, and the run's sentence `encoder` chooses between them.
    """
    if name == "bundled" and not files.resolve(name).exists():
        return locate(None, fast=encoder == "bert_one_pass")
    return name


def for_stage(stage: Stage, record: dict[str, Any]) -> Initialisation:
    """Return the spec, the tokenizer and the source of weights that a stage starts from.

    `record` is the stage's config.json, or {} if the stage has not begun. One that has begun goes
    on even if the model that it started from is gone.
    """
    config = stage.config
    if record and config.train.init_from:
        path = locate_first_model(config.train.init_from, config.model.sentence_encoder)
        if not holds_model(path):
            initialisation = _from_own_files(stage, record)
            log.info("%s is gone, so this run goes on from its own files", path)
            return initialisation
    return find_initialisation(config, record)


def find_initialisation(config: ConfigDict, record: dict[str, Any] | None = None) -> Initialisation:
    """Look up the saved or pretrained model that a config starts from.

    A run that resumes passes its `record`, and gets the pretrained model as it was loaded then.
    """
    spec = model_spec(config)
    if config.train.init_from:
        return _from_saved_model(spec, config.train.init_from)
    if spec.sentence_encoder == "vectors":
        return Initialisation(spec, VectorTokenizer(spec.embedding_size))
    if spec.pretrained:
        return _from_pretrained_model(spec, record)
    return Initialisation(spec)


def _from_saved_model(spec: ModelSpec, name: str) -> Initialisation:
    """Start from the saved model `name`, in whole or else from its pretrained backbone alone."""
    saved = load_model(locate_first_model(name, spec.sentence_encoder))
    same_encoder = saved.spec.sentence_encoder == spec.sentence_encoder
    both_have_backbones = saved.spec.bert and spec.pretrained
    is_compatible = same_encoder or both_have_backbones
    if not is_compatible:
        raise UserError(
            f"train.init_from: {name} has the {saved.spec.sentence_encoder} encoder and this "
            f"config has {spec.sentence_encoder}; use the preset that it was trained with"
        )
    return Initialisation(dataclasses.replace(spec, bert=saved.spec.bert), saved.tokenizer, saved)


def _from_pretrained_model(spec: ModelSpec, record: dict[str, Any] | None) -> Initialisation:
    """Start from the pretrained model that `spec` names.

    A run that resumes passes its config.json as `record`. It gets the same commit of that model as
    when it began, read by the same version of our loading code.
    """
    if record:
        commit = record["versions"].get("pretrained", "")
        repository = pretrained.find(spec.pretrained, commit)
        repository = repository._replace(loader=upgrades.loader_of(record))
    else:
        repository = pretrained.find(spec.pretrained)
    shape, tokenizer = bert_files.describe_bert(repository, spec.pretrained_layers)
    return Initialisation(dataclasses.replace(spec, bert=shape), tokenizer, repository=repository)


def _from_own_files(stage: Stage, record: dict[str, Any]) -> Initialisation:
    """Recover a begun stage's tokenizer and backbone sizes, once `train.init_from` is gone.

    The model that the stage has saved has both. If it has saved none yet, the tokenizer comes from
    the stage's copy of its tokenised corpus, which its config.json (`record`) identifies.

    Raises:
        UserError: If the folder lacks either.
    """
    spec = model_spec(stage.config)
    if holds_model(stage.folder / "model"):
        own = load_model(stage.folder / "model")
        return Initialisation(dataclasses.replace(spec, bert=own.spec.bert), own.tokenizer)
    tokenizer = tokens.kept_tokenizer(stage.folder, record)
    # A subword tokenizer implies a backbone, whose sizes only a saved model could tell.
    has_backbone = isinstance(tokenizer, PieceTokenizer)
    if tokenizer is None or has_backbone:
        name = stage.config.train.init_from
        raise UserError(
            f"train.init_from: {name} is gone, and {stage.folder} needs that model's tokenizer "
            f"and sizes to resume. Its checkpoints are untouched. Put the model back at {name}, "
            "or any saved model with the same sentence encoder, backbone and tokenizer: the "
            "weights come from the checkpoints"
        )
    return Initialisation(spec, tokenizer)


def first_weights(
    config: ConfigDict,
    spec: ModelSpec,
    corpus: Corpus,
    saved: SavedModel | None,
    repository: Repository | None,
) -> Params:
    """Return a model's weights before its first step. Those with no other source are random.

    Args:
        config: The stage's config.
        spec: The model, with the size of its vocabulary.
        corpus: Gives the vocabulary, and the text for topics and for a backbone's statistics.
        saved: The model of `train.init_from`, if any.
        repository: The pretrained model to start from, if there is no saved one.

    Raises:
        UserError: If the model to start from is gone, or one of its weights has another shape.
    """
    first_model = config.train.init_from
    if first_model and not saved:
        raise UserError(
            f"train.init_from: {first_model} is gone, and this run has no checkpoint to go on "
            f"from. Put the model back at {first_model}, or choose another --workdir"
        )
    fresh = jax.jit(initialise, static_argnums=0)(spec, jax.random.key(config.seed))
    params: dict = {path: np.array(value) for path, value in fresh.items()}
    vocabulary = corpus.tokenizer.vocabulary

    given = _inherited_weights(spec, saved, repository)
    if config.data.word_vectors and not saved:
        _fill_word_vectors(params, spec, vocabulary, config.data.word_vectors)
    if spec.topics and _TOPIC_WORDS not in given:
        from boid_jax.experiment.topics import fit_topics

        given[_TOPIC_WORDS] = fit_topics(corpus.train, vocabulary, spec.topics, config.seed)
    if STEMS in params:
        given[STEMS] = cohesion.stems_of(vocabulary, corpus.tokenizer.unknown).astype(np.float32)

    taken = [path for path in params if path in given]
    for path in taken:
        if given[path].shape != params[path].shape:
            raise UserError(
                f"{first_model or spec.pretrained}: its {path} has shape {given[path].shape}, "
                f"and this config needs {params[path].shape}"
            )
        params[path] = given[path]

    # The backbone's weights include the mean and the spread of its features. A pretrained model
    # does not give those, so they are measured.
    lacks_statistics = any(path not in given for path in backbone_weights(params))
    if lacks_statistics:
        params |= _feature_statistics(spec, params, corpus)
    if saved:
        log.info("%d of %d weights come from %s", len(taken), len(params), first_model)
    return params


def _fill_word_vectors(
    params: dict[str, np.ndarray], spec: ModelSpec, vocabulary: list[str], source: str
) -> None:
    """Overwrite the embedding in `params` of each word that has a vector in `source`."""
    if WORDS not in params:
        raise UserError(
            f"data.word_vectors: the {spec.sentence_encoder} encoder has its own embeddings"
        )
    vectors = load_word_vectors(source, vocabulary, spec.embedding_size)
    for word_id, vector in vectors.items():
        params[WORDS][word_id] = vector
    log.info("word vectors for %d of %d words", len(vectors), len(vocabulary))


def _feature_statistics(spec: ModelSpec, params: dict, corpus: Corpus) -> dict[str, np.ndarray]:
    """Run the backbone on a sample of sentence pairs, and return statistics to add to `params`.

    These are the mean and the spread of its features, and for int8 the RMS of its activations.
    """
    sample = []
    evenly_spaced = np.linspace(0, len(corpus.train) - 1, _FEATURE_SAMPLE).astype(int)
    for index in evenly_spaced:
        paragraph = corpus.train[index]
        pair_indices = pairs.choose(paragraph)
        sentence_pairs = pairs.gather(paragraph, pair_indices)
        sample.append(sentence_pairs[0])

    statistics: dict = {}
    if spec.dtype == "int8":
        statistics = precision.activation_rms(spec, params, sample[::_ACTIVATION_STRIDE])
    featuriser = PairFeaturiser(spec, params | statistics)
    (features,) = featuriser.features(groups=[sample])  # [pair, feature]
    features = features.astype(np.float32)
    statistics[BACKBONE + "centre"] = features.mean(0)
    statistics[BACKBONE + "spread"] = features.std(0) + _MIN_SPREAD
    return statistics


def _inherited_weights(
    spec: ModelSpec, saved: SavedModel | None, repository: Repository | None
) -> dict:
    """Return the weights that a saved or a pretrained model gives, by their paths under `spec`."""
    if saved and saved.spec.sentence_encoder == spec.sentence_encoder:
        return dict(saved.params)
    if saved:
        # With another sentence encoder, the backbone may have another path within the model.
        backbone_name_by_path = inventory(saved.spec).pretrained
        backbone = {name: saved.params[path] for path, name in backbone_name_by_path.items()}
        return _weights_beside_backbone(spec, saved) | _placed_backbone(spec, backbone)
    if repository and spec.bert:
        loaded = bert_files.load_bert(repository, spec.bert.layers)
        # The pretrained word embeddings may have more rows than the tokenizer has tokens.
        loaded["words"] = loaded["words"][: spec.vocab_size]
        return _placed_backbone(spec, loaded)
    return {}


def _weights_beside_backbone(spec: ModelSpec, saved: SavedModel) -> dict:
    """Return the weights outside the backbone that `spec` can take from a saved model.

    The saved model has another sentence encoder, whose layers may share names with unrelated layers
    of `spec`. So a weight of that encoder is taken only if its shape fits.
    """
    shapes = inventory(spec).shapes
    given = {}
    for path, value in saved.params.items():
        if path.startswith(BACKBONE):
            continue
        fits = path in shapes and shapes[path].shape == value.shape
        if fits or not path.startswith("sentence_encoder/"):
            given[path] = value
    return given


def _placed_backbone(spec: ModelSpec, backbone: dict) -> dict:
    """Key a backbone's weights by their paths in the whole model, instead of those within `Bert`.

    A backbone that never trains is rounded to 8 bits now, as `boid_jax.bundle` would round it
    later, so that the rest of the model learns from the features that it will be served with.
    """
    weights = inventory(spec)
    backbone_name_by_path = weights.pretrained
    never_trains = all(path in weights.fixed for path in backbone_name_by_path)
    if never_trains:
        backbone = quantisation.restore(quantisation.shrink(backbone))
    return {
        path: backbone[name] for path, name in backbone_name_by_path.items() if name in backbone
    }
