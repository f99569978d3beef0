"""Reads an encoder of the BERT family from the files that transformers saves. No torch."""

import re
from typing import Any, NamedTuple

import numpy as np

from boid_jax import files
from boid_jax.config.spec import BertShape
from boid_jax.errors import UserError
from boid_jax.store import upgrades
from boid_jax.store.pretrained import Repository, fetch, load_tensors, load_tokenizer
from boid_jax.text.tokenizer import PieceTokenizer

_BERT_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "max_position_embeddings": 512,
    "layer_norm_eps": 1e-12,
    "hidden_act": "gelu",
}
"""What transformers assumes for a key that config.json lacks."""
_SUPPORTED = {
    "hidden_act": ("gelu", "gelu_new"),
    "position_embedding_type": ("absolute",),
    "num_hidden_groups": (1,),
    "inner_group_num": (1,),
}
"""The values that we implement, for the keys of config.json that can have others."""
_EMBEDDINGS = {
    "words": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "norm/scale": "embeddings.LayerNorm.weight",
    "norm/bias": "embeddings.LayerNorm.bias",
}
_BERT_MODULES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attended": "attention.output.dense",
    "attended_norm": "attention.output.LayerNorm",
    "inner": "intermediate.dense",
    "outer": "output.dense",
    "outer_norm": "output.LayerNorm",
}


class _Family(NamedTuple):
    """How one architecture's files differ from BERT's.

    Attributes:
        layer: The stored name of a layer, with a place for the layer's depth.
        modules: The stored name of each module within a layer, by our name for the module.
        keys: The family's own name for a key of config.json, by BERT's name.
        extras: The stored names of the weights that BERT lacks, by our paths.
        cls_and_sep: The family's spellings of `[CLS]` and `[SEP]`.
        defaults: The defaults that differ from `_BERT_DEFAULTS`.
        first_position: The row of the table of positions at which a text starts. If None, that is
            the row after the pad token's id.
        shared_layer: Whether one layer's weights serve at every depth.
    """

    layer: str = "encoder.layer.{}"
    modules: dict[str, str] = _BERT_MODULES
    keys: dict[str, str] = {}
    extras: dict[str, str] = {}
    cls_and_sep: tuple[str, str] = ("[CLS]", "[SEP]")
    defaults: dict[str, object] = {}
    first_position: int | None = 0
    shared_layer: bool = False


_ROBERTA = _Family(cls_and_sep=("<s>", "</s>"), first_position=None, defaults={"pad_token_id": 1})
_FAMILIES = {
    "bert": _Family(),
    "albert": _Family(
        layer="encoder.albert_layer_groups.0.albert_layers.0",
        modules={
            "query": "attention.query",
            "key": "attention.key",
            "value": "attention.value",
            "attended": "attention.dense",
            "attended_norm": "attention.LayerNorm",
            "inner": "ffn",
            "outer": "ffn_output",
            "outer_norm": "full_layer_layer_norm",
        },
        extras={
            "widen/kernel": "encoder.embedding_hidden_mapping_in.weight",
            "widen/bias": "encoder.embedding_hidden_mapping_in.bias",
        },
        defaults={
            "embedding_size": 128,
            "hidden_size": 4096,
            "num_attention_heads": 64,
            "intermediate_size": 16384,
            "hidden_act": "gelu_new",
        },
        shared_layer=True,
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": _Family(
        layer="transformer.layer.{}",
        modules={
            "query": "attention.q_lin",
            "key": "attention.k_lin",
            "value": "attention.v_lin",
            "attended": "attention.out_lin",
            "attended_norm": "sa_layer_norm",
            "inner": "ffn.lin1",
            "outer": "ffn.lin2",
            "outer_norm": "output_layer_norm",
        },
        keys={
            "hidden_size": "dim",
            "intermediate_size": "hidden_dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "hidden_act": "activation",
        },
        defaults={"num_hidden_layers": 6},
    ),
    "mpnet": _Family(
        modules={
            **_BERT_MODULES,
            "query": "attention.attn.q",
            "key": "attention.attn.k",
            "value": "attention.attn.v",
            "attended": "attention.attn.o",
            "attended_norm": "attention.LayerNorm",
        },
        extras={"distances": "encoder.relative_attention_bias.weight"},
        cls_and_sep=_ROBERTA.cls_and_sep,
        defaults={"relative_attention_num_buckets": 32},
        first_position=2,
    ),
}
_FAMILY_PREFIX = re.compile(rf"^({'|'.join(_FAMILIES)})\.")


def describe_bert(repository: Repository, layers: int = 0) -> tuple[BertShape, PieceTokenizer]:
    """Return an encoder's sizes and its tokenizer, without reading its weights.

    Args:
        repository: Where the encoder's files are.
        layers: How many of the lowest layers to keep, or 0 for all.

    Raises:
        UserError: If we do not implement the architecture, or a file is missing or broken.
    """
    family, config = _read_config(repository)
    tokenizer = load_tokenizer(repository)
    cls, sep = _find_cls_and_sep(repository, family, tokenizer)
    stored_layers = config["num_hidden_layers"]
    wanted_layers = layers or stored_layers
    shape = BertShape(
        hidden_size=config["hidden_size"],
        layers=min(wanted_layers, stored_layers),
        heads=config["num_attention_heads"],
        intermediate_size=config["intermediate_size"],
        positions=config["max_position_embeddings"] - _first_position(family, config),
        layer_norm_eps=config["layer_norm_eps"],
        cls_id=tokenizer.vocabulary.index(cls),
        sep_id=tokenizer.vocabulary.index(sep),
        # Only ALBERT has narrow word vectors, which the layer "widen" takes to the hidden size.
        embedding_size=config["embedding_size"] if "widen/kernel" in family.extras else 0,
        shared_layer=family.shared_layer,
        tanh_gelu=config["hidden_act"] == "gelu_new",
        distance_buckets=config.get("relative_attention_num_buckets", 0),
        # RoBERTa has two separators between a pair of sentences: "<s> A </s></s> B </s>".
        separators=2 if sep == "</s>" else 1,
    )
    return upgrades.bert_shape_as_loaded(shape, repository.loader), tokenizer


