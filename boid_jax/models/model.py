"""A model is a sentence encoder, a paragraph encoder and a decoder, in one direction or two."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float, PRNGKeyArray

from boid_jax.config.spec import ModelSpec
from boid_jax.models import parts
from boid_jax.models.backbones.cross_encoder import PackedRow
from boid_jax.models.base import Part
from boid_jax.models.encoders.baselines import Topics
from boid_jax.models.encoders.frozen import Backbone
from boid_jax.models.encoders.pair_classifier import PairLabels
from boid_jax.models.records import Encoded, Pooled, Tokens, TokensWithPairs
from boid_jax.nn import Coupling, Pointer
from boid_jax.search import Orders, Task

Params = dict[str, Array]
"""Weights by path, such as `decoder/forward_input`."""
BACKBONE = "sentence_encoder/backbone/"
WORDS = "sentence_encoder/words"
STEMS = "sentence_encoder/table/stems"
_START_APART_GAIN = 4.0  # See `Pointer.gain`.


class Model(Part):
    """The parts that a spec names, joined. This module's functions run it with a `Params`."""

    encoders = ("sentence_encoder", "topics", "paragraph_encoder")
    """The children that only `encode` calls."""

    def setup(self) -> None:
        spec = self.spec
        self.sentence_encoder = parts.build(spec, "sentence_encoder")
        self.paragraph_encoder = parts.build(spec, "paragraph_encoder")
        self.decoder = parts.build(spec, "decoder")
        self.topics = Topics(spec)
        self.pointer = Pointer(gain=_START_APART_GAIN if spec.start_apart else 1.0)
        self.interaction = Coupling(self.pointer, masked=spec.partner == "masked")
        if spec.stop:
            self.stop = self.param("stop", nn.initializers.normal(0.1), (spec.hidden_size,))

    def encode(
        self, tokens: Tokens | TokensWithPairs | Pooled, perturbation: Array | float = 0.0
    ) -> Encoded:
        """Run the sentence encoder and the paragraph encoder."""
        paragraph = self.sentence_encoder(tokens, perturbation)
        # The sentence encoder may compute in a type such as bfloat16, but the later parts do not.
        paragraph = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(float), paragraph)
        if isinstance(tokens, Pooled):  # Such input has no words, and brings its topics with it.
            paragraph = paragraph._replace(topics=tokens.topics)
        elif self.spec.topics:
            paragraph = paragraph._replace(topics=self.topics(Tokens(tokens.ids, tokens.sizes)))
        if self.spec.stop:
            paragraph = _with_stop(paragraph, self.stop)
        parts.require(self.spec, "paragraph_encoder", paragraph.filled)
        return self.paragraph_encoder(paragraph)

    def orders(self, paragraph: Encoded) -> Orders:
        """Return the distribution over an encoded paragraph's orders, from each direction."""
        spec = self.spec
        keys, mask = paragraph.keys, paragraph.mask
        parts.require(spec, "decoder", given=paragraph.filled)
        decoders = []
        for direction in spec.directions:
            oriented = paragraph if direction == "forward" else paragraph.reversed()
            decoders.append(self.decoder(oriented, direction))
        parts.require_pointer(spec, has_pointer=decoders[0].query is not None)
        if not spec.decoders_interact:
            directions = [self.pointer(decoder, keys) for decoder in decoders]
        else:
            forward, backward = decoders
            directions = self.interaction(forward, backward, paragraph.sentences, mask, keys)
        task = Task(len(mask), mask.sum(), stop=spec.stop)
        return Orders(directions, task, backward=spec.direction == "backward")

    def __call__(self, tokens: Tokens) -> None:
        """Run every part once, so that `init` creates all the weights."""
        self.orders(self.encode(tokens))


def _with_stop(paragraph: Encoded, stop: Float[Array, " d"]) -> Encoded:
    """Put the stop action in slot 0, as one more sentence that is related to no other."""

    def add_first_slot(x: Array, sentence_axes: int) -> Array:
        other_axes = x.ndim - sentence_axes
        return jnp.pad(x, [(1, 0)] * sentence_axes + [(0, 0)] * other_axes)

    padded = paragraph.along_sentences(add_first_slot)
    has_sentences = paragraph.mask[0]  # An empty paragraph has no stop action either.
    return padded._replace(
        sentences=padded.sentences.at[0].set(stop),
        keys=padded.keys.at[0].set(stop),
        mask=padded.mask.at[0].set(has_sentences),
    )


def initialise(spec: ModelSpec, key: PRNGKeyArray) -> Params:
    """Return random weights for a model."""
    two_sentences = Tokens(ids=jnp.zeros(2, jnp.int32), sizes=jnp.ones(2, jnp.int32))
    variables = Model(spec).init(key, two_sentences)
    return traverse_util.flatten_dict(variables["params"], sep="/")


def apply(
    spec: ModelSpec,
    params: Params,
    method: Callable[[Model], Any],
    dropout_key: PRNGKeyArray | None = None,
    **options: Any,
) -> Any:
    """Return `method(model)`, for the spec's model with these weights.

    With a `dropout_key`, dropout is on. The options go to Flax's `apply`.
    """
    variables = _variables(_in_compute_dtype(spec, params))
    rngs = {} if dropout_key is None else {"dropout": dropout_key}
    return Model(spec).apply(variables, method=method, rngs=rngs, **options)


def _in_compute_dtype(spec: ModelSpec, params: Params) -> Params:
    """Return the weights, with those of the sentence encoder cast to `spec.dtype`.

    Three things are not cast. A pretrained backbone applies the dtype by itself. An encoder with a
    loss of its own stays in float32. The table of word stems holds ids, which rounding would merge.
    """
    if spec.bert is not None or parts.has_own_loss(spec):
        return params
    paths = [path for path in params if path.startswith("sentence_encoder/") and path != STEMS]
    return params | {path: params[path].astype(spec.dtype) for path in paths}


def encode(
    spec: ModelSpec,
    params: Params,
    tokens: Tokens | TokensWithPairs,
    perturbation: Array | float = 0.0,
) -> Encoded:
    """Run the sentence encoder and the paragraph encoder on one paragraph."""
    return apply(spec, params, lambda model: model.encode(tokens, perturbation))


def orders(spec: ModelSpec, params: Params, paragraph: Encoded) -> Orders:
    """Return the model's distribution over the orders of an encoded paragraph."""
    return apply(spec, params, lambda model: model.orders(paragraph))


def classify_pairs(
    spec: ModelSpec, params: Params, features: Float[Array, "*pairs features"]
) -> PairLabels:
    """Return a `PairClassifier`'s logits, given its backbone's features."""
    return apply(spec, params, lambda model: model.sentence_encoder.classify(features))


def backbone_weights(params: Params) -> Params:
    """Return the weights of the model's cross-encoder, which are all that `pair_features` needs."""
    return {path: x for path, x in params.items() if path.startswith(BACKBONE)}


def pair_features(
    spec: ModelSpec, params: Params, row: PackedRow, perturbation: Array | float = 0.0
) -> Float[Array, "slots features"]:
    """Run the model's cross-encoder on one row of packed pairs."""
    weights = {path.removeprefix(BACKBONE): x for path, x in backbone_weights(params).items()}
    return Backbone(spec).apply(_variables(weights), row, perturbation, method="pair_features")  # type: ignore[return-value]


def _variables(params: Params) -> dict:
    """Turn weights by path into the nested variables that Flax takes."""
    return {"params": traverse_util.unflatten_dict(params, sep="/")}
