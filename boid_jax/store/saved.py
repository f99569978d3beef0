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
from boid_jax.store import quantisation
from boid_jax.text.preprocessing import Preprocessor
from boid_jax.text.readability import Readability
from boid_jax.text.tokenizer import Tokenizer, tokenizer_from_json

FORMAT = 4
BUNDLED = Path(files.__file__).parent / "bundled"
_FILES = ("weights.safetensors", "tokenizer.json")


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A trained model, in memory.

    Attributes:
        spec: Its architecture.
        params: Its weights, in float32.
        tokenizer: Its tokenizer.
        decode: The settings of its search.
        calibration: The weights of its confidence.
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
    """Write a model into a folder that is new, empty, or holds a model and is no run's."""
    files.check_folder(folder, "model")
    write_model(folder, model, quantise)


def write_model(folder: epath.Path, model: SavedModel, quantise: bool = False) -> None:
    """Write a model's folder. With `quantise`, large matrices are stored as 8-bit integers.

    Writing model.json is the one step that replaces an older model, so a kill leaves one whole.
    """
    arrays = {path: np.array(x, np.float32, order="C") for path, x in model.params.items()}
    if quantise:
        arrays = quantisation.shrink(arrays)
    contents = {
        "weights.safetensors": safetensors.numpy.save(arrays),
        "tokenizer.json": model.tokenizer.to_json().encode(),
    }
    spec = model.spec
    if spec.pretrained.startswith(("/", ".", "~")):
        spec = dataclasses.replace(spec, pretrained=epath.Path(spec.pretrained).name)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    description = {
        "format": FORMAT,
        "model": dataclasses.asdict(spec),
        "decode": dataclasses.asdict(model.decode),
        "calibration": model.calibration,
        "narrowest": model.min_dtype,
        "sha256": digests | {"model": _digest(dataclasses.asdict(spec))},
    }
    for name, content in contents.items():
        files.write(_staged(folder, name, digests[name]), content)
    files.write_json(folder / "model.json", description)
    for name in contents:
        _staged(folder, name, digests[name]).replace(folder / name)
        for leftover in folder.glob(f"{name}.*.new"):
            leftover.unlink()


def _staged(folder: epath.Path, name: str, digest: str) -> epath.Path:
    """Where a new file waits until model.json names it, so that the old model stays whole."""
    return folder / f"{name}.{files.fingerprint(digest)}.new"


def _read_checked(folder: epath.Path, name: str, digest: str) -> bytes:
    staged = _staged(folder, name, digest)
    content = (staged if staged.exists() else folder / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise UserError(f"{folder / name}: the file is damaged, or belongs to another model")
    return content


def locate(path: files.AnyPath | None, fast: bool = False) -> files.AnyPath:
    """The folder of the model that a user means."""
    if path is not None and fast:
        raise UserError("name a saved model or ask for the fast one, but not both")
    return (BUNDLED / "fast" if fast else BUNDLED) if path is None else path


def load_model(path: files.AnyPath) -> SavedModel:
    """Open a model folder, or a workdir that holds one."""
    folder, description = _describe(path)
    with _reading(folder):
        spec, decode, calibration = _settings(description)
        min_dtype = description.get("narrowest", "" if description["format"] < 2 else "bfloat16")
        if min_dtype:
            values.check("narrowest", min_dtype)
        digests = {name: description["sha256"][name] for name in _FILES}
    weights, tokenizer_json = (_read_checked(folder, name, digests[name]) for name in _FILES)
    params = quantisation.restore(safetensors.numpy.load(weights))
    if description["sha256"].get("model") != _digest(description["model"]):
        with _reading(folder):
            _check_fit(spec, params)
    tokenizer = tokenizer_from_json(tokenizer_json.decode())
    return SavedModel(spec, params, tokenizer, decode, calibration, min_dtype)  # type: ignore[arg-type]


def load_spec(path: files.AnyPath) -> ModelSpec:
    """Read a saved model's settings, and not its weights."""
    folder, description = _describe(path)
    with _reading(folder):
        return _settings(description)[0]


def _describe(path: files.AnyPath) -> tuple[epath.Path, dict[str, Any]]:
    """Return a model's own folder, and its model.json."""
    folder = files.resolve(path)
    if not (folder / "model.json").exists() and (folder / "model" / "model.json").exists():
        folder /= "model"
    if not (folder / "model.json").exists():
        raise UserError(f"{folder}: no saved model here (it has no model.json)")
    description = files.read_json(folder / "model.json")
    with _reading(folder):
        version = int(description["format"])
    check_format(version, FORMAT, folder)
    return folder, description


@contextlib.contextmanager
def _reading(folder: epath.Path) -> Iterator[None]:
    """Name model.json in any error that its content causes."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        cause = error if isinstance(error, UserError) else f"not a boid_jax model ({error!r})"
        raise UserError(f"{folder / 'model.json'}: {cause}") from error


def _digest(section: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(section, sort_keys=True).encode()).hexdigest()


def _settings(description: dict[str, Any]) -> tuple[ModelSpec, DecodeSpec, tuple[float, ...]]:
    bert, weights = description["model"]["bert"], description["calibration"]
    defaults = {"keep_ends": description["format"] == 2}  # Formats 1 and 2 each had one rule.
    spec = ModelSpec(**{**defaults, **description["model"], "bert": bert and BertShape(**bert)})
    decode = DecodeSpec(**description["decode"])
    if description["format"] < 4 and decode.rerank == "expected_tau":  # These served the likeliest.
        two_alone = spec.direction == "both" and spec.partner == "none"
        decode = dataclasses.replace(decode, rerank="rescore_guesses" if two_alone else "none")
    for section, record in (("model", spec), ("model.bert", spec.bert), ("decode", decode)):
        if record:
            values.check_record(section, record)
    if np.shape(weights) != (4,) or not np.isfinite(weights).all():
        raise UserError(f"calibration is {weights!r}, and must be four numbers")
    parts.check(spec)
    decode.check(spec)
    return spec, decode, tuple(weights)


def _check_fit(spec: ModelSpec, params: dict[str, np.ndarray]) -> None:
    """Check the weights' shapes against an edited spec. This traces the model, which is slow."""
    for path, wanted in inventory(spec).shapes.items():
        if (found := params[path].shape if path in params else "missing") != wanted.shape:
            raise UserError(f"its settings need {path} of shape {wanted.shape}, which is {found}")


def check_format(found: int, known: int, folder: epath.Path) -> None:
    """Refuse a folder that a later version wrote."""
    if found > known:
        raise UserError(
            f"{folder}: it has format {found}, and this boid_jax reads up to {known}; "
            "upgrade boid_jax"
        )
