"""Train, evaluate or benchmark: `python -m boid_jax.main --config=configs/arxiv.py`."""

import argparse
import gc
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from boid_jax.errors import Parser, UserError, command_line
from boid_jax.runtime.memory import keep_freed_memory

if TYPE_CHECKING:  # The rest is imported late, so that --help answers at once.
    from etils import epath

    from boid_jax.config.loading import Request


def _topology(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError("give the hosts and the devices of each, as in 4x4")
    return int(found[1]), int(found[2])


def _parser() -> Parser:
    parser = Parser(
        "python -m boid_jax.main",
        description="Train, evaluate or benchmark a sentence-ordering model.",
        epilog="Set any config key with --config.KEY=VALUE, as in --config.data.path=my/corpus.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE[:PRESET]",
        help="such as configs/nips.py:attnet_boid",
    )
    parser.add_argument("--workdir", help="a folder or gs:// path (default: runs/DATA_PRESET)")
    parser.add_argument(
        "--mode", default="train", choices=("train", "prepare", "eval", "benchmark")
    )
    group = parser.add_argument_group("several hosts")
    group.add_argument("--distributed", action="store_true", help="detect the TPU pod or Slurm job")
    group.add_argument(
        "--coordinator", default="", metavar="HOST:PORT", help="or name the first process"
    )
    group.add_argument("--process_count", type=int, default=1)
    group.add_argument("--process_index", type=int, default=0)
    group.add_argument(
        "--check",
        type=_topology,
        metavar="HOSTSxDEVICES",
        help="only check the run for so many processes and devices of each, and print its plan",
    )
    group.add_argument(
        "--visible",
        type=Path,
        metavar="FILE",
        help="for --check: the only local paths that the hosts have, as from `git ls-files -z`",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    flags, overrides = _parser().parse_known_args(argv)
    if flags.check:
        os.environ["JAX_PLATFORMS"] = "cpu"  # ahead of the config file, which may import JAX
    with command_line():
        from boid_jax import files
        from boid_jax.config.loading import read_request

        request = read_request(flags.config, overrides)
        config = request.config
        workdir = files.resolve(flags.workdir or f"runs/{config.data.name}_{config.preset}")
        if flags.check:
            from boid_jax.experiment.preflight import check

            visible = os.fsdecode(flags.visible.read_bytes()).split("\0") if flags.visible else None
            print(*check(request, workdir, flags.mode, flags.check, visible), sep="\n")
            return
        times_training = flags.mode == "benchmark" and (
            config.benchmark.training or config.benchmark.core
        )
        if flags.mode == "train" or times_training:  # PyTorch's baseline then has it too.
            keep_freed_memory()
        if flags.mode == "benchmark":
            gc.set_threshold(100_000)  # Tracing makes very many objects, and sweeps are slow.
        _join_hosts(flags)
        _run(flags.mode, request, workdir)


def _join_hosts(flags: argparse.Namespace) -> None:
    from boid_jax.runtime import hosts
    from boid_jax.runtime.compilation_cache import use_compilation_cache

    if not 0 <= flags.process_index < flags.process_count or (
        flags.process_count > 1 and not flags.coordinator
    ):
        raise UserError(
            "--process_count needs --coordinator, and a --process_index below the count"
        )
    if flags.distributed or flags.coordinator:
        hosts.join(flags.coordinator, flags.process_count, flags.process_index)
    if hosts.is_alone() and flags.mode != "benchmark":  # That mode times compiling too.
        # Only the first of several writes the cache. If it then skips compiling a step, the
        # others wait for its share of the GPU autotuning.
        use_compilation_cache()
    if not hosts.is_primary():
        logging.getLogger("boid_jax").setLevel(logging.WARNING)


def _run(mode: str, request: "Request", workdir: "epath.Path") -> None:
    import jax

    from boid_jax import files
    from boid_jax.experiment import modes, plan
    from boid_jax.experiment.workdir import begun_record
    from boid_jax.runtime import backend, hosts
    from boid_jax.scoring import metrics
    from boid_jax.store.saved import load_model

    plan.check_mode(mode, jax.process_count())
    record = hosts.on_primary(lambda: begun_record(workdir))
    path = modes.scored_model(request, workdir, mode) if mode in ("eval", "benchmark") else None
    model = load_model(path) if path else None
    stages = plan.resolve(
        request,
        workdir,
        devices=jax.device_count() if mode == "train" else 1,
        accelerator=backend.current().is_accelerator,
        record=record,
        scored=model.spec if model else None,
    )
    config = stages[-1].recorded

    if mode == "benchmark":
        from boid_jax.benchmark.run import run_benchmark

        run_benchmark(config, workdir, model)
    elif mode == "prepare":
        modes.prepare(stages)
    else:
        if path and model:
            report = modes.evaluate(config, workdir, model, files.resolve(path))
        else:
            report = modes.train(stages)
        for split in ("validation", "test"):
            if split in report and hosts.is_primary():
                print(f"{split}: {metrics.describe(report[split])}")
        if config.data.name == "demo" and mode == "train" and hosts.is_primary():
            from boid_jax.experiment.demo import show_examples

            show_examples(config, workdir)


if __name__ == "__main__":
    main()
