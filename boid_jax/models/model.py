"""A model is a sentence encoder, a paragraph encoder and a decoder, in one direction or two."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float, Int, PRNGKeyArray

from boid_jax.config.spec import ModelSpec
from boid_jax.models import needs, parts
from boid_jax.models.backbones.cross_encoder import PackedRow
from boid_jax.models.encoders.frozen import Backbone
from boid_jax.models.encoders.pair_classifier import PairLabels
from boid_jax.models.encoders.topic import Topics
from boid_jax.models.layers import Part
from boid_jax.models.pointer import Interaction, PointerWeights, alone
from boid_jax.models.records import Encoded, Tokens, TokensWithPairs
from boid_jax.search.protocol import Direction

Params = dict[str, Array]
"""Weights by path, such as `decoder/forward_input`."""
BACKBONE = "sentence_encoder/backbone/"


class Model(Part):
    """The parts that a spec names, joined. The functions below apply it to a dict of weights."""

    encoders = ("sentence_encoder", "topics", "paragraph_encoder")
    """The children that only `encode` calls."""

    def setup(self) -> None:
        spec = self.spec
        self.sentence_encoder, self.paragraph_encoder, self.decoder = (
            parts.chosen(spec, role)(spec)  # type: ignore[arg-type]
            for role in parts.TABLES
        )
        self.topics = Topics(spec)
        self.pointer = PointerWeights(spec)
        self.interaction = Interaction(spec)
        if spec.stop:
            self.stop = self.param("stop", nn.initializers.normal(0.1), (spec.hidden_size,))

    def encode(
        self, tokens: Tokens | TokensWithPairs, perturbation: Array | float = 0.0
    ) -> Encoded:
        """Run the sentence encoder and the paragraph encoder."""
        paragraph = self.sentence_encoder(tokens, perturbation)
        paragraph = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(float), paragraph)
        if self.spec.topics:
            paragraph = paragraph._replace(topics=self.topics(Tokens(*tokens[:2])))
        if self.spec.stop:
            paragraph = _with_stop(paragraph, self.stop)
        needs.require(self.spec, "paragraph_encoder", paragraph.filled)
        return self.paragraph_encoder(paragraph)

    def bind_decoders(self, paragraph: Encoded) -> list[Direction]:
        """Return the step functions of each direction, for this paragraph."""
        needs.require(self.spec, "decoder", paragraph.filled)
        directions = []
        for way in self.spec.directions:
            decoder = self.decoder(paragraph if way == "forward" else paragraph.reversed(), way)
            pointer = self.pointer(paragraph) if decoder.query else None
            needs.require_pointer(self.spec, pointer is not None)
            if pointer is None or self.spec.partner == "none":
                directions.append(alone(decoder, pointer))
            else:
                directions.append(self.interaction(decoder, pointer, paragraph, way))
        return directions

    def __call__(self, tokens: Tokens) -> None:
        self.bind_decoders(self.encode(tokens))


def _with_stop(paragraph: Encoded, stop: Float[Array, " d"]) -> Encoded:
    """Put the stop action in slot 0, as one more sentence that is related to none."""
    padded = paragraph.along_sentences(
        lambda x, axes: jnp.pad(x, [(1, 0)] * axes + [(0, 0)] * (x.ndim - axes))
    )
    return padded._replace(
        sentences=padded.sentences.at[0].set(stop),
        keys=padded.keys.at[0].set(stop),
        mask=padded.mask.at[0].set(paragraph.mask[0]),
    )


def initialise(spec: ModelSpec, key: PRNGKeyArray) -> Params:
    """Return random weights for a model."""
    tokens = Tokens(jnp.zeros(2, jnp.int32), jnp.ones(2, jnp.int32))
    return traverse_util.flatten_dict(Model(spec).init(key, tokens)["params"], sep="/")


def encode(
    spec: ModelSpec,
    params: Params,
    tokens: Tokens | TokensWithPairs,
    dropout_key: PRNGKeyArray | None = None,
    perturbation: Array | float = 0.0,
) -> Encoded:
    """Run both encoders. A backbone applies `spec.dtype` to its own matrix products."""
    if spec.bert is None:
        params = {
            path: value.astype(spec.dtype) if path.startswith("sentence_encoder/") else value
            for path, value in params.items()
        }
    rngs = {} if dropout_key is None else {"dropout": dropout_key}
    return Model(spec).apply(_variables(params), tokens, perturbation, method="encode", rngs=rngs)  # type: ignore[return-value]


def own_loss(
    spec: ModelSpec,
    params: Params,
    tokens: Tokens | TokensWithPairs,
    order: Int[Array, " n"],
    dropout_key: PRNGKeyArray,
) -> Float[Array, ""]:
    """The loss of a sentence encoder that has one."""
    return Model(spec).apply(  # type: ignore[return-value]
        _variables(params),
        method=lambda model: model.sentence_encoder.own_loss(tokens, order),
        rngs={"dropout": dropout_key},
    )


def classify_pairs(
    spec: ModelSpec, params: Params, features: Float[Array, "*pairs features"]
) -> PairLabels:
    """Return a `PairClassifier`'s logits, given its backbone's features."""
    return Model(spec).apply(  # type: ignore[return-value]
        _variables(params), method=lambda model: model.sentence_encoder.classify(features)
    )


def backbone_weights(params: Params) -> Params:
    """Return the weights that `pair_features` needs."""
    return {path: x for path, x in params.items() if path.startswith(BACKBONE)}


def pair_features(
    spec: ModelSpec, params: Params, row: PackedRow, perturbation: Array | float = 0.0
) -> Float[Array, "slots features"]:
    """Run the model's cross-encoder on one row of packed pairs."""
    own = {path.removeprefix(BACKBONE): x for path, x in backbone_weights(params).items()}
    return Backbone(spec).apply(_variables(own), row, perturbation, method="pair_features")  # type: ignore[return-value]


def bind_decoders(spec: ModelSpec, params: Params, paragraph: Encoded) -> list[Direction]:
    """The step functions of `spec.directions`, for this paragraph."""
    return Model(spec).apply(_variables(params), paragraph, method="bind_decoders")  # type: ignore[return-value]


def _variables(params: Params) -> dict:
    return {"params": traverse_util.unflatten_dict(params, sep="/")}
