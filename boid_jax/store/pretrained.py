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

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
LOADER = 2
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
_LAYER_PARTS = "query key value attended attended_norm inner outer outer_norm".split()  # noqa: SIM905


class _Family(NamedTuple):
    """How one architecture's files differ from BERT's.

    Attributes:
        parts: Its names for `_LAYER_PARTS`, within `layer`.
        keys: Its names for those keys of config.json that are not BERT's.
        extras: The weights that it alone has, by our names.
        defaults: Where its defaults differ from `_BERT_DEFAULTS`.
        markers: Its spellings of `[CLS]` and `[SEP]`.
        first_position: The row of its table of positions at which a text starts; None if that is
            the one after the pad token's id.
    """

    layer: str = "encoder.layer.{}"
    parts: str = (
        "attention.self.query attention.self.key attention.self.value attention.output.dense "
        "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
    )
    keys: dict[str, str] = {}
    extras: dict[str, str] = {}
    markers: tuple[str, str] = ("[CLS]", "[SEP]")
    defaults: dict[str, object] = {}
    first_position: int | None = 0
    shared_layer: bool = False


_ROBERTA = _Family(markers=("<s>", "</s>"), first_position=None, defaults={"pad_token_id": 1})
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
        parts="attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
        "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
        keys={
            "hidden_size": "dim",
            "intermediate_size": "hidden_dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "hidden_act": "activation",
        },
        defaults={"num_hidden_layers": 6},
    ),
    "mpnet": _ROBERTA._replace(
        parts="attention.attn.q attention.attn.k attention.attn.v attention.attn.o "
        "attention.LayerNorm intermediate.dense output.dense output.LayerNorm",
        extras={"distances": "encoder.relative_attention_bias.weight"},
        defaults={"relative_attention_num_buckets": 32},
        first_position=2,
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


class Source(NamedTuple):
    """Where a pretrained model's files are.

    Attributes:
        name: A local folder, or a name on the hub.
        revision: The hub's commit, from which every file comes; "" for a folder.
        loader: Version 1 dropped a tokenizer's added words, joined every pair with one separator
            and assumed RoBERTa's usual pad id. A run that began with it resumes with it.
    """

    name: str
    revision: str = ""
    loader: int = LOADER


def find(model: str, revision: str = "") -> Source:
    """Resolve a folder, a hub name or `name@revision`. The argument `revision` overrides that."""
    if Path(model).expanduser().is_dir():
        return Source(model)
    name, _, named_revision = model.partition("@")
    if not _HUB_NAME.fullmatch(name):
        raise UserError(f"{model}: no such file or folder, and not the name of a model on the hub")
    snapshot = fetch(Source(name, revision or named_revision or "main"), "config.json").parent
    return Source(name, snapshot.name)


def on_disk(model: str) -> str:
    """Return the folder of a model that is local or already downloaded, and else ""."""
    import huggingface_hub

    if Path(model).expanduser().is_dir():
        return model
    name, _, revision = model.partition("@")
    if not _HUB_NAME.fullmatch(name):
        return ""
    found = huggingface_hub.try_to_load_from_cache(name, "tokenizer.json", None, revision or "main")
    return str(Path(found).parent) if isinstance(found, str) else ""


def fetch(source: Source, name: str) -> Path:
    """Return one of a model's files, and download it if need be."""
    if not source.revision:
        if not (path := Path(source.name).expanduser() / name).exists():
            raise UserError(f"{source.name}: the pretrained model has no {name}")
        return path
    import huggingface_hub

    try:
        found = huggingface_hub.try_to_load_from_cache(source.name, name, revision=source.revision)
        if not isinstance(found, str):
            found = huggingface_hub.hf_hub_download(source.name, name, revision=source.revision)
        return Path(found)
    except Exception as error:  # The hub's errors share no base class.
        raise UserError(f"{source.name}: {_hub_problem(error, source, name)}") from error


def _hub_problem(error: Exception, source: Source, name: str) -> str:
    """Say why the hub did not give a file, in its own words where those may help."""
    from huggingface_hub import errors

    said = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, errors.GatedRepoError):
        return (
            f"the model is gated. Accept its licence at https://huggingface.co/{source.name}, "
            f"and log in with `hf auth login` or set HF_TOKEN. The hub said: {said}"
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            "no such file or folder, and no such model on the Hugging Face hub. If it is private, "
            "log in with `hf auth login` or set HF_TOKEN"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return f"the model has no revision {source.revision} on the Hugging Face hub"
    if isinstance(error, errors.LocalEntryNotFoundError):
        said = " ".join(str(error.__cause__ or error).split())  # The hub was out of reach.
    elif isinstance(error, errors.EntryNotFoundError):
        return f"the pretrained model has no {name}"
    return f"it is no local folder, and its {name} cannot be had from the Hugging Face hub: {said}"


def load_tensors(source: Source) -> dict[str, np.ndarray]:
    """The stored weights, under the names that they have in an encoder with no head."""
    path = fetch(source, "model.safetensors")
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


def load_tokenizer(source: Source) -> PieceTokenizer:
    """Return a pretrained model's tokenizer."""
    path = fetch(source, "tokenizer.json")
    try:
        definition = json.loads(path.read_bytes())
        if source.loader == 1:
            added = definition.get("added_tokens", [])
            definition["added_tokens"] = [token for token in added if token["special"]]
        return PieceTokenizer(definition)
    except Exception as error:  # The tokenizers library raises no narrower kind.
        raise UserError(f"{path}: not a tokenizer ({error})") from error


def _config(source: Source) -> tuple[_Family, dict]:
    """A model's family, and its config.json under BERT's keys."""
    config = files.read_json(files.resolve(fetch(source, "config.json")))
    kind = config.get("model_type")
    if kind not in _FAMILIES:
        raise UserError(
            f"{source.name}: its architecture is {kind!r}; we read {', '.join(_FAMILIES)}"
        )
    family = _FAMILIES[kind]
    config |= {key: config[own] for key, own in family.keys.items() if own in config}
    config = _BERT_DEFAULTS | family.defaults | config
    if family.first_position is None:
        family = family._replace(
            first_position=config["pad_token_id"] + 1 if source.loader > 1 else 2
        )
    for key, values in _SUPPORTED.items():
        if config.get(key, values[0]) not in values:
            allowed = " or ".join(map(repr, values))
            raise UserError(f"{source.name}: its {key} is {config[key]!r}; we read {allowed}")
    return family, config


def describe_bert(source: Source, layers: int = 0) -> tuple[BertShape, PieceTokenizer]:
    """Return a model's sizes and tokenizer. `layers` keeps only so many of the lowest."""
    (family, config), tokenizer = _config(source), load_tokenizer(source)
    # A distilled model may have one family's layers and another's tokenizer.
    spellings = (family.markers, *(other.markers for other in _FAMILIES.values()))
    markers = next((pair for pair in spellings if set(pair) <= set(tokenizer.vocabulary)), None)
    if markers is None:
        raise UserError(f"{source.name}: its tokenizer has no {' and '.join(family.markers)}")
    shape = BertShape(
        hidden_size=config["hidden_size"],
        layers=min(layers or config["num_hidden_layers"], config["num_hidden_layers"]),
        heads=config["num_attention_heads"],
        intermediate_size=config["intermediate_size"],
        positions=config["max_position_embeddings"] - family.first_position,
        layer_norm_eps=config["layer_norm_eps"],
        cls_id=tokenizer.vocabulary.index(markers[0]),
        sep_id=tokenizer.vocabulary.index(markers[1]),
        embedding_size=config["embedding_size"] if "widen/kernel" in family.extras else 0,
        shared_layer=family.shared_layer,
        tanh_gelu=config["hidden_act"] == "gelu_new",
        distance_buckets=config.get("relative_attention_num_buckets", 0),
        separators=2 if markers[1] == "</s>" and source.loader > 1 else 1,
    )
    return shape, tokenizer


def load_bert(source: Source, layers: int) -> dict[str, np.ndarray]:
    """The weights by their paths in `Bert`. The pooler is among them if the model has one."""
    (family, _), tensors = _config(source), load_tensors(source)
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
        raise UserError(
            f"{source.name}: its weights are not a whole BERT; {min(missing)} is missing"
        )
    weights = {
        ours: tensors[name].T if ours.endswith("kernel") else tensors[name]
        for ours, name in names.items()
    }
    weights["positions"] = weights["positions"][family.first_position :]
    # A model with one segment, or none, starts with two that are alike.
    none = np.zeros_like(weights["words"][:1])
    segments = tensors.get("embeddings.token_type_embeddings.weight", none)
    return weights | {"segments": np.resize(segments, (2, none.size))}
