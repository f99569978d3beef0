"""Reads a language model of the Llama family from the files that transformers saves. No torch.

`read_config` and `shape_of` give the model's settings, `start_tokens` the ids that go ahead of a
text, and `load_weights` the weights.
"""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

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
from boid_jax.store.pretrained import Repository, fetch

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
"""The values that we implement, for the keys of config.json that can have others."""
_EMBEDDINGS = "embed_tokens"
_HEAD = "lm_head"
_WORKING_MEMORY = 1 << 30  # bytes, beside the weights


def read_config(repository: Repository) -> dict[str, Any]:
    """Return a model's config.json, with defaults added and its rotary settings not nested.

    Raises:
        UserError: If we do not implement the architecture, or one of its settings.
    """
    stored = files.read_json(fetch(repository, "config.json"))
    given = {key: value for key, value in stored.items() if value is not None}
    kind = given.get("model_type", "")
    # Both the type, such as "llama", and each class, such as "LlamaForCausalLM", must be known.
    for name in (kind, *given.get("architectures", ())):
        if str(name).lower().removesuffix("forcausallm") not in _FAMILIES:
            raise UserError(
                f"{repository.name}: its architecture is {name!r}; as a language model we run "
                f"the causal models of {', '.join(_FAMILIES)}"
            )

    rope = given.get("rope_scaling") or given.get("rope_parameters", {})
    rope = {"rope_type": rope.get("type", "default")} | rope  # Some files call the key "type".
    config = _DEFAULTS | _FAMILIES[kind] | given | rope
    for key, supported in _SUPPORTED.items():
        if key in config and config[key] not in supported:
            where = " (in rope_scaling or rope_parameters)" if key == "rope_type" else ""
            raise UserError(
                f"{repository.name}: we do not implement its {key}{where}, {config[key]!r}"
            )
    return config


def shape_of(config: dict[str, Any]) -> LlamaShape:
    """Return the settings of `Llama`, given the result of `read_config`.

    Raises:
        KeyError: If the config lacks a key that has no default.
    """
    settings = {
        # This default comes first, so that the config's own value replaces it.
        "num_key_value_heads": config["num_attention_heads"],
        **config,
        "frequencies": tuple(_rotary_frequencies(config).tolist()),
        "biased": _biased_projections(config),
        "head_norms": config["model_type"] == "qwen3",
    }
    names = [field.name for field in dataclasses.fields(LlamaShape)]
    return LlamaShape(**{name: settings[name] for name in names})


