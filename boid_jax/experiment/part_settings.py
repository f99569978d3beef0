"""What a config needs to know of its parts: the settings that they read, and their code."""

import ast
import contextlib
import dataclasses
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from boid_jax import files
from boid_jax.config.defaults import parse_value
from boid_jax.config.presets import Settings
from boid_jax.config.spec import ModelSpec
from boid_jax.errors import UserError
from boid_jax.models import parts

_WORDS = ("cbow", "cnn", "lstm", "bilstm", "cohesion", "seq2seq")
_TRAINED_BACKBONES = ("bert_pairs", "bert_one_pass", "bert_sequence", "slm", "pair_classifier")
_ATTENDING = ("attention", "keyed_attention", "topic", "cohesion", "frozen_pairs", "slm")
_READERS = {
    "data.vocab_size": _WORDS,
    "data.min_count": _WORDS,
    "model.word_dropout": _WORDS,
    "train.word_learning_rate": _WORDS,
    "model.embedding_size": (*_WORDS, "vectors"),
    "model.encoder_size": ("cnn", "lstm", "bilstm", "cohesion", "seq2seq", "frozen_pairs"),
    "model.layers": _ATTENDING,
    "model.heads": _ATTENDING,
    "model.topics": ("topic",),
    "model.reading_dropout": ("frozen_pairs",),
    "model.intruder_loss": ("frozen_pairs",),
    "model.pair_loss": ("bert_pairs", "bert_one_pass", "frozen_pairs", "cohesion"),
    "model.local_layers": ("bert_one_pass",),
    "model.train_pairs": ("bert_pairs",),
    "model.pretrained": (*_WORDS, *_TRAINED_BACKBONES, "frozen_pairs"),
    "model.pretrained_layers": (*_TRAINED_BACKBONES, "frozen_pairs"),
    "model.pretrained_dropout": _TRAINED_BACKBONES,
    "model.remat": _TRAINED_BACKBONES,
}
"""The keys that only some of our parts read."""
_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


def _classes(values: Settings) -> dict[str, type]:
    names: dict[str, Any] = {role: values[f"model.{role}"] for role in parts.TABLES}
    return {role: parts.chosen(ModelSpec(**names), role) for role in parts.TABLES}


def _users_parts(values: Settings) -> list[type]:
    return [x for x in _classes(values).values() if not x.__module__.startswith("boid_jax.")]


def unused(values: Settings) -> dict[str, tuple[str, ...]]:
    """Return the keys that no part reads, with the parts that would. A user's may read any."""
    if _users_parts(values):
        return {}
    names = {values["model.sentence_encoder"], values["model.paragraph_encoder"]}
    if values["model.decoder"] == "topic":
        names.add("topic")
    if values["tune.steps"]:
        names.add("pair_classifier")
    return {key: readers for key, readers in _READERS.items() if names.isdisjoint(readers)}


def complete(values: Settings) -> Settings:
    """Return the parts' own settings: their fields with plain defaults, and any given values."""
    declared = {
        f"model.{role}_settings.{field.name}": field.default
        for role, part in _classes(values).items()
        for field in dataclasses.fields(part)
        if field.name not in ("parent", "name") and _is_plain(field.default)
    }
    given = {key: convert(key, x, declared) for key, x in values.items() if "_settings." in key}
    return declared | given


def convert(key: str, value: Any, declared: Settings) -> Any:
    """Return a value for a part's setting, in the type of the setting's default."""
    if key not in declared:
        section = key.rpartition(".")[0]
        known = [name.rpartition(".")[2] for name in declared if name.startswith(f"{section}.")]
        raise UserError(f"unknown config key {key!r}; that part has {', '.join(known) or 'none'}")
    value = parse_value(key, value, declared[key])
    if not _is_plain(value):
        raise UserError(f"{key} is {value!r}, which a saved model cannot hold")
    return value


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def code_fingerprint(values: Settings, config_file: Path) -> str:
    """Stands for the code behind a user's parts, less comments and layout. It is "" for ours."""
    if not (own := _users_parts(values)):
        return ""
    modules = [sys.modules.get(part.__module__) for part in own]
    return files.fingerprint(sorted(set(users_code(config_file, *modules).values())))


def users_code(config_file: Path, *modules: ModuleType | None) -> dict[str, str]:
    """Return by path the code of a config, some modules, and the user's that those import."""
    pending = [(str(config_file), "")]
    pending += [(m.__file__, m.__package__ or "") for m in modules if m and m.__file__]
    sources: dict[str, str] = {}
    while pending:
        path, package = pending.pop()
        if path not in sources:
            tree = ast.parse(Path(path).read_bytes())
            sources[path] = ast.unparse(tree)
            pending += _users_imports(tree, package)
    return sources


def _users_imports(tree: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    """Yield the file and the package of each imported module that is neither ours nor installed."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    for name in names:
        # A name that is no module, such as a class's, raises one of these.
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            spec = None if name.split(".")[0] == "boid_jax" else importlib.util.find_spec(name)
            path = (spec and spec.origin) or ""
            if spec and path.endswith(".py") and not path.startswith(tuple(_INSTALLED)):
                yield path, spec.parent or ""
