"""Reads a language model of the Llama family from the files that transformers saves. No torch."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import traverse_util
from jaxtyping import Float

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.nn.llama import Llama, LlamaShape, PrefixTree
from boid_jax.progress import progress
from boid_jax.runtime import memory
from boid_jax.store.pretrained import Source, fetch

_DEFAULTS = {"rms_norm_eps": 1e-6, "tie_word_embeddings": False, "rope_theta": 10_000.0}
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "qwen2": {"max_position_embeddings": 32_768},
    "qwen3": {"max_position_embeddings": 32_768, "head_dim": 128},
}
"""With `_DEFAULTS`, what transformers assumes for a key that config.json lacks."""
_SUPPORTED = {
    "hidden_act": ("silu",),
    "rope_type": ("default", "llama3"),
    "rope_interleaved": (False,),
    "partial_rotary_factor": (1,),
    "use_sliding_window": (False,),
    "quantization_config": (None,),
    "auto_map": (None,),  # The model comes with code of its own.
}
_EMBEDDINGS, _HEAD = "embed_tokens", "lm_head"
_WORKING_MEMORY = 1 << 30  # bytes, beside the weights

_Places = dict[str, tuple[Path, str]]
"""Each tensor's file and its name there, by its path in `Llama`."""


def read_config(source: Source) -> dict[str, Any]:
    """Return config.json, with its defaults and its rotary settings, or refuse what we lack."""
    stored = files.read_json(fetch(source, "config.json"))
    config = {key: value for key, value in stored.items() if value is not None}
    kind = config.get("model_type", "")
    for name in (kind, *config.get("architectures", ())):
        if str(name).lower().removesuffix("forcausallm") not in _FAMILIES:
            raise UserError(
                f"{source.name}: its architecture is {name!r}; as a language model we run "
                f"the causal models of {', '.join(_FAMILIES)}"
            )
    rope = config.get("rope_scaling") or config.get("rope_parameters", {})
    config = (
        _DEFAULTS | _FAMILIES[kind] | config | {"rope_type": rope.get("type", "default")} | rope
    )
    for key, values in _SUPPORTED.items():
        if config.get(key, values[0]) not in values:
            within = " (in rope_scaling or rope_parameters)" * (key == "rope_type")
            raise UserError(
                f"{source.name}: we do not implement its {key}{within}, {config[key]!r}"
            )
    return config


def shape_of(config: dict[str, Any]) -> LlamaShape:
    """Return the module's settings. A key that is missing raises `KeyError`."""
    heads, kind = config["num_attention_heads"], config["model_type"]
    size = config.get("head_dim") or config["hidden_size"] // heads
    frequencies = config["rope_theta"] ** -(np.arange(0, size, 2) / size)
    if config["rope_type"] == "llama3":  # The slow rotations are slowed further.
        turns = frequencies * config["original_max_position_embeddings"] / (2 * math.pi)
        kept = np.interp(turns, [config["low_freq_factor"], config["high_freq_factor"]], [0, 1])
        frequencies *= kept + (1 - kept) / config["factor"]
    biased = ["q_proj", "k_proj", "v_proj", "o_proj"] if config.get("attention_bias") else []
    biased += ["gate_proj", "up_proj", "down_proj"] if config.get("mlp_bias") else []
    settings = {"num_key_value_heads": heads} | config
    settings |= {
        "frequencies": tuple(frequencies.tolist()),
        "biased": ("q_proj", "k_proj", "v_proj") if kind == "qwen2" else tuple(biased),
        "head_norms": kind == "qwen3",
    }
    return LlamaShape(**{key.name: settings[key.name] for key in dataclasses.fields(LlamaShape)})


def load_weights(
    source: Source, shape: LlamaShape, dtype: str
) -> tuple[LlamaShape, dict[str, Any]]:
    """Put `Llama`'s weights on the device, one at a time, with the matrices in `dtype`.

    A model whose config.json ties its head to its embeddings may store that table under either
    name. If it stores two that differ, both are used, as they are in transformers.

    Returns:
        The shape, untied if need be, and the weights.
    """
    wanted = _wanted_weights(source, shape, dtype)
    places, weights = _locate_tensors(source), {}
    if shape.tie_word_embeddings and _HEAD in places:
        if _EMBEDDINGS not in places:
            places[_EMBEDDINGS] = places[_HEAD]
        elif not np.array_equal(_read(*places[_EMBEDDINGS]), _read(*places[_HEAD])):
            shape = dataclasses.replace(shape, tie_word_embeddings=False)
            wanted = _wanted_weights(source, shape, dtype)
    for name, expected in progress(wanted.items(), "loading the language model"):
        if name not in places:
            raise UserError(f"{source.name}: its weights are not whole; {name} is missing")
        path, key = places[name]
        tensor = _read(path, key)
        if tensor.shape != expected.shape:
            raise UserError(f"{path}: {key} is {tensor.shape}; config.json needs {expected.shape}")
        weights[name] = jax.device_put(tensor.astype(dtype if tensor.ndim > 1 else "float32"))
    return shape, traverse_util.unflatten_dict(weights, sep="/")