def _rotary_frequencies(config: dict[str, Any]) -> Float[np.ndarray, " half_head"]:
    """Return the frequencies of the rotary position embedding, in radians per token."""
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    frequencies = config["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
    if config["rope_type"] == "llama3":
        # Llama 3 stretches its context by dividing the low frequencies by `factor`. It keeps the
        # high frequencies, and blends the two treatments in between.
        turns_in_context = frequencies * config["original_max_position_embeddings"] / (2 * math.pi)
        low_and_high = [config["low_freq_factor"], config["high_freq_factor"]]
        kept_fraction = np.interp(turns_in_context, low_and_high, [0, 1])
        frequencies *= kept_fraction + (1 - kept_fraction) / config["factor"]
    return frequencies


def _biased_projections(config: dict[str, Any]) -> tuple[str, ...]:
    """Return the names of a layer's projections that have a bias."""
    if config["model_type"] == "qwen2":
        return ("q_proj", "k_proj", "v_proj")
    biased = []
    if config.get("attention_bias"):
        biased += ["q_proj", "k_proj", "v_proj", "o_proj"]
    if config.get("mlp_bias"):
        biased += ["gate_proj", "up_proj", "down_proj"]
    return tuple(biased)


def start_tokens(repository: Repository, config: dict[str, Any]) -> list[int]:
    """Return the ids that go ahead of a text, from which the model predicts the first word.

    The tokenizer's files are asked first, since the ids in config.json are often left over from
    another tokenizer. With no start token, an end token serves: in training, an end token is what
    came before a text.

    Args:
        repository: Where the model's files are. Its tokenizer.json must be valid.
        config: The result of `read_config`.

    Raises:
        UserError: If the model names neither kind of token.
    """
    definition = files.read_json(fetch(repository, "tokenizer.json"))
    if prefix := _added_prefix(definition.get("post_processor") or {}):
        return prefix

    added = definition.get("added_tokens", [])
    id_of_token = _vocabulary(definition["model"])
    id_of_token = id_of_token | {token["content"]: token["id"] for token in added}
    special_ids = {token["id"] for token in added if token["special"]}
    # An id in config.json is trusted only if it is a special token's, where the tokenizer has any.
    trusted_ids = special_ids or set(id_of_token.values())
    tokenizer_config = _tokenizer_settings(repository)
    for role in ("bos_token", "eos_token"):
        spelling = _spelling_of(role, tokenizer_config)
        if spelling in id_of_token:
            return [id_of_token[spelling]]
        for token_id in _configured_ids(role, config):
            if token_id in trusted_ids:
                return [token_id]
    raise UserError(
        f"{repository.name}: nothing says how a text starts; its tokenizer has no bos_token or "
        "eos_token, and its config.json has no bos_token_id or eos_token_id of a special token"
    )


def _spelling_of(role: str, tokenizer_config: dict[str, Any]) -> Any:
    """Return how tokenizer_config.json spells a token such as "bos_token", or None if it has none.

    The file gives either the string itself, or an object that has the string under "content".
    """
    entry = tokenizer_config.get(role)
    return entry.get("content") if isinstance(entry, dict) else entry


def _configured_ids(role: str, config: dict[str, Any]) -> list[Any]:
    """Return the one or more ids that config.json gives a token such as "bos_token", or [None]."""
    id_or_ids = config.get(f"{role}_id")
    return id_or_ids if isinstance(id_or_ids, list) else [id_or_ids]


def _added_prefix(processor: dict[str, Any]) -> list[int]:
    """Return the ids that a post-processor of tokenizer.json puts ahead of a single text.

    A post-processor either lists other "processors", or has under "single" a template of special
    tokens around the text.
    """
    prefix: list[int] = []
    for inner in processor.get("processors", []):
        # Each processor wraps the output of those before it, so its own prefix goes in front.
        prefix = _added_prefix(inner) + prefix
    for piece in processor.get("single", []):
        if "SpecialToken" not in piece:  # The text itself comes here.
            break
        spelling = piece["SpecialToken"]["id"]  # This "id" is a string, such as "<s>".
        prefix += processor["special_tokens"][spelling]["ids"]
    return prefix


def _vocabulary(model: dict[str, Any]) -> dict[str, int]:
    """Return the id of each piece, given the `model` section of a tokenizer.json."""
    if isinstance(model["vocab"], list):  # Unigram lists [piece, log probability] in id order.
        return {piece: index for index, (piece, _) in enumerate(model["vocab"])}
    return model["vocab"]


def _tokenizer_settings(repository: Repository) -> dict[str, Any]:
    """Return a model's tokenizer_config.json, or {} if the model has none."""
    try:
        path = fetch(repository, "tokenizer_config.json")
    except UserError:
        return {}
    return files.read_json(path)


class _StoredTensor(NamedTuple):
    """Where a tensor is: its safetensors file, and its name there."""

    path: Path
    key: str

    def read(self) -> Float[np.ndarray, "..."]:
        """Read this tensor alone from its file."""
        with safetensors.safe_open(self.path, "np") as file:
            return file.get_tensor(self.key)


def load_weights(
    repository: Repository, shape: LlamaShape, dtype: str
) -> tuple[LlamaShape, dict[str, Any]]:
    """Put `Llama`'s weights on the device, one at a time, with the matrices in `dtype`.

    If config.json ties the output head to the embeddings, the files may store their one matrix
    under either name. If they store two matrices that differ, both are used, as in transformers.

    Returns:
        `shape`, with the tie removed if the two matrices differ, and the weights.

    Raises:
        UserError: If the weights would not fit in memory, or do not match config.json.
    """
    weight_shapes = _weight_shapes(shape)
    _check_memory(repository, weight_shapes, dtype)  # This comes first, to spare a download.
    stored = _locate_tensors(repository)
    if shape.tie_word_embeddings and _HEAD in stored:
        if _EMBEDDINGS not in stored:
            stored[_EMBEDDINGS] = stored[_HEAD]
        elif not np.array_equal(stored[_EMBEDDINGS].read(), stored[_HEAD].read()):
            shape = dataclasses.replace(shape, tie_word_embeddings=False)
            weight_shapes = _weight_shapes(shape)
            _check_memory(repository, weight_shapes, dtype)

    weights = {}
    for name, expected in progress(weight_shapes.items(), "loading the language model"):
        if name not in stored:
            raise UserError(f"{repository.name}: its weights are not whole; {name} is missing")
        tensor = stored[name].read()
        if tensor.shape != expected.shape:
            path, key = stored[name]
            raise UserError(f"{path}: {key} is {tensor.shape}; config.json needs {expected.shape}")
        weights[name] = jax.device_put(tensor.astype(dtype if tensor.ndim > 1 else "float32"))
    return shape, traverse_util.unflatten_dict(weights, sep="/")


def _weight_shapes(shape: LlamaShape) -> dict[str, jax.ShapeDtypeStruct]:
    """Return the shape of each of `Llama`'s weights, by its path."""
    one_token = PrefixTree.of([[0]], (1, 1))
    variables = jax.eval_shape(Llama(shape).init, jax.random.key(0), one_token)
    return traverse_util.flatten_dict(variables["params"], sep="/")


def _check_memory(
    repository: Repository, shapes: dict[str, jax.ShapeDtypeStruct], dtype: str
) -> None:
    """Raise a UserError if weights of these shapes would not fit in the device's memory.

    Without this check, Linux would kill the process when memory runs out, with no message.
    """
    weight_bytes = sum(weight.size for weight in shapes.values()) * jnp.dtype(dtype).itemsize
    # A small model is taken to need no more working memory than its weights take.
    needed = weight_bytes + min(weight_bytes, _WORKING_MEMORY)
    if statistics := jax.local_devices()[0].memory_stats():
        free = statistics["bytes_limit"] - statistics["bytes_in_use"]
    else:  # A CPU keeps no such statistics.
        free = memory.available_bytes()
    if needed > free:
        raise UserError(
            f"{repository.name}: it needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free; choose a smaller language model"
        )


def _locate_tensors(repository: Repository) -> dict[str, _StoredTensor]:
    """Return where each of a model's tensors is stored, by the tensor's path in `Llama`."""
    stored = {}
    for path in _weight_files(repository):
        try:
            with safetensors.safe_open(path, "np") as file:
                keys = file.keys()
        except safetensors.SafetensorError as error:
            raise UserError(f"{path}: not a safetensors file ({error})") from error
        for key in keys:
            stored[_our_path(key)] = _StoredTensor(path, key)
    return stored


def _weight_files(repository: Repository) -> list[Path]:
    """Return a model's one file of weights, or else its shards. They are downloaded if need be."""
    try:
        return [fetch(repository, "model.safetensors")]
    except UserError as no_single_file:
        try:
            index = files.read_json(fetch(repository, "model.safetensors.index.json"))
        except UserError:
            raise no_single_file from None
    shards = sorted(set(index["weight_map"].values()))
    return [fetch(repository, name) for name in shards]


def _our_path(key: str) -> str:
    """Turn a stored name such as "model.layers.0.mlp.up_proj.weight" into "layers_0/up_proj"."""
    key = re.sub(r"^model\.|self_attn\.|mlp\.", "", key)
    key = key.replace("layers.", "layers_")
    key = key.replace("norm.weight", "norm.scale")
    key = key.replace(".bias", "_bias")
    return key.removesuffix(".weight").replace(".", "/")
