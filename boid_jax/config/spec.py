"""The settings of a model, of its training and of its search: three sections of a config."""

import dataclasses
from typing import Any

from boid_jax.config.keys import hashable
from boid_jax.errors import UserError

ROLES = ("sentence_encoder", "paragraph_encoder", "decoder")


@dataclasses.dataclass(frozen=True)
class BertShape:
    """A pretrained encoder's sizes, and how it differs from BERT.

    Attributes:
        embedding_size: The width of word vectors that are then widened, as ALBERT's; else 0.
        shared_layer: Whether one layer runs `layers` times, as in ALBERT.
        distance_buckets: The size of MPNet's table of attention biases by distance; else 0.
        separators: How many `[SEP]` tokens stand between the two sentences of a pair.
    """

    hidden_size: int
    layers: int
    heads: int
    intermediate_size: int
    positions: int
    layer_norm_eps: float
    cls_id: int
    sep_id: int
    embedding_size: int = 0
    shared_layer: bool = False
    tanh_gelu: bool = False
    distance_buckets: int = 0
    separators: int = 1


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """A model's parts and sizes. docs/configuration.md describes each field."""

    sentence_encoder: str = "bilstm"
    paragraph_encoder: str = "attention"
    decoder: str = "lstm"
    direction: str = "forward"
    partner: str = "none"
    stop: bool = False
    relatedness: bool = False
    start_apart: bool = False

    max_tokens: int = 64
    keep_ends: bool = False
    embedding_size: int = 100
    encoder_size: int = 128
    hidden_size: int = 256
    layers: int = 2
    heads: int = 8
    topics: int = 0
    dropout: float = 0.1
    word_dropout: float = 0.0
    reading_dropout: float = 0.0
    pair_loss: float = 0.0
    intruder_loss: float = 0.4
    loss_per_step: bool = True

    pretrained: str = ""
    pretrained_layers: int = 0
    pretrained_dropout: float = 0.0
    local_layers: int = 2
    train_pairs: int = 0
    remat: bool = False
    dtype: str = "float32"

    # Each part's own fields, as (name, value) pairs. The constructor also takes a dict.
    sentence_encoder_settings: tuple = ()
    paragraph_encoder_settings: tuple = ()
    decoder_settings: tuple = ()

    # These two follow from the tokenizer and the pretrained model, and are no config keys.
    vocab_size: int = 0
    bert: BertShape | None = None

    def __post_init__(self) -> None:
        """Store each part's settings as sorted tuples, so that the spec can be hashed."""
        for role in ROLES:
            pairs = sorted(self.settings(role).items())
            object.__setattr__(self, f"{role}_settings", hashable(pairs))

    def settings(self, role: str) -> dict[str, Any]:
        """Return the keyword arguments of an encoder or the decoder. `role` is its field's name."""
        return dict(getattr(self, f"{role}_settings"))

    def section(self) -> dict[str, Any]:
        """Return this spec as the `model` section of a config, in nested dicts."""
        section = dataclasses.asdict(self)
        del section["vocab_size"], section["bert"]  # They follow from the tokenizer and backbone.
        return section | {f"{role}_settings": self.settings(role) for role in ROLES}

    @property
    def word_size(self) -> int:
        """The width of a token's vector, where it enters the sentence encoder."""
        if self.bert is None:
            return self.embedding_size
        return self.bert.embedding_size or self.bert.hidden_size

    @property
    def decoders_interact(self) -> bool:
        """Whether the forward and the backward decoder read each other's history, as in BOID."""
        return self.partner != "none"

    @property
    def directions(self) -> tuple[str, ...]:
        """The directions in which the model decodes: "forward", "backward" or those two."""
        return ("forward", "backward") if self.direction == "both" else (self.direction,)

    def check(self) -> None:
        """Refuse settings that do not go together. `models.parts.check` also asks the parts."""
        if self.decoders_interact and self.direction != "both":
            raise UserError(
                "BOID has two directions: set model.direction=both or model.partner=none"
            )
        if self.stop and self.direction == "both":
            raise UserError(
                "noise and the stop action need a one-way preset: BOID's backward positions "
                "depend on the paragraph's length, which noise makes unknown"
            )


@dataclasses.dataclass(frozen=True)
class TrainSpec:
    """How a model trains. docs/configuration.md describes each field."""

    batch_size: int = 32
    micro_batch_size: int = 0
    shapes: int = 4
    sentence_cost: int = 10

    epochs: int = 8
    max_steps: int = 0
    eval_every: int = 0
    patience: int = 3
    checkpoint_every: int = 500

    freeze: str = ""
    optimizer: str = "adamw"
    learning_rate: float = 2e-3
    word_learning_rate: float = 0.0
    pretrained_learning_rate: float = 1.5e-4
    schedule: str = "linear"
    weight_decay: float = 0.01
    l2: float = 0.0
    clip_norm: float = 1.0
    average: float = 0.99
    seed: int = 0

    def check(self, devices: int, section: str = "train") -> None:
        """Refuse a batch that cannot be shared among so many devices, or cut into micro-batches.

        `section` is the config's section that the message names.
        """
        share, rest = divmod(self.batch_size, devices)
        if rest:
            raise UserError(
                f"{section}.batch_size is {self.batch_size}, which {devices} devices do not divide"
            )
        has_micro_batches = 0 < self.micro_batch_size < share
        if has_micro_batches and share % self.micro_batch_size:
            raise UserError(
                "train.micro_batch_size must divide each device's share of the batch, "
                f"which is {share}"
            )


@dataclasses.dataclass(frozen=True)
class DecodeSpec:
    """How to search for an order. docs/configuration.md describes each field."""

    beam_size: int = 16
    reduction: str = "marginal"
    search: str = "joint"
    rerank: str = "none"
    partners: int = 0

    def check(self, model: ModelSpec) -> None:
        """Refuse an empty beam, or a search that needs a direction which the model lacks."""
        if self.beam_size < 1:
            raise UserError(f"the beam size is {self.beam_size}, and must be at least 1")
        # "joint" is the default search, so a one-way model accepts it too.
        is_possible = model.direction == "both" or self.search in ("joint", model.direction)
        if not is_possible:
            raise UserError(f"decode.search={self.search} needs a model with model.direction=both")