def load_bert(repository: Repository, layers: int) -> dict[str, np.ndarray]:
    """Return the weights of an encoder's lowest `layers` layers, by their paths in `Bert`.

    The embeddings are among them, and so is the pooler if the encoder has one.

    Raises:
        UserError: If a weight is missing.
    """
    family, config = _read_config(repository)
    tensors = {_plain_name(name): tensor for name, tensor in load_tensors(repository).items()}
    names = _stored_names(family, layers, has_pooler="pooler.weight" in tensors)
    if missing := set(names.values()) - set(tensors):
        raise UserError(
            f"{repository.name}: its weights are not a whole BERT; {min(missing)} is missing"
        )

    weights = {}
    for path, name in names.items():
        # PyTorch stores a kernel as [out, in], and Flax as [in, out].
        weights[path] = tensors[name].T if path.endswith("kernel") else tensors[name]
    weights["positions"] = weights["positions"][_first_position(family, config) :]

    # Our `Bert` has two segment embeddings. If the file has one, both start as that one, and if it
    # has none, both start as zeros.
    width = weights["words"].shape[1]
    no_segments = np.zeros((1, width), np.float32)
    segments = tensors.get("embeddings.token_type_embeddings.weight", no_segments)
    weights["segments"] = np.resize(segments, (2, width))  # This repeats a single row.
    return weights


def _read_config(repository: Repository) -> tuple[_Family, dict[str, Any]]:
    """Return an encoder's family, such as ALBERT, and the content of its config.json.

    Missing keys get their defaults, and a key that the family names differently gets BERT's name.
    """
    stored = files.read_json(fetch(repository, "config.json"))
    kind = stored.get("model_type")
    if kind not in _FAMILIES:
        raise UserError(
            f"{repository.name}: its architecture is {kind!r}; we read {', '.join(_FAMILIES)}"
        )
    family = _FAMILIES[kind]
    renamed = {
        bert_key: stored[family_key]
        for bert_key, family_key in family.keys.items()
        if family_key in stored
    }
    config = _BERT_DEFAULTS | family.defaults | stored | renamed
    for key, supported in _SUPPORTED.items():
        if key in config and config[key] not in supported:
            allowed = " or ".join(map(repr, supported))
            raise UserError(f"{repository.name}: its {key} is {config[key]!r}; we read {allowed}")
    return family, upgrades.bert_config_as_loaded(config, repository.loader)


def _first_position(family: _Family, config: dict[str, Any]) -> int:
    """Return the row of the stored table of positions that a text's first token uses."""
    if family.first_position is None:  # RoBERTa counts positions on from its pad token's id.
        return config["pad_token_id"] + 1
    return family.first_position


def _find_cls_and_sep(
    repository: Repository, family: _Family, tokenizer: PieceTokenizer
) -> tuple[str, str]:
    """Return a tokenizer's spellings of `[CLS]` and `[SEP]`.

    The spellings of the model's own family are tried first, and then those of the others, since a
    distilled model may have the tokenizer of another family.
    """
    vocabulary = set(tokenizer.vocabulary)
    for candidate in (family, *_FAMILIES.values()):
        if vocabulary.issuperset(candidate.cls_and_sep):
            return candidate.cls_and_sep
    raise UserError(f"{repository.name}: its tokenizer has no {' and '.join(family.cls_and_sep)}")


def _plain_name(name: str) -> str:
    """Return a stored tensor's name in a standard spelling, without a prefix such as "bert.".

    For example, "bert.embeddings.LayerNorm.gamma" becomes "embeddings.LayerNorm.weight".
    """
    name = _FAMILY_PREFIX.sub("", name)
    name = name.replace(".gamma", ".weight").replace(".beta", ".bias")
    return name.replace("pooler.dense", "pooler")


def _stored_names(family: _Family, layers: int, has_pooler: bool) -> dict[str, str]:
    """Return the stored name of each weight of an encoder, by the weight's path in `Bert`."""
    modules = {}
    for depth in range(1 if family.shared_layer else layers):
        for ours, theirs in family.modules.items():
            modules[f"layer_{depth}/{ours}"] = f"{family.layer.format(depth)}.{theirs}"
    if has_pooler:
        modules["pooler"] = "pooler"

    names = _EMBEDDINGS | family.extras
    for ours, theirs in modules.items():
        weight = "scale" if ours.endswith("norm") else "kernel"
        names[f"{ours}/{weight}"] = f"{theirs}.weight"
        names[f"{ours}/bias"] = f"{theirs}.bias"
    return names
