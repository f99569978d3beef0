"""Finds the tokens with which a language model's texts start."""

from typing import Any

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.inference.pretrained import Source, fetch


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
