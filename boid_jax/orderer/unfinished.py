"""What `boid train` keeps until it ends: its first model, its settings, its tokens and checkpoints.

All are in one folder, named after the command. A later version may have another bundled model or
choose other paragraphs, so the run resumes from these alone.
"""

import dataclasses
import io
from typing import NamedTuple

import numpy as np
from etils import epath

from boid_jax import files
from boid_jax.config.spec import TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.errors import UserError
from boid_jax.orderer import adapting
from boid_jax.orderer.adapting import Lesson
from boid_jax.store import upgrades
from boid_jax.store.saved import SavedModel, write_model

NAME = "unfinished"
"""The subfolder of the output that holds the run's folder."""
_FIRST_MODEL, _SETTINGS = "first", "settings.json"


class Command(NamedTuple):
    """What the user asked for: the flags, and the text of the files."""

    model: str | None
    fast: bool
    epochs: int | None
    seed: int
    paragraphs: list[list[str]]
    validation: list[list[str]] | None


def first_model(output: epath.Path, command: Command) -> epath.Path | None:
    """Return the model that this command's run began with, or None if it has kept none."""
    folder = _own_folder(output, command) / _FIRST_MODEL
    return folder if (folder / "model.json").exists() else None


def begin_or_resume(
    output: epath.Path, command: Command, model: SavedModel
) -> tuple[epath.Path, Lesson]:
    """Return the folder of a command's checkpoints, and what the run trains on.

    Raises:
        UserError: If the output holds the run of another command.
    """
    folder = _own_folder(output, command)
    if (folder / _SETTINGS).exists():
        return folder, _read_lesson(folder)
    found = files.children(folder.parent) if folder.parent.exists() else []
    arguments = command.paragraphs, command.validation, command.epochs, command.seed
    if [path.name for path in found] not in ([], [folder.name]):
        # Releases up to 0.3 had another name for the folder, and dropped no overlap.
        lesson = adapting.prepare(model, *arguments, drop_overlap=False)
        texts = command.paragraphs, command.validation
        name = upgrades.former_run_name(model.params, lesson.settings, *texts)
        if [path.name for path in found] == [name]:
            return found[0], lesson
        raise UserError(
            f"{folder.parent} holds a run with other text or settings, or from another model; "
            "repeat that command, or choose another --output"
        )
    lesson = adapting.prepare(model, *arguments)
    if not first_model(output, command):
        write_model(folder / _FIRST_MODEL, model)
    _write_lesson(folder, lesson)
    return folder, lesson


def _own_folder(output: epath.Path, command: Command) -> epath.Path:
    return output / NAME / f"run-{files.fingerprint(command)}"


def _write_lesson(folder: epath.Path, lesson: Lesson) -> None:
    """The settings go last, and mark the lesson as whole."""
    for name, split in (("train", lesson.train), ("validation", lesson.validation)):
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **split.as_arrays())
        files.write(folder / f"{name}.npz", buffer.getvalue())
    files.write_json(folder / _SETTINGS, dataclasses.asdict(lesson.settings))


def _read_lesson(folder: epath.Path) -> Lesson:
    def read(name: str) -> Split:
        return Split(**np.load(io.BytesIO((folder / f"{name}.npz").read_bytes())))

    settings = TrainSpec(**files.read_json(folder / _SETTINGS))
    return Lesson(settings, read("train"), read("validation"))
