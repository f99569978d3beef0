"""The settings of a model and of its search: the `model` and `decode` sections of a config."""

import dataclasses

from boid_jax.errors import UserError

_NO_RELATIONS = ("cbow", "cnn", "lstm", "bilstm", "bert_sequence")


@dataclasses.dataclass(frozen=True)
class BertShape:
    hidden_size: int
    layers: int
    heads: int
    intermediate_size: int
    positions: int
    layer_norm_eps: float
    cls_id: int
    sep_id: int


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """docs/configuration.md describes each field."""

    sentence_encoder: str = "bilstm"
    paragraph_encoder: str = "attention"
    decoder: str = "lstm"
    direction: str = "forward"
    partner: str = "none"
    stop: bool = False

    max_tokens: int = 64
    embedding_size: int = 100
    encoder_size: int = 128
    hidden_size: int = 256
    layers: int = 2
    heads: int = 8
    topics: int = 0
    dropout: float = 0.1
    word_dropout: float = 0.0
    pair_loss: float = 0.0
    loss_per_step: bool = True

    pretrained: str = ""
    pretrained_layers: int = 0
    pretrained_dropout: float = 0.0
    local_layers: int = 2
    train_pairs: int = 0
    remat: bool = False
    dtype: str = "float32"

    # These two follow from the tokenizer and the pretrained model, and are no config keys.
    vocab_size: int = 0
    bert: BertShape | None = None

    @property
    def directions(self) -> tuple[str, ...]:
        return ("forward", "backward") if self.direction == "both" else (self.direction,)

    def check(self) -> None:
        """Refuse settings that do not go together."""
        if self.partner != "none" and self.direction != "both":
            raise UserError(
                "BOID has two directions: set model.direction=both or model.partner=none"
            )
        if self.stop and self.direction == "both":
            raise UserError(
                "noise and the stop action need a one-way preset: BOID's backward positions "
                "depend on the paragraph's length, which noise makes unknown"
            )
        if self.stop and self.decoder == "pairwise":
            raise UserError("the pairwise model has no stop action, so it cannot train with noise")
        if self.sentence_encoder.startswith("bert") and not self.pretrained:
            raise UserError(f"the {self.sentence_encoder} encoder needs model.pretrained")
        if self.decoder == "relational" and self.sentence_encoder in _NO_RELATIONS:
            raise UserError("the relational decoder needs the bert_pairs or bert_one_pass encoder")
        if "topic" in (self.paragraph_encoder, self.decoder) and not self.topics:
            raise UserError("the topic encoder and decoder need model.topics above 0")
        attends = (
            "topic" in (self.decoder, self.paragraph_encoder)
            or "attention" in self.paragraph_encoder
        )
        if attends and self.hidden_size % self.heads:
            raise UserError(
                f"model.heads ({self.heads}) must divide model.hidden_size ({self.hidden_size})"
            )


@dataclasses.dataclass(frozen=True)
class DecodeSpec:
    beam_size: int = 16
    reduction: str = "marginal"
    search: str = "joint"
    rerank: str = "none"

    def check(self, model: ModelSpec) -> None:
        if self.beam_size < 1:
            raise UserError(f"the beam size is {self.beam_size}, and must be at least 1")
        if self.search not in ("joint", model.direction) and model.direction != "both":
            raise UserError(f"decode.search={self.search} needs a model with model.direction=both")