def _wanted_weights(source: Source, shape: LlamaShape, dtype: str) -> dict[str, Any]:
    """Return the shape of each weight by its path, or refuse them if they would not fit."""
    tree = PrefixTree.of([[0]], (1, 1))
    wanted = traverse_util.flatten_dict(
        jax.eval_shape(Llama(shape).init, jax.random.key(0), tree)["params"], sep="/"
    )
    _check_memory(source, sum(x.size for x in wanted.values()) * jnp.dtype(dtype).itemsize)
    return wanted


def _read(path: Path, key: str) -> Float[np.ndarray, "..."]:
    with safetensors.safe_open(path, "np") as stored:
        return stored.get_tensor(key)


def _check_memory(source: Source, weights: int) -> None:
    """Refuse before the download. Linux would kill the process, with no message."""
    free = memory.available_bytes()
    if device := jax.local_devices()[0].memory_stats():
        free = device["bytes_limit"] - device["bytes_in_use"]
    if (needed := weights + min(weights, _WORKING_MEMORY)) > free:
        raise UserError(
            f"{source.name}: it needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free; choose a smaller language model"
        )


def _locate_tensors(source: Source) -> _Places:
    """Find the tensors in one file or in shards, which are downloaded if need be."""
    try:
        paths = [fetch(source, "model.safetensors")]
    except UserError as error:
        try:
            index = files.read_json(fetch(source, "model.safetensors.index.json"))
        except UserError:
            raise error from None
        paths = [fetch(source, name) for name in sorted(set(index["weight_map"].values()))]
    places: _Places = {}
    for path in paths:
        try:
            with safetensors.safe_open(path, "np") as stored:
                places |= {_our_name(key): (path, key) for key in stored.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise UserError(f"{path}: not a safetensors file ({error})") from error
    return places


def _our_name(key: str) -> str:
    """Turn "model.layers.0.mlp.up_proj.weight" into "layers_0/up_proj"."""
    key = re.sub(r"^model\.|self_attn\.|mlp\.", "", key).replace("norm.weight", "norm.scale")
    key = key.replace("layers.", "layers_").replace(".bias", "_bias").removesuffix(".weight")
    return key.replace(".", "/")


def start_tokens(source: Source, config: dict[str, Any]) -> list[int]:
    """Return the ids that go ahead of a text. The first word needs one to be predicted from.

    The tokenizer comes first, since the ids in config.json are often left over from another.
    With no start token, an end token serves: in training, that is what came before a text.

    Args:
        source: The model's files, of which tokenizer.json is known to load.
        config: Its config.json.

    Raises:
        UserError: If the model names neither kind of token.
    """
    definition = files.read_json(fetch(source, "tokenizer.json"))
    if prefix := _prefix(definition.get("post_processor") or {}):
        return prefix

    added = definition.get("added_tokens", [])
    ids = _vocabulary(definition["model"]) | {token["content"]: token["id"] for token in added}
    special = {token["id"] for token in added if token["special"]}
    settings = _tokenizer_settings(source)
    for role in ("bos_token", "eos_token"):
        named = settings.get(role)
        spelling = named.get("content") if isinstance(named, dict) else named
        if spelling in ids:
            return [ids[spelling]]
        for token in _as_list(config.get(f"{role}_id")):
            # An id that stands for ordinary text is stale, if the tokenizer marks any as special.
            if token in (special or ids.values()):
                return [token]
    raise UserError(
        f"{source.name}: nothing says how a text starts; its tokenizer has no bos_token or "
        "eos_token, and its config.json has no bos_token_id or eos_token_id of a special token"
    )


def _prefix(processor: dict[str, Any]) -> list[int]:
    """The ids that a post-processor of tokenizer.json puts ahead of a single text."""
    prefix: list[int] = []
    for inner in processor.get("processors", []):
        prefix = _prefix(inner) + prefix
    for piece in processor.get("single", []):
        if "SpecialToken" not in piece:
            break
        prefix += processor["special_tokens"][piece["SpecialToken"]["id"]]["ids"]
    return prefix


def _vocabulary(model: dict[str, Any]) -> dict[str, int]:
    if isinstance(model["vocab"], list):  # Unigram: [piece, log probability] by id
        return {piece: index for index, (piece, _) in enumerate(model["vocab"])}
    return model["vocab"]


def _tokenizer_settings(source: Source) -> dict[str, Any]:
    """The model's tokenizer_config.json, which it need not have."""
    try:
        path = fetch(source, "tokenizer_config.json")
    except UserError:
        return {}
    return files.read_json(path)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
