"""The model folder: `model.json`, `tokenizer.json` and `weights.safetensors`. No pickle."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from boid_jax import files
from boid_jax.config import values
from boid_jax.config.spec import BertShape, DecodeSpec, ModelSpec
from boid_jax.errors import UserError
from boid_jax.inference import quantisation
from boid_jax.models import needs
from boid_jax.models.model import Params
from boid_jax.models.weights import inventory
from boid_jax.text.tokenizer import Tokenizer, tokenizer_from_json

FORMAT = 2
BUNDLED = Path(files.__file__).parent / "bundled"


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """`narrowest` is the type down to which `Orderer` may narrow a backbone; "" for none."""

    spec: ModelSpec
    params: Params
    tokenizer: Tokenizer
    decode: DecodeSpec
    calibration: tuple[float, ...]
    narrowest: str = "bfloat16"


def save_model(folder: epath.Path, model: SavedModel, quantise: bool = False) -> None:
    """With `quantise`, large matrices are stored as 8-bit integers."""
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
        "narrowest": model.narrowest,
        "sha256": digests | {"model": _digest(dataclasses.asdict(spec))},
    }
    for name, content in contents.items():
        files.write(folder / name, content)
    files.write_json(folder / "model.json", description)


def locate(path: files.AnyPath | None, fast: bool = False) -> files.AnyPath:
    """The folder of the model that a user means."""
    if path is not None and fast:
        raise UserError("name a saved model or ask for the fast one, but not both")
    return (BUNDLED / "fast" if fast else BUNDLED) if path is None else path


def load_model(path: files.AnyPath) -> SavedModel:
    """Open a model folder, or a workdir that holds one."""
    folder = files.resolve(path)
    if (folder / "model" / "model.json").exists():
        folder /= "model"
    if not (folder / "model.json").exists():
        raise UserError(f"{folder}: no saved model here (it has no model.json)")
    description = files.read_json(folder / "model.json")
    try:
        check_format(description["format"], FORMAT, folder)
        contents = {
            name: (folder / name).read_bytes() for name in ("weights.safetensors", "tokenizer.json")
        }
        for name, content in contents.items():
            if hashlib.sha256(content).hexdigest() != description["sha256"][name]:
                raise UserError(
                    f"{folder / name}: the file is damaged, or belongs to another model"
                )
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / 'model.json'}: not a boid_jax model ({error!r})") from error
    params = quantisation.restore(safetensors.numpy.load(contents["weights.safetensors"]))
    try:
        spec, decode, calibration = _settings(description)
        narrowest = description.get("narrowest", "" if description["format"] < 2 else "bfloat16")
        if narrowest:
            values.check("narrowest", narrowest)
        if description["sha256"].get("model") != _digest(description["model"]):
            _check_fit(spec, params)
    except (KeyError, TypeError, ValueError) as error:
        cause = error if isinstance(error, UserError) else f"not a boid_jax model ({error!r})"
        raise UserError(f"{folder / 'model.json'}: {cause}") from error
    tokenizer = tokenizer_from_json(contents["tokenizer.json"].decode())
    return SavedModel(spec, params, tokenizer, decode, calibration, narrowest)  # type: ignore[arg-type]


def _digest(section: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(section, sort_keys=True).encode()).hexdigest()


def _settings(description: dict[str, Any]) -> tuple[ModelSpec, DecodeSpec, tuple[float, ...]]:
    bert, weights = description["model"]["bert"], description["calibration"]
    spec = ModelSpec(**{**description["model"], "bert": bert and BertShape(**bert)})
    decode = DecodeSpec(**description["decode"])
    for section, record in (("model", spec), ("model.bert", spec.bert), ("decode", decode)):
        if record:
            values.check_record(section, record)
    if np.shape(weights) != (4,) or not np.isfinite(weights).all():
        raise UserError(f"calibration is {weights!r}, and must be four numbers")
    needs.check(spec)
    decode.check(spec)
    return spec, decode, tuple(weights)


def _check_fit(spec: ModelSpec, params: dict[str, np.ndarray]) -> None:
    """This traces the model, so it is skipped where a checksum shows that the spec is as saved."""
    for path, wanted in inventory(spec).shapes.items():
        if (found := params[path].shape if path in params else "missing") != wanted.shape:
            raise UserError(f"its settings need {path} of shape {wanted.shape}, which is {found}")


def check_format(found: int, known: int, folder: epath.Path) -> None:
    if found > known:
        raise UserError(
            f"{folder}: it has format {found}, and this boid_jax reads up to {known}; "
            "upgrade boid_jax"
        )
