"""Checks a run before its machines are paid for, and describes what it would do."""

import dataclasses
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
from etils import epath
from jaxtyping import PyTree
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.keys import split_list
from boid_jax.config.loading import Request
from boid_jax.config.sections import model_spec, train_spec
from boid_jax.data import download, mixture
from boid_jax.data.sources import DOWNLOAD
from boid_jax.errors import UserError
from boid_jax.experiment import part_settings, plan, start
from boid_jax.experiment.stages import Stage
from boid_jax.experiment.workdir import begun_record, check_same_run
from boid_jax.store import pretrained
from boid_jax.train import loop

_PATH_KEYS = (
    "data.path",
    "data.word_vectors",
    "train.init_from",
    "tune.teacher",
    "benchmark.model",
    "benchmark.encoders",
)
_PATH_LIST_KEYS = ("data.extra_paths", "data.exclude_paths")
_PARAGRAPHS = {("arxiv", "sample"): 57_390, ("arxiv", "full"): 656_513, ("nips", "sample"): 2_427}
"""The training paragraphs of the pinned downloads, before any are dropped for overlap."""
_EXAMPLE_PARAGRAPHS = 100_000  # The steps on a corpus of unknown size are given for so many.


def check(
    request: Request,
    workdir: epath.Path,
    mode: str,
    topology: tuple[int, int],
    visible: list[str] | None = None,
) -> list[str]:
    """Check a run on accelerators. This needs none, downloads nothing and opens no bucket.

    Args:
        request: The config and its flags.
        workdir: The run's folder. If it is local, any run that has begun there must be this run.
        mode: The value of `--mode`.
        topology: How many processes run, and how many JAX devices each has.
        visible: All the files and folders that the hosts have, if they do not share our disk.

    Returns:
        The lines of the plan.

    Raises:
        UserError: If the run would fail.
    """
    hosts, devices_each = topology
    plan.check_mode(mode, hosts)
    record = begun_record(workdir) if files.is_local(workdir) else {}
    devices = hosts * devices_each if mode == "train" else 1
    stages = plan.resolve(
        request, workdir, devices=devices, accelerator=True, record=record, buckets=False
    )
    config = stages[-1].recorded

    needs_download = mode != "benchmark" and not config.data.path and config.data.name != "demo"
    if needs_download:
        download.checksums(config.data.name)  # This refuses a data set that has no download.
    on_hosts = None if visible is None else set(map(Path, visible))
    for key, path in _local_paths(config):
        _check_path(key, path, on_hosts)
    if on_hosts is not None:
        for path in _source_files(request):
            _check_path("the run's code", path, on_hosts)

    lines = [f"{mode} {config.preset} on {hosts} x {devices_each} devices"]
    if mode == "train":
        for stage in stages:
            if record:
                check_same_run(stage)
            lines += _describe(stage, stages[0], devices)
    return lines


def _local_paths(config: ConfigDict) -> Iterator[tuple[str, Path]]:
    """Yield the local files and folders that a config names, each with its key."""
    named = [(key, config[key]) for key in _PATH_KEYS]
    for key in _PATH_LIST_KEYS:
        named += [(key, path) for path in split_list(config[key])]
    if config.data.mixture:
        named += [("data.mixture", data.path) for data in mixture.sections(config.data).values()]
    backbone = config.model.pretrained
    is_folder = backbone.startswith(("/", ".", "~")) or Path(backbone).is_dir()
    if is_folder:  # Anything else is the name of a model on Hugging Face.
        named.append(("model.pretrained", backbone))
    for key, path in named:
        is_provided_by_us = path == "bundled" or path.startswith(DOWNLOAD)
        if path and not is_provided_by_us and files.is_local(path):
            yield key, Path(path)


def _source_files(request: Request) -> list[Path]:
    """Return the config file, the user's modules that it imports, and our modules that are in use.

    The paths of modules inside the working directory are relative to it.
    """
    users = list(part_settings.users_code(request.path))
    modules = [module for name, module in sys.modules.items() if name.startswith("boid_jax.")]
    ours = [module.__file__ for module in modules if module.__file__]

    here = Path.cwd()
    paths = [request.path]
    for path in map(Path, users + ours):
        paths.append(path.relative_to(here) if path.is_relative_to(here) else path)
    return paths


def _check_path(name: str, path: Path, on_hosts: set[Path] | None) -> None:
    """Refuse a file or a folder that the run's hosts will not have.

    Args:
        name: What the message calls the path, such as its config key.
        path: The file or the folder.
        on_hosts: The paths that exist on the hosts, or None if the hosts share our disk.
    """
    if on_hosts is not None and _is_mounted(path, on_hosts):
        return  # It need not exist on this machine.
    if not path.expanduser().exists():
        raise UserError(f"{name}: {path}: no such file or folder")
    if on_hosts is not None:
        _check_copied(name, path, on_hosts)


