"""The model folder: `model.json`, `tokenizer.json` and `weights.safetensors`. No pickle."""

import dataclasses
import hashlib

import numpy as np
import safetensors.numpy
from etils import epath

from boid_jax import files
from boid_jax.config.spec import BertShape, DecodeSpec, ModelSpec
from boid_jax.errors import UserError
from boid_jax.inference import quantisation
from boid_jax.models.model import Params
from boid_jax.text.tokenizer import Tokenizer, tokenizer_from_json

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class SavedModel:
    spec: ModelSpec
    params: Params
    tokenizer: Tokenizer
    decode: DecodeSpec
    calibration: tuple[float, ...]


def save_model(folder: epath.Path, model: SavedModel, quantise: bool = False) -> None:
    """With `quantise`, large matrices are stored as small integers with a scale for each row."""
    arrays: dict[str, np.ndarray] = {}
    for path, value in model.params.items():
        array = np.array(value, np.float32, order="C")
        if quantise and array.ndim == 2 and array.size > 4096:
            arrays |= quantisation.shrink(path, array)
        else:
            arrays[path] = array
    contents = {
        "weights.safetensors": safetensors.numpy.save(arrays),
        "tokenizer.json": model.tokenizer.to_json().encode(),
    }
    spec = model.spec
    if spec.pretrained.startswith(("/", ".", "~")):
        spec = dataclasses.replace(spec, pretrained=epath.Path(spec.pretrained).name)
    description = {
        "format": FORMAT,
        "model": dataclasses.asdict(spec),
        "decode": dataclasses.asdict(model.decode),
        "calibration": model.calibration,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()},
    }
    for name, content in contents.items():
        files.write(folder / name, content)
    files.write_json(folder / "model.json", description)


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
        bert = description["model"]["bert"]
        spec = ModelSpec(**{**description["model"], "bert": bert and BertShape(**bert)})
        decode, calibration = DecodeSpec(**description["decode"]), tuple(description["calibration"])
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / 'model.json'}: not a boid_jax model ({error!r})") from error
    params = quantisation.restore(safetensors.numpy.load(contents["weights.safetensors"]))
    tokenizer = tokenizer_from_json(contents["tokenizer.json"].decode())
    return SavedModel(spec, params, tokenizer, decode, calibration)  # type: ignore[arg-type]


def check_format(found: int, known: int, folder: epath.Path) -> None:
    if found > known:
        raise UserError(
            f"{folder}: it has format {found}, and this boid_jax reads up to {known}; "
            "upgrade boid_jax"
        )
