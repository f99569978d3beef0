"""What a config needs to know of its parts: the settings that they read, and their code."""

import ast
import dataclasses
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from boid_jax import files
from boid_jax.config.defaults import parse_value
from boid_jax.config.presets import Settings
from boid_jax.config.spec import ModelSpec
from boid_jax.errors import UserError
from boid_jax.experiment.tuning import stage as tuning
from boid_jax.models import parts

_WORD_ENCODERS = ("cbow", "cnn", "lstm", "bilstm", "cohesion", "seq2seq")
_TRAINED_BACKBONES = ("bert_pairs", "bert_one_pass", "bert_sequence", "slm", "pair_classifier")
_ATTENDING = ("attention", "keyed_attention", "topic", "cohesion", "frozen_pairs", "slm")
_READERS = {
    "data.vocab_size": _WORD_ENCODERS,
    "data.min_count": _WORD_ENCODERS,
    "model.word_dropout": _WORD_ENCODERS,
    "train.word_learning_rate": _WORD_ENCODERS,
    "model.embedding_size": (*_WORD_ENCODERS, "vectors"),
    "model.encoder_size": ("cnn", "lstm", "bilstm", "cohesion", "seq2seq", "frozen_pairs"),
    "model.layers": _ATTENDING,
    "model.heads": _ATTENDING,
    "model.topics": ("topic",),
    "model.reading_dropout": ("frozen_pairs",),
    "model.intruder_loss": ("frozen_pairs",),
    "model.pair_loss": ("bert_pairs", "bert_one_pass", "frozen_pairs", "cohesion"),
    "model.local_layers": ("bert_one_pass",),
    "model.train_pairs": ("bert_pairs",),
    "model.pretrained": (*_WORD_ENCODERS, *_TRAINED_BACKBONES, "frozen_pairs"),
    "model.pretrained_layers": (*_TRAINED_BACKBONES, "frozen_pairs"),
    "model.pretrained_dropout": _TRAINED_BACKBONES,
    "model.remat": _TRAINED_BACKBONES,
}
"""The keys that only some of our parts read, each with the names of those parts."""
_OWN_SETTING = re.compile(r"(model\.\w+?)_settings\..+")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def part_key_of(key: str) -> str:
    """Return "model.decoder" for "model.decoder_settings.width", and likewise for the encoders.

    For a key that is outside the `model.*_settings` sections, the result is "".
    """
    match = _OWN_SETTING.fullmatch(key)
    return match[1] if match else ""


def without_own_settings(values: Settings) -> Settings:
    """Drop the `model.*_settings` keys, which fit only the present encoders and decoder."""
    return {key: value for key, value in values.items() if not part_key_of(key)}


def unused_keys(values: Settings) -> dict[str, tuple[str, ...]]:
    """Return the config keys that the model ignores, each with the names of the parts that read it.

    A part is an encoder or a decoder. One that the user wrote may read any key, so with such a part
    the result is empty.
    """
    if _users_parts(values):
        return {}
    in_use = {values["model.sentence_encoder"], values["model.paragraph_encoder"]}
    in_use |= tuning.encoders(values)
    # Only one decoder reads any key of `_READERS`. The others are left out, since a decoder such as
    # "lstm" would be taken for the encoder of the same name.
    if values["model.decoder"] == "topic":
        in_use.add("topic")
    return {key: readers for key, readers in _READERS.items() if in_use.isdisjoint(readers)}


def all_own_settings(values: Settings) -> Settings:
    """Return every `model.*_settings` key of a config, with its given value or else its default.

    There is one such key for each field of an encoder's or the decoder's class, if the field's
    default can be stored in a saved model.
    """
    defaults = {}
    for role, part in _classes(values).items():
        for field in dataclasses.fields(part):
            is_added_by_flax = field.name in ("parent", "name")
            if not is_added_by_flax and _can_be_saved(field.default):
                defaults[f"model.{role}_settings.{field.name}"] = field.default
    given = {
        key: convert(key, value, defaults) for key, value in values.items() if part_key_of(key)
    }
    return defaults | given


def convert(key: str, value: Any, defaults: Settings) -> Any:
    """Convert the value of a key such as "model.decoder_settings.width" to its default's type.

    Raises:
        UserError: If the part has no such setting, or the value does not suit the setting.
    """
    if key not in defaults:
        prefix = key.rpartition(".")[0] + "."
        known = [name.removeprefix(prefix) for name in defaults if name.startswith(prefix)]
        raise UserError(f"unknown config key {key!r}; that part has {', '.join(known) or 'none'}")
    value = parse_value(key, value, defaults[key])
    if not _can_be_saved(value):
        raise UserError(f"{key} is {value!r}, which a saved model cannot hold")
    return value


def _can_be_saved(value: Any) -> bool:
    """Whether a value is None, a bool, a number, a string, or a tuple of such values."""
    if isinstance(value, tuple):
        return all(map(_can_be_saved, value))
    return value is None or type(value) in (bool, int, float, str)


def _classes(values: Settings) -> dict[str, type]:
    """Return the classes of a config's two encoders and decoder, by role, such as "decoder"."""
    name_by_role: dict[str, Any] = {role: values[f"model.{role}"] for role in parts.TABLES}
    spec = ModelSpec(**name_by_role)
    return {role: parts.chosen(spec, role) for role in name_by_role}


def _users_parts(values: Settings) -> list[type]:
    """Return the classes of a config's parts that are defined outside this package."""
    classes = _classes(values).values()
    return [part for part in classes if not part.__module__.startswith("boid_jax.")]


def code_fingerprint(values: Settings, config_file: Path) -> str:
    """Return a fingerprint of the code behind a user's own parts, or "" if all the parts are ours.

    Comments and layout do not count.
    """
    own_parts = _users_parts(values)
    if not own_parts:
        return ""
    modules = [sys.modules.get(part.__module__) for part in own_parts]
    code = users_code(config_file, *modules)
    return files.fingerprint(sorted(set(code.values())))


class _SourceFile(NamedTuple):
    """A Python file, and the package from which its relative imports start."""

    path: str
    package: str


def users_code(config_file: Path, *modules: ModuleType | None) -> dict[str, str]:
    """Return the code of a config file, of `modules`, and of all the user's modules they import.

    The result has each file's code by its path, with no comments and in a standard layout.
    """
    pending = [_SourceFile(str(config_file), package="")]
    for module in modules:
        if module and module.__file__:
            pending.append(_SourceFile(module.__file__, module.__package__ or ""))

    code: dict[str, str] = {}
    while pending:
        file = pending.pop()
        if file.path in code:
            continue
        tree = ast.parse(Path(file.path).read_bytes())
        code[file.path] = ast.unparse(tree)
        for name in _imported_names(tree, file.package):
            if imported := _users_file(name):
                pending.append(imported)
    return code


def _imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield the absolute name of everything that a file in `package` imports.

    `from a import b` yields both "a" and "a.b", since b may be a module.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            as_written = "." * node.level + (node.module or "")
            module = importlib.util.resolve_name(as_written, package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _users_file(name: str) -> _SourceFile | None:
    """Return the source file of the module `name`, if the user wrote that module.

    The result is None for boid_jax, for an installed library, and for a name that is no module.
    """
    if name.split(".")[0] == "boid_jax":
        return None
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, AttributeError, ValueError):  # It may be the name of a class.
        return None
    if spec is None or spec.origin is None:
        return None
    if not spec.origin.endswith(".py") or spec.origin.startswith(_INSTALLED):
        return None
    return _SourceFile(spec.origin, spec.parent or "")
