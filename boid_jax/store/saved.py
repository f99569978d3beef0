"""The model folder: `model.json`, `tokenizer.json` and `weights.safetensors`. No pickle."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from boid_jax import files
from boid_jax.config import values
from boid_jax.config.spec import BertShape, DecodeSpec, ModelSpec
from boid_jax.errors import UserError
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.models.weights import inventory
from boid_jax.store import quantisation, upgrades
from boid_jax.text.preprocessing import Preprocessor
from boid_jax.text.readability import Readability
from boid_jax.text.tokenizer import Tokenizer, tokenizer_from_json

FORMAT = 4
BUNDLED = Path(files.__file__).parent / "bundled"
_DESCRIPTION = "model.json"
_WEIGHTS = "weights.safetensors"
_TOKENIZER = "tokenizer.json"


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A trained model, in memory.

    Attributes:
        spec: The architecture.
        params: The weights by path, in float32.
        tokenizer: Turns a sentence into the ids that the model reads.
        decode: The settings of the search for an order.
        calibration: The four weights that turn an order's scores into its confidence.
        min_dtype: The lowest precision that `Orderer` may choose for a backbone; "" for no change.
    """

    spec: ModelSpec
    params: Params
    tokenizer: Tokenizer
    decode: DecodeSpec
    calibration: tuple[float, ...]
    min_dtype: str = "bfloat16"

    @property
    def preprocessor(self) -> Preprocessor:
        """The model's way from text to tokens."""
        return Preprocessor(self.tokenizer, self.spec.max_tokens, self.spec.keep_ends)

    @functools.cached_property
    def readability(self) -> Readability:
        """Tells whether a text is in a script and a language that the model knows."""
        return Readability(self.tokenizer)


def save_model(folder: epath.Path, model: SavedModel, quantise: bool = False) -> None:
    """Write a model into a folder that a user named, as `write_model` does.

    Raises:
        UserError: If the folder belongs to a run, or holds anything but a model.
    """
    files.check_folder(folder, "model")
    write_model(folder, model, quantise)


def write_model(folder: epath.Path, model: SavedModel, quantise: bool = False) -> None:
    """Write a model's folder. With `quantise`, large matrices are stored as 8-bit integers.

    The weights and the tokenizer are first written under other names. Writing model.json is then
    the one step that replaces an older model, so a kill at any moment leaves a whole model.
    """
    arrays = {path: np.array(x, np.float32, order="C") for path, x in model.params.items()}
    if quantise:
        arrays = quantisation.shrink(arrays)
    contents = {
        _WEIGHTS: safetensors.numpy.save(arrays),
        _TOKENIZER: model.tokenizer.to_json().encode(),
    }
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    spec_fields = dataclasses.asdict(_without_local_path(model.spec))
    description = {
        "format": FORMAT,
        "model": spec_fields,
        "decode": dataclasses.asdict(model.decode),
        "calibration": model.calibration,
        "narrowest": model.min_dtype,
        "sha256": digests | {"model": _digest(spec_fields)},
    }

    # Stage the new files, switch to them by writing model.json, and then give them their names.
    for name, content in contents.items():
        files.write(_staged(folder, name, digests[name]), content)
    files.write_json(folder / _DESCRIPTION, description)
    for name in contents:
        _staged(folder, name, digests[name]).replace(folder / name)
        for leftover in folder.glob(f"{name}.*.new"):  # of an earlier save that was killed
            leftover.unlink()


def _without_local_path(spec: ModelSpec) -> ModelSpec:
    """Return a spec in which a local pretrained model's path is cut to its last name.

    A saved model may be given to others, who should not see the paths on this machine.
    """
    if spec.pretrained.startswith(("/", ".", "~")):
        return dataclasses.replace(spec, pretrained=epath.Path(spec.pretrained).name)
    return spec


def _staged(folder: epath.Path, name: str, digest: str) -> epath.Path:
    """Return the temporary path of a model's file during a save, given its content's digest."""
    return folder / f"{name}.{files.fingerprint(digest)}.new"


def _digest(section: dict[str, Any]) -> str:
    """Return the SHA-256 of model.json's `model` section, which reveals any later edit."""
    return hashlib.sha256(json.dumps(section, sort_keys=True).encode()).hexdigest()


def locate(path: files.AnyPath | None, fast: bool = False) -> files.AnyPath:
    """Return `path`, or if it is None the folder of the default or the fast bundled model."""
    if path is None:
        return BUNDLED / "fast" if fast else BUNDLED
    if fast:
        raise UserError("name a saved model or ask for the fast one, but not both")
    return path


def holds_model(path: files.AnyPath) -> bool:
    """Whether a path is a model's folder, or a workdir that holds a model."""
    return (_model_folder(path) / _DESCRIPTION).exists()


