"""The presets: each model as config values, and how a preset's name is read and written.

The sizes in `PRESETS` suit a laptop, and `PAPER` has the papers' own. `MUON` is a training recipe
that several corpora share, for the presets that learn their own words.
"""

import re
from typing import Any, NamedTuple

from boid_jax.errors import UserError

Settings = dict[str, Any]
"""Config values by dotted key."""

_DEFAULT = "attnet_boid"
_BOID_SUFFIX = "_boid"
PAPER_SUFFIX = "_paper"
"""How a config records the paper's sizes. A user may also write `,paper` or `+paper`."""

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ALBERT = "albert/albert-base-v2"
BERT_BASE = "google-bert/bert-base-uncased"
_EMBEDDINGS = "bert/words,bert/positions,bert/segments,bert/norm"

BOID: Settings = {"model.direction": "both", "model.partner": "gold"}
"""What `_boid` adds to a preset."""
START_APART = ("cbow_ptr", "cnn_ptr", "lstm_ptr")
"""The presets that get `model.start_apart` under BOID, or they would spend epochs at chance."""

_GONG: Settings = {"model.paragraph_encoder": "lstm", "model.hidden_size": 200}
_PRETRAINED: Settings = {
    "model.pretrained": MINILM,
    "model.max_tokens": 40,
    "model.word_dropout": 0.0,
    "model.dropout": 0.1,
    "train.batch_size": 8,
    "train.epochs": 2,
    "train.learning_rate": 5e-4,
    "train.average": 0.0,
    "train.freeze": _EMBEDDINGS,
    "train.shapes": 8,
    "train.sentence_cost": 2,
}
_RELATIONAL: Settings = {
    **_PRETRAINED,
    "model.paragraph_encoder": "keyed_attention",
    "model.decoder": "relational",
    "model.pair_loss": 1.0,
}
_FROZEN: Settings = {
    "model.pretrained": ALBERT,
    "model.dtype": "int8",
    "model.sentence_encoder": "frozen_pairs",
    "model.max_tokens": 128,
    "model.keep_ends": True,
    "model.hidden_size": 192,
    "model.encoder_size": 96,
    "model.heads": 4,
    "model.dropout": 0.1,
    "model.word_dropout": 0.0,
    "model.reading_dropout": 0.3,
    "model.pair_loss": 1.0,
    "train.learning_rate": 1e-3,
    "train.weight_decay": 0.1,
    "train.sentence_cost": 30,
}
_ADJACENT: Settings = {
    "model.paragraph_encoder": "none",
    "model.decoder": "adjacent",
    "decode.beam_size": 64,
}

POINTERS: dict[str, Settings] = {
    "cbow_ptr": {**_GONG, "model.sentence_encoder": "cbow"},
    "cnn_ptr": {**_GONG, "model.sentence_encoder": "cnn"},
    "lstm_ptr": {**_GONG, "model.sentence_encoder": "lstm", "model.encoder_size": 200},
    "rnn_decoder": {"model.paragraph_encoder": "none"},
    "vlstm_ptr": {"model.paragraph_encoder": "set"},
    "attnet": {},
    "cohesion": {
        "model.sentence_encoder": "cohesion",
        "model.paragraph_encoder": "cohesion",
        "model.decoder": "paired",
        "model.pair_loss": 0.3,
    },
    "tgcm": {"model.paragraph_encoder": "topic", "model.decoder": "topic", "model.topics": 32},
    "berson": {
        **_RELATIONAL,
        "model.sentence_encoder": "bert_pairs",
        "model.max_tokens": 26,
        "model.train_pairs": 1,
        "train.freeze": f"{_EMBEDDINGS},bert/layer_0,bert/layer_1",
        "train.eval_every": 5000,
        "train.sentence_cost": 1000,
        "train.shapes": 6,
    },
    "berson_albert": {
        **_FROZEN,
        "model.paragraph_encoder": "keyed_attention",
        "model.decoder": "relational",
        "model.intruder_loss": 0.0,
        "train.shapes": 2,
        "train.epochs": 5,
    },
}
"""The presets whose decoder has a pointer, so that BOID can wrap them."""

