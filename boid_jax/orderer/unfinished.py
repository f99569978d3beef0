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
_FIRST_MODEL = "first"
_SETTINGS = "settings.json"


class Command(NamedTuple):
    """What the user asked for: the flags, and the text of the files."""

    model: str | None
    fast: bool
    epochs: int | None
    seed: int
    paragraphs: list[list[str]]
    validation: list[list[str]] | None


def first_model(output: epath.Path, command: Command) -> epath.Path | None:
    """Return the folder of the model that this command's interrupted run began with, or None."""
    folder = _own_folder(output, command) / _FIRST_MODEL
    return folder if (folder / "model.json").exists() else None


def begin_or_resume(
    output: epath.Path, command: Command, model: SavedModel
) -> tuple[epath.Path, Lesson]:
    """Return the folder of a command's checkpoints, and its lesson: the settings and the splits.

    A new run saves `model` and the lesson in that folder. A resumed run reads the lesson back.

    Raises:
        UserError: If the output holds the run of another command.
    """
    folder = _own_folder(output, command)
    if (folder / _SETTINGS).exists():
        return folder, _read_lesson(folder)

    runs = files.children(folder.parent) if folder.parent.exists() else []
    names = [run.name for run in runs]
    if any(name != folder.name for name in names):
        # Releases up to 0.3 name the folder in another way, so it may still be this command's.
        former_name, lesson = _former_run(command, model)
        if names == [former_name]:
            return runs[0], lesson
        raise UserError(
            f"{folder.parent} holds a run with other text or settings, or from another model; "
            "repeat that command, or choose another --output"
        )

    lesson = _prepare(command, model, drop_overlap=True)
    # An earlier attempt may have been killed after saving the model, and before the lesson.
    model_is_saved = first_model(output, command) is not None
    if not model_is_saved:
        write_model(folder / _FIRST_MODEL, model)
    _write_lesson(folder, lesson)
    return folder, lesson


def _own_folder(output: epath.Path, command: Command) -> epath.Path:
    """Return the folder of a command's run, which is named by the command's fingerprint."""
    return output / NAME / f"run-{files.fingerprint(command)}"


def _prepare(command: Command, model: SavedModel, drop_overlap: bool) -> Lesson:
    """Choose and tokenise the paragraphs that a command trains and validates on."""
    return adapting.prepare(
        model, command.paragraphs, command.validation, command.epochs, command.seed, drop_overlap
    )


def _former_run(command: Command, model: SavedModel) -> tuple[str, Lesson]:
    """Return the folder name, and the settings and splits, that release 0.3 gives a command.

    That release saves only checkpoints, so both must be worked out again to resume its run.
    """
    lesson = _prepare(command, model, upgrades.FORMER_RUN_DROPS_OVERLAP)
    name = upgrades.former_run_name(
        model.params, lesson.settings, command.paragraphs, command.validation
    )
    return name, lesson


def _write_lesson(folder: epath.Path, lesson: Lesson) -> None:
    """Write the splits and the settings. The settings go last, so they show that all is there."""
    for name, split in (("train", lesson.train), ("validation", lesson.validation)):
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **split.as_arrays())
        files.write(folder / f"{name}.npz", buffer.getvalue())
    files.write_json(folder / _SETTINGS, dataclasses.asdict(lesson.settings))


def _read_lesson(folder: epath.Path) -> Lesson:
    """Read the settings and the tokens that `_write_lesson` wrote."""

    def read_split(name: str) -> Split:
        content = (folder / f"{name}.npz").read_bytes()
        return Split(**np.load(io.BytesIO(content)))

    settings = TrainSpec(**files.read_json(folder / _SETTINGS))
    return Lesson(settings, read_split("train"), read_split("validation"))
