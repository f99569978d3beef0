"""Checks a run before its machines are paid for, and describes what it would do."""

import dataclasses
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.keys import split_list
from boid_jax.config.loading import Request
from boid_jax.config.sections import model_spec, train_spec
from boid_jax.data import download, mixture
from boid_jax.data.sources import DOWNLOAD
from boid_jax.errors import UserError
from boid_jax.experiment import part_settings, plan, start
from boid_jax.experiment import workdir as folders
from boid_jax.store import pretrained
from boid_jax.train import loop

_PATHS = ("data.path", "data.word_vectors", "train.init_from", "tune.teacher", "benchmark.model")
_LISTS = ("data.extra_paths", "data.exclude_paths")
_PARAGRAPHS = {("arxiv", "sample"): 57_390, ("arxiv", "full"): 656_513, ("nips", "sample"): 2_427}
"""The training paragraphs of the pinned downloads, before any are dropped for overlap."""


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
        workdir: If it is local, a run that has begun there must be this one.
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
    record = folders.begun_record(workdir) if files.is_local(workdir) else {}
    devices = hosts * devices_each if mode == "train" else 1
    stages = plan.resolve(
        request, workdir, devices=devices, accelerator=True, record=record, buckets=False
    )
    config = stages[-1].recorded
    if mode != "benchmark" and not config.data.path and config.data.name != "demo":
        download.checksums(config.data.name)
    for name, path in _local_paths(config):
        _check_path(name, path, visible)
    if visible is not None:
        for path in _code(request):
            _check_path("the run's code", path, visible)

    lines = [f"{mode} {config.preset} on {hosts} x {devices_each} devices"]
    for stage in stages if mode == "train" else ():
        if record:
            folders.check_same_run(stage.folder, stage.recorded)
        tuning, train = stage.folder == workdir / "tune", stage.config.train
        lines += [
            f"{stage.folder}:",
            f"  batch: {train.batch_size}, or {train.batch_size // devices} on each device",
            f"  steps: {format(config.tune.steps, ',') if tuning else _steps(stage.config)}",
            f"  learning rate: {train.learning_rate:g}, {train.schedule}, with {train.optimizer}"
            + f"; {train.pretrained_learning_rate:g} if pretrained" * bool(config.model.pretrained),
            f"  on each device: {_sizes(stage.config, stages[0].config)}",
        ]
    return lines


def _local_paths(config: ConfigDict) -> Iterator[tuple[str, Path]]:
    """Yield the local files and folders that a config names, each with its key."""
    named = [(key, config[key]) for key in (*_PATHS, "benchmark.encoders")]
    named += [(key, path) for key in _LISTS for path in split_list(config[key])]
    if config.data.mixture:
        named += [("data.mixture", data.path) for data in mixture.sections(config.data).values()]
    backbone = config.model.pretrained
    if backbone.startswith(("/", ".", "~")) or Path(backbone).is_dir():  # or else a hub's name
        named.append(("model.pretrained", backbone))
    for key, path in named:
        if path not in ("", "bundled") and files.is_local(path) and not path.startswith(DOWNLOAD):
            yield key, Path(path)


def _code(request: Request) -> list[Path]:
    """Return the config file, the user's modules that it imports, and our own that are in use."""
    ours = [module for name, module in sys.modules.items() if name.startswith("boid_jax.")]
    found = [*part_settings.users_code(request.path), *(module.__file__ for module in ours)]
    paths, here = [Path(path) for path in found if path], Path.cwd()
    return [request.path, *(x.relative_to(here) if x.is_relative_to(here) else x for x in paths)]


def _check_path(name: str, path: Path, visible: list[str] | None) -> None:
    given = set(map(Path, visible or ()))
    if any(folder in given and folder.is_absolute() for folder in (path, *path.parents)):
        return  # It is mounted on the hosts, and need not be here.
    if not path.expanduser().exists():
        raise UserError(f"{name}: {path}: no such file or folder")
    inside = [x for x in path.rglob("[!.]*") if x.is_file()]
    for file in sorted(inside or [path]) if visible is not None else ():
        if file not in given or not file.resolve().is_relative_to(Path.cwd()):
            raise UserError(
                f"{name}: the workers will not have {file}. They get only the files that git "
                "tracks, by their paths from the checkout's root. Add it to git, or put data in a "
                "bucket and name it as gs://BUCKET/PATH"
            )


def _steps(config: ConfigDict) -> str:
    data, train = config.data, config.train
    other = data.path or data.extra_paths or data.max_read or data.max_train_paragraphs
    known = None if other else _PARAGRAPHS.get((data.name, data.size))
    count = known or 100_000
    steps = train.epochs * math.ceil(count / train.batch_size)
    basis = f"{'about' if known else 'every'} {count:,} paragraphs"
    pause = f"; it pauses at step {train.max_steps:,}" if train.max_steps else ""
    return f"{steps:,} to the end of epoch {train.epochs}, for {basis}{pause}"


def _sizes(config: ConfigDict, first: ConfigDict) -> str:
    """Size a stage's state. Its backbone is that of the `first` stage, if that is on this disk."""
    spec = dataclasses.replace(model_spec(config), vocab_size=config.data.vocab_size)
    first = ConfigDict(first.to_dict())
    if not first.train.init_from and spec.pretrained:
        first.model.pretrained = pretrained.on_disk(spec.pretrained)
        if not first.model.pretrained:
            return f"not known until {spec.pretrained} is downloaded"
    if first.train.init_from != "bundled" and not Path(first.train.init_from).expanduser().exists():
        return f"not known without {first.train.init_from}"
    initialisation = start.find_initialisation(first)
    if tokenizer := initialisation.tokenizer:
        size = len(tokenizer.vocabulary)
        spec = dataclasses.replace(spec, bert=initialisation.spec.bert, vocab_size=size)
    state, frozen, *_ = loop.snapshot_shapes(spec, train_spec(config))
    weights, rest = (
        sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree)) / 1e6
        for tree in ((state.params, frozen), (state.optimizer, state.average))
    )
    return f"up to {weights:,.4g} MB of weights, and {rest:,.4g} MB of optimiser state"