PRESETS: dict[str, Settings] = {
    **POINTERS,
    "pairwise": {"model.paragraph_encoder": "none", "model.decoder": "pairwise"},
    "bert4so": {
        **_PRETRAINED,
        "model.sentence_encoder": "bert_sequence",
        "model.paragraph_encoder": "none",
        "model.decoder": "ranking",
        "decode.beam_size": 1,
    },
    "seq2seq": {
        **_ADJACENT,
        "model.sentence_encoder": "seq2seq",
        "model.hidden_size": 128,
        "model.max_tokens": 40,
        "data.vocab_size": 4000,
        "train.learning_rate": 5e-3,
        "train.epochs": 6,
    },
    "sim": {
        **_FROZEN,
        "model.paragraph_encoder": "none",
        "model.decoder": "judged",
        "model.layers": 0,
        "model.intruder_loss": 0.0,
        "train.shapes": 2,
        "train.epochs": 5,
    },
    "slm": {
        **_PRETRAINED,
        **_ADJACENT,
        "model.sentence_encoder": "slm",
        "model.layers": 3,
        "train.freeze": "bert",
        "train.epochs": 3,
        "train.learning_rate": 1e-3,
        "train.shapes": 4,
    },
    "best": {
        **_RELATIONAL,
        **BOID,
        "model.sentence_encoder": "bert_one_pass",
        "model.layers": 1,
        "model.max_tokens": 64,
        "train.batch_size": 32,
        "train.pretrained_learning_rate": 2e-4,
        "train.shapes": 7,
        "train.pretrain_epochs": 4,
    },
    "general": {
        **_FROZEN,
        "model.paragraph_encoder": "none",
        "model.decoder": "summed",
        "model.direction": "both",
        "decode.rerank": "rescore_guesses",
    },
}
"""Every preset without its suffixes, as its differences from the defaults."""

_PLAIN: Settings = {
    "data.min_count": 1,  # The papers' vocabularies hold about every word of the corpus.
    "model.word_dropout": 0.0,
    "train.average": 0.0,
    "train.weight_decay": 0.0,
    "train.schedule": "constant",
    "train.l2": 1e-5,
    "train.epochs": 50,
    "decode.beam_size": 64,
}
_GONG_PAPER: Settings = {  # Table 2 of Gong et al.
    **_PLAIN,
    "model.dropout": 0.0,
    "model.loss_per_step": False,
    "train.optimizer": "adagrad",
    "train.learning_rate": 0.5,
    "train.batch_size": 128,
}
_ATTNET_PAPER: Settings = {
    **_PLAIN,
    "model.encoder_size": 512,
    "model.hidden_size": 1024,
    "model.dropout": 0.1,
    "train.optimizer": "adadelta",
    "train.learning_rate": 1.0,
    "train.batch_size": 16,
}
_BERT_PAPER: Settings = {
    "model.pretrained": BERT_BASE,
    "model.hidden_size": 768,
    "model.pretrained_dropout": 0.1,
    "model.remat": True,
    "train.learning_rate": 5e-5,
    "train.pretrained_learning_rate": 5e-5,
    "train.freeze": "",
    "train.eval_every": 0,
    "train.epochs": 5,
}