def _is_mounted(path: Path, on_hosts: set[Path]) -> bool:
    """Whether a path is on a disk that the hosts mount, which `on_hosts` lists by absolute path."""
    return path.is_absolute() and any(folder in on_hosts for folder in [path, *path.parents])


def _check_copied(name: str, path: Path, on_hosts: set[Path]) -> None:
    """Refuse a file, or a folder with a file, that is not copied from the checkout to the hosts.

    `on_hosts` has the files that are copied, and `name` is what the message calls the path. Hidden
    files in a folder are ignored.
    """
    not_hidden = path.rglob("[!.]*")
    needed = [file for file in not_hidden if file.is_file()]
    if not needed:  # The path is a single file, or an empty folder.
        needed = [path]
    for file in sorted(needed):
        # Git may track a link whose target is outside the checkout, and the hosts lack that target.
        is_copied = file in on_hosts and file.resolve().is_relative_to(Path.cwd())
        if not is_copied:
            raise UserError(
                f"{name}: the workers will not have {file}. They get only the files that git "
                "tracks, by their paths from the checkout's root. Add it to git, or put data in a "
                "bucket and name it as gs://BUCKET/PATH"
            )


def _describe(stage: Stage, first_stage: Stage, devices: int) -> list[str]:
    """Return the plan's lines for one stage: its batch, steps, learning rate and memory."""
    train = stage.config.train
    steps = f"{stage.steps:,}" if stage.steps else _describe_steps(stage.config)
    rates = f"{train.learning_rate:g}, {train.schedule}, with {train.optimizer}"
    if stage.config.model.pretrained:
        rates += f"; {train.pretrained_learning_rate:g} if pretrained"
    return [
        f"{stage.folder}:",
        f"  batch: {train.batch_size}, or {train.batch_size // devices} on each device",
        f"  steps: {steps}",
        f"  learning rate: {rates}",
        f"  on each device: {_describe_memory(stage.config, first_stage.config)}",
    ]


def _describe_steps(config: ConfigDict) -> str:
    """Say how many steps a stage's epochs take.

    Only the size of an unchanged standard data set is known in advance. For any other corpus, the
    steps are given for a round number of paragraphs.
    """
    data, train = config.data, config.train
    is_changed = data.path or data.extra_paths or data.max_read or data.max_train_paragraphs
    if not is_changed and (data.name, data.size) in _PARAGRAPHS:
        paragraphs = _PARAGRAPHS[data.name, data.size]
        basis = f"about {paragraphs:,} paragraphs"
    else:
        paragraphs = _EXAMPLE_PARAGRAPHS
        basis = f"every {paragraphs:,} paragraphs"

    steps = train.epochs * math.ceil(paragraphs / train.batch_size)
    description = f"{steps:,} to the end of epoch {train.epochs}, for {basis}"
    if train.max_steps:
        description += f"; it pauses at step {train.max_steps:,}"
    return description


def _describe_memory(config: ConfigDict, first_config: ConfigDict) -> str:
    """Say how much memory a stage's weights and optimiser take, or why that is not known.

    Every stage has the tokenizer and the backbone of the first stage, whose config is
    `first_config`. They are looked up only if they are on this disk.
    """
    spec = dataclasses.replace(model_spec(config), vocab_size=config.data.vocab_size)
    offline_config = ConfigDict(first_config.to_dict())
    if first_model := offline_config.train.init_from:
        is_on_disk = first_model == "bundled" or Path(first_model).expanduser().exists()
        if not is_on_disk:
            return f"not known without {first_model}"
    elif spec.pretrained:
        local_copy = pretrained.on_disk(spec.pretrained)
        if not local_copy:
            return f"not known until {spec.pretrained} is downloaded"
        offline_config.model.pretrained = local_copy

    initialisation = start.find_initialisation(offline_config)
    if initialisation.tokenizer:
        vocab_size = len(initialisation.tokenizer.vocabulary)
        spec = dataclasses.replace(spec, bert=initialisation.spec.bert, vocab_size=vocab_size)
    state, frozen, *_ = loop.snapshot_shapes(spec, train_spec(config))
    weights = _megabytes((state.params, frozen))
    optimiser = _megabytes((state.optimizer, state.average))
    return f"up to {weights:,.4g} MB of weights, and {optimiser:,.4g} MB of optimiser state"


def _megabytes(shapes: PyTree[jax.ShapeDtypeStruct]) -> float:
    """Return the total size of the arrays that a tree describes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes)) / 1e6