def load_model(path: files.AnyPath) -> SavedModel:
    """Open a model's folder, or the model of a workdir.

    Raises:
        UserError: If there is no model, or its files are damaged or do not fit each other.
    """
    folder = _model_folder(path)
    stored = _read_description(folder)
    with _blaming_description(folder):
        description = upgrades.model_description(stored)
        spec, decode, calibration = _settings(description)
        min_dtype = description["narrowest"]  # the lowest precision that the model may run in
        if min_dtype:
            values.check("narrowest", min_dtype)
        digests = {name: description["sha256"][name] for name in (_WEIGHTS, _TOKENIZER)}

    weights = _read_checked(folder, _WEIGHTS, digests[_WEIGHTS])
    tokenizer_json = _read_checked(folder, _TOKENIZER, digests[_TOKENIZER])
    params = quantisation.restore(upgrades.model_weights(safetensors.numpy.load(weights)))
    spec_was_edited = stored["sha256"].get("model") != _digest(stored["model"])
    if spec_was_edited:
        with _blaming_description(folder):
            _check_shapes(spec, params)
    tokenizer = tokenizer_from_json(tokenizer_json.decode())
    return SavedModel(spec, params, tokenizer, decode, calibration, min_dtype)  # type: ignore[arg-type]


def load_spec(path: files.AnyPath) -> ModelSpec:
    """Read a saved model's architecture, and not its weights."""
    folder = _model_folder(path)
    stored = _read_description(folder)
    with _blaming_description(folder):
        spec, _, _ = _settings(upgrades.model_description(stored))
    return spec


def _model_folder(path: files.AnyPath) -> epath.Path:
    """Return the subfolder `model` of a workdir, and any other folder as it is."""
    folder = files.resolve(path)
    if not (folder / _DESCRIPTION).exists() and (folder / "model" / _DESCRIPTION).exists():
        return folder / "model"
    return folder


def _read_description(folder: epath.Path) -> dict[str, Any]:
    """Return the content of a model's model.json, and refuse a format that is too new."""
    if not (folder / _DESCRIPTION).exists():
        raise UserError(f"{folder}: no saved model here (it has no model.json)")
    description = files.read_json(folder / _DESCRIPTION)
    with _blaming_description(folder):
        version = int(description["format"])
    check_format(version, FORMAT, folder)
    return description


def _read_checked(folder: epath.Path, name: str, digest: str) -> bytes:
    """Return the content of a model's file, which must have the digest that model.json gives."""
    # If the save was killed at its last step, the file still has its temporary name.
    path = _staged(folder, name, digest)
    if not path.exists():
        path = folder / name
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise UserError(f"{folder / name}: the file is damaged, or belongs to another model")
    return content


@contextlib.contextmanager
def _blaming_description(folder: epath.Path) -> Iterator[None]:
    """Turn an error that the content of model.json causes into a message that names the file."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        cause = error if isinstance(error, UserError) else f"not a boid_jax model ({error!r})"
        raise UserError(f"{folder / _DESCRIPTION}: {cause}") from error


def _settings(description: dict[str, Any]) -> tuple[ModelSpec, DecodeSpec, tuple[float, ...]]:
    """Return the architecture, the search's settings and the calibration of a model.json.

    Each value is checked, since a user may have edited the file.
    """
    fields = dict(description["model"])
    if fields["bert"]:
        fields["bert"] = BertShape(**fields["bert"])
    spec = ModelSpec(**fields)
    decode = DecodeSpec(**description["decode"])
    calibration = description["calibration"]

    values.check_record("model", spec)
    if spec.bert:
        values.check_record("model.bert", spec.bert)
    values.check_record("decode", decode)
    if np.shape(calibration) != (4,) or not np.isfinite(calibration).all():
        raise UserError(f"calibration is {calibration!r}, and must be four numbers")
    parts.check(spec)
    decode.check(spec)
    return spec, decode, tuple(calibration)


def _check_shapes(spec: ModelSpec, params: dict[str, np.ndarray]) -> None:
    """Refuse weights that lack the shapes that a spec needs. This traces the model, and is slow."""
    for path, expected in inventory(spec).shapes.items():
        found = params[path].shape if path in params else "missing"
        if found != expected.shape:
            raise UserError(f"its settings need {path} of shape {expected.shape}, which is {found}")


def check_format(found: int, known: int, folder: epath.Path) -> None:
    """Refuse a model or a checkpoint whose format, `found`, is later than the newest `known`."""
    if found > known:
        raise UserError(
            f"{folder}: it has format {found}, and this boid_jax reads up to {known}; "
            "upgrade boid_jax"
        )
