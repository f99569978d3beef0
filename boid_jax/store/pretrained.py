"""Finds a pretrained model's files, on the Hugging Face hub or in a local folder. No torch."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.flax

from boid_jax.errors import UserError
from boid_jax.store import upgrades
from boid_jax.text.tokenizer import PieceTokenizer

LOADER = 2
"""The version of our way to read a pretrained model. Raise it if the same files read otherwise."""
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Repository(NamedTuple):
    """Where a pretrained model's files are.

    Attributes:
        name: A local folder, or a name on the hub.
        revision: The hub's commit, from which every file comes; "" for a folder.
        loader: The version of the loader that reads the files. A run keeps the one it began with.
    """

    name: str
    revision: str = ""
    loader: int = LOADER


def find(model: str, revision: str = "") -> Repository:
    """Return the repository of a pretrained model. One on the hub is pinned to a commit.

    Args:
        model: A local folder, a name on the hub, or `name@revision`.
        revision: If given, this takes the place of any revision in `model`.

    Raises:
        UserError: If there is no such folder, and the hub does not give the model.
    """
    if Path(model).expanduser().is_dir():
        return Repository(model)
    name, _, named_revision = model.partition("@")
    if not _HUB_NAME.fullmatch(name):
        raise UserError(f"{model}: no such file or folder, and not the name of a model on the hub")
    config_file = fetch(Repository(name, revision or named_revision or "main"), "config.json")
    commit = config_file.parent.name  # The hub's cache has a folder for each commit.
    return Repository(name, commit)


def on_disk(model: str) -> str:
    """Return the folder of a model that is local or already downloaded, and else ""."""
    import huggingface_hub

    if Path(model).expanduser().is_dir():
        return model
    name, _, revision = model.partition("@")
    if not _HUB_NAME.fullmatch(name):
        return ""
    cached = huggingface_hub.try_to_load_from_cache(
        name, "tokenizer.json", revision=revision or "main"
    )
    return str(Path(cached).parent) if isinstance(cached, str) else ""


def fetch(repository: Repository, name: str) -> Path:
    """Return the local path of one of a model's files, and download the file if need be.

    Raises:
        UserError: If the model has no such file, or the hub does not give it.
    """
    model, revision = repository.name, repository.revision
    if not revision:  # Only a local folder has no revision.
        path = Path(model).expanduser() / name
        if not path.exists():
            raise UserError(f"{model}: the pretrained model has no {name}")
        return path
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(model, name, revision=revision))
    except Exception as error:  # The hub's errors share no base class.
        raise UserError(f"{model}: {_hub_problem(error, repository, name)}") from error


def _hub_problem(error: Exception, repository: Repository, name: str) -> str:
    """Say why the hub did not give the file `name`, in the hub's own words where those may help."""
    from huggingface_hub import errors

    hub_message = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, errors.GatedRepoError):
        return (
            f"the model is gated. Accept its licence at https://huggingface.co/{repository.name}, "
            f"and log in with `hf auth login` or set HF_TOKEN. The hub said: {hub_message}"
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            "no such file or folder, and no such model on the Hugging Face hub. If it is private, "
            "log in with `hf auth login` or set HF_TOKEN"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return f"the model has no revision {repository.revision} on the Hugging Face hub"
    if isinstance(error, errors.LocalEntryNotFoundError):  # The hub was out of reach.
        hub_message = " ".join(str(error.__cause__ or error).split())
    elif isinstance(error, errors.EntryNotFoundError):
        return f"the pretrained model has no {name}"
    return (
        f"it is no local folder, and its {name} cannot be had from the Hugging Face hub: "
        f"{hub_message}"
    )


def load_tensors(repository: Repository) -> dict[str, np.ndarray]:
    """Return the tensors of a model's model.safetensors in float32, under their stored names."""
    path = fetch(repository, "model.safetensors")
    try:
        stored = safetensors.flax.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path}: not a safetensors file ({error})") from error
    return {name: np.asarray(tensor, np.float32) for name, tensor in stored.items()}


def load_tokenizer(repository: Repository) -> PieceTokenizer:
    """Return a pretrained model's tokenizer."""
    path = fetch(repository, "tokenizer.json")
    try:
        definition = json.loads(path.read_bytes())
        return PieceTokenizer(upgrades.tokenizer_as_loaded(definition, repository.loader))
    except Exception as error:  # The tokenizers library raises no narrower kind.
        raise UserError(f"{path}: not a tokenizer ({error})") from error