PAPER: dict[str, Settings] = {
    **dict.fromkeys(("cbow_ptr", "cnn_ptr", "lstm_ptr"), _GONG_PAPER),
    "attnet": _ATTNET_PAPER,
    "tgcm": _ATTNET_PAPER,
    "berson": {
        **_BERT_PAPER,
        "model.max_tokens": 35,
        "model.train_pairs": 0,
        "train.micro_batch_size": 1,
    },
    "bert4so": _BERT_PAPER,
    "sim": {  # ALBERT trains, and reads each pair both ways.
        **_PRETRAINED,
        "model.pretrained": ALBERT,
        "model.dtype": "float32",
        "model.sentence_encoder": "bert_pairs",
        "model.max_tokens": 32,
        "model.train_pairs": 1,
        "model.pair_loss": 0.0,
        "train.epochs": 1,
        "train.weight_decay": 0.01,
        "train.pretrained_learning_rate": 2e-5,
        "train.sentence_cost": 1000,
    },
}
"""What the paper's sizes change in each preset that has them."""
BERSON_PAIR_LOSS = {"nips": 0.1, "aan": 0.4, "acl": 0.4, "arxiv": 0.8, "sind": 1.0}
"""The weight of BERSON's pair loss at the paper's sizes, by corpus. Any other corpus gets 1."""

MUON: Settings = {
    "model.embedding_size": 64,
    "model.encoder_size": 64,
    "model.hidden_size": 128,
    "model.dropout": 0.1,
    "model.word_dropout": 0.1,
    "train.optimizer": "muon",
    "train.learning_rate": 0.006,
    "train.word_learning_rate": 0.03,
    "train.weight_decay": 0.05,
    "train.batch_size": 64,
    "train.epochs": 3,
    "train.shapes": 3,
}
"""A narrow model that learns fast. It gains on arXiv and ACL, and not on the smaller NIPS."""

_MUON_PRESETS = (
    "attnet",
    "cbow_ptr",
    "cnn_ptr",
    "cohesion",
    "lstm_ptr",
    "pairwise",
    "rnn_decoder",
    "tgcm",
    "vlstm_ptr",
)


class Preset(NamedTuple):
    """A preset's name, such as `berson_boid_paper`, taken apart.

    Attributes:
        model: A key of `PRESETS`.
        boid: Whether BOID wraps the model.
        paper: Whether the model has its paper's sizes.
    """

    model: str
    boid: bool
    paper: bool

    @classmethod
    def parse(cls, text: str) -> "Preset":
        """Read a name, which may end in `,paper`, `+paper` or `_paper`. "" is the default preset.

        Raises:
            UserError: If there is no such preset.
        """
        with_comma = re.sub(r"[+_]paper$", ",paper", text)
        name, _, variant = with_comma.partition(",")
        name = name or _DEFAULT
        known = [*PRESETS, *(pointer + _BOID_SUFFIX for pointer in POINTERS)]
        if name not in known:
            raise UserError(f"unknown preset {name!r}; choose from {', '.join(known)}")
        model = name.removesuffix(_BOID_SUFFIX)
        is_known_variant = variant == "paper" and model in PAPER
        if variant and not is_known_variant:
            raise UserError(f"only ',paper' may follow a preset, and only {', '.join(PAPER)}")
        return cls(model, boid=name.endswith(_BOID_SUFFIX), paper=variant == "paper")

    @property
    def name(self) -> str:
        """The one spelling that a config records, and that names a run's default folder."""
        name = self.model
        if self.boid:
            name += _BOID_SUFFIX
        if self.paper:
            name += PAPER_SUFFIX
        return name

    def settings(self, data: str) -> Settings:
        """Return the config values that the preset sets, for the corpus named `data`."""
        settings = dict(PRESETS[self.model])
        if self.boid:
            settings |= BOID
            settings["model.start_apart"] = self.model in START_APART
        if self.paper:
            settings |= PAPER[self.model]
            settings["preset"] = self.name
            if self.model == "berson":
                settings["model.pair_loss"] = BERSON_PAIR_LOSS.get(data, 1.0)
        return settings


def gains_from_muon(preset: str) -> bool:
    """Whether a preset, such as "lstm_ptr_boid", trains better with the Muon optimiser's recipe.

    The empty name stands for the default preset. For a name that ends in ",paper" the answer is
    no, so that it keeps its paper's optimiser.
    """
    return (preset or _DEFAULT).removesuffix(_BOID_SUFFIX) in _MUON_PRESETS
