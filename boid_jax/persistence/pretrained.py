"""Pretrained encoders, from the Hugging Face hub or from a local folder. No torch."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.flax

from boid_jax import files
from boid_jax.config.spec import BertShape
from boid_jax.errors import UserError
from boid_jax.text.tokenizer import PieceTokenizer

_LAYER_PARTS = "query key value attended attended_norm inner outer outer_norm".split()  # noqa: SIM905


class _Family(NamedTuple):
    """How one architecture's files differ from BERT's.

    Attributes:
        parts: Its names for `_LAYER_PARTS`, within `layer`.
        keys: Its names for those keys of config.json that are not BERT's.
        extras: The weights that it alone has, by our names.
        first_position: The row of its table of positions at which a text starts.
    """

    layer: str = "encoder.layer.{}"
    parts: str = (
        "attention.self.query attention.self.key attention.self.value attention.output.dense "
        "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
    )
    keys: dict[str, str] = {}
    extras: dict[str, str] = {}
    markers: tuple[str, str] = ("[CLS]", "[SEP]")
    first_position: int = 0
    shared_layer: bool = False


_ROBERTA = _Family(markers=("<s>", "</s>"), first_position=2)
_FAMILIES = {
    "bert": _Family(),
    "albert": _Family(
        layer="encoder.albert_layer_groups.0.albert_layers.0",
        parts="attention.query attention.key attention.value attention.dense "
        "attention.LayerNorm ffn ffn_output full_layer_layer_norm",
        extras={
            "widen/kernel": "encoder.embedding_hidden_mapping_in.weight",
            "widen/bias": "encoder.embedding_hidden_mapping_in.bias",
        },
        shared_layer=True,
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": _Family(
        layer="transformer.layer.{}",
        parts="attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
        "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
        keys={
            "hidden_size": "dim",
            "intermediate_size": "hidden_dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "hidden_act": "activation",
        },
    ),
    "mpnet": _ROBERTA._replace(
        parts="attention.attn.q attention.attn.k attention.attn.v attention.attn.o "
        "attention.LayerNorm intermediate.dense output.dense output.LayerNorm",
        extras={"distances": "encoder.relative_attention_bias.weight"},
    ),
}
_EMBEDDINGS = {
    "words": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "norm/scale": "embeddings.LayerNorm.weight",
    "norm/bias": "embeddings.LayerNorm.bias",
}
_SUPPORTED = {
    "hidden_act": ("gelu", "gelu_new"),
    "position_embedding_type": ("absolute",),
    "num_hidden_groups": (1,),
    "inner_group_num": (1,),
}


def _file(model: str, name: str) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / name).exists():
            raise UserError(f"{model}: the pretrained model has no {name}")
        return folder / name
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise UserError(f"{model}: no such file or folder, and not the name of a model on the hub")
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(model, name)
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(model, name)
        )
    except Exception as error:  # The hub's errors share no base class.
        raise UserError(
            f"{model}: no such file or folder, and cannot get its {name} from the Hugging Face hub "
            f"({type(error).__name__})"
        ) from error


def load_tensors(model: str) -> dict[str, np.ndarray]:
    """The stored weights, under the names that they have in an encoder with no head."""
    path = _file(model, "model.safetensors")
    try:
        stored = safetensors.flax.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path}: not a safetensors file ({error})") from error
    return {
        re.sub(rf"^({'|'.join(_FAMILIES)})\.", "", name)
        .replace(".gamma", ".weight")
        .replace(".beta", ".bias")
        .replace("pooler.dense", "pooler"): np.asarray(tensor, np.float32)
        for name, tensor in stored.items()
    }


def load_tokenizer(model: str) -> PieceTokenizer:
    return PieceTokenizer(json.loads(_file(model, "tokenizer.json").read_text("utf-8")))


def _config(model: str) -> tuple[_Family, dict]:
    """A model's family, and its config.json under BERT's keys."""
    config = files.read_json(files.resolve(_file(model, "config.json")))
    kind = config.get("model_type")
    if kind not in _FAMILIES:
        raise UserError(f"{model}: its architecture is {kind!r}; we read {', '.join(_FAMILIES)}")
    family = _FAMILIES[kind]
    config |= {key: config[own] for key, own in family.keys.items()}
    for key, values in _SUPPORTED.items():
        if config.get(key, values[0]) not in values:
            raise UserError(
                f"{model}: its {key} is {config[key]!r}; we read {' or '.join(map(repr, values))}"
            )
    return family, config


def describe_bert(model: str, layers: int = 0) -> tuple[BertShape, PieceTokenizer]:
    """With `layers`, only that many of the lowest are kept."""
    (family, config), tokenizer = _config(model), load_tokenizer(model)
    # A distilled model may have one family's layers and another's tokenizer.
    spellings = (family.markers, *(other.markers for other in _FAMILIES.values()))
    markers = next((pair for pair in spellings if set(pair) <= set(tokenizer.vocabulary)), None)
    if markers is None:
        raise UserError(f"{model}: its tokenizer has no {' and '.join(family.markers)}")
    shape = BertShape(
        hidden_size=config["hidden_size"],
        layers=min(layers or config["num_hidden_layers"], config["num_hidden_layers"]),
        heads=config["num_attention_heads"],
        intermediate_size=config["intermediate_size"],
        positions=config["max_position_embeddings"] - family.first_position,
        layer_norm_eps=config.get("layer_norm_eps", 1e-12),
        cls_id=tokenizer.vocabulary.index(markers[0]),
        sep_id=tokenizer.vocabulary.index(markers[1]),
        embedding_size=config["embedding_size"] if "widen/kernel" in family.extras else 0,
        shared_layer=family.shared_layer,
        tanh_gelu=config.get("hidden_act") == "gelu_new",
        distance_buckets=config.get("relative_attention_num_buckets", 0),
    )
    return shape, tokenizer


def load_bert(model: str, layers: int) -> dict[str, np.ndarray]:
    """The weights by their paths in `Bert`. The pooler is among them if the model has one."""
    (family, _), tensors = _config(model), load_tensors(model)
    names = _EMBEDDINGS | family.extras
    modules = {
        f"layer_{depth}/{ours}": f"{family.layer.format(depth)}.{theirs}"
        for depth in range(1 if family.shared_layer else layers)
        for ours, theirs in zip(_LAYER_PARTS, family.parts.split(), strict=True)
    }
    if "pooler.weight" in tensors:
        modules["pooler"] = "pooler"
    for ours, theirs in modules.items():
        names[f"{ours}/{'scale' if ours.endswith('norm') else 'kernel'}"] = f"{theirs}.weight"
        names[f"{ours}/bias"] = f"{theirs}.bias"
    if missing := set(names.values()) - set(tensors):
        raise UserError(f"{model}: its weights are not a whole BERT; {min(missing)} is missing")
    weights = {
        ours: tensors[name].T if ours.endswith("kernel") else tensors[name]
        for ours, name in names.items()
    }
    weights["positions"] = weights["positions"][family.first_position :]
    # A model with one segment, or none, starts with two that are alike.
    none = np.zeros_like(weights["words"][:1])
    segments = tensors.get("embeddings.token_type_embeddings.weight", none)
    return weights | {"segments": np.resize(segments, (2, none.size))}
