"""Train, evaluate or benchmark: `python -m boid_jax.main --config=configs/arxiv.py`."""

import argparse
import gc
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boid_jax.errors import Parser, UserError, command_line

if TYPE_CHECKING:  # The rest is imported late, so that --help answers at once.
    from etils import epath

    from boid_jax.config.loading import Request

_BENCHMARK_GC_THRESHOLD = 100_000  # Tracing makes very many objects, and sweeps are slow.


def _topology(text: str) -> tuple[int, int]:
    """Parse the value of `--check`, such as 4x8, into the hosts and the devices of each."""
    found = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)
    if not found:
        raise argparse.ArgumentTypeError("give the hosts and the devices of each, as in 4x4")
    return int(found[1]), int(found[2])


def _parser() -> Parser:
    """Return the parser of all flags but `--config.KEY=VALUE`, which `read_request` takes."""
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
    """Run the command with these arguments, or with those of the process."""
    flags, overrides = _parser().parse_known_args(argv)
    if flags.check:
        os.environ["JAX_PLATFORMS"] = "cpu"  # ahead of the config file, which may import JAX
    with command_line():
        from boid_jax import files
        from boid_jax.config.loading import read_request
        from boid_jax.runtime.memory import keep_freed_memory

        request = read_request(flags.config, overrides)
        config = request.config
        workdir = files.resolve(flags.workdir or f"runs/{config.data.name}_{config.preset}")
        if flags.check:
            _check(flags, request, workdir)
            return

        if flags.mode == "train":
            keep_freed_memory()
        elif flags.mode == "benchmark":
            gc.set_threshold(_BENCHMARK_GC_THRESHOLD)
            if config.benchmark.training or config.benchmark.core:
                # Training steps are timed with the allocator that training uses, in PyTorch too.
                keep_freed_memory()
        _join_hosts(flags)
        _run(flags.mode, request, workdir)


def _check(flags: argparse.Namespace, request: "Request", workdir: "epath.Path") -> None:
    """Check the run for the machines of `--check`, and print its plan."""
    from boid_jax.experiment import preflight

    visible = None
    if flags.visible:
        visible = os.fsdecode(flags.visible.read_bytes()).split("\0")
    print(*preflight.check(request, workdir, flags.mode, flags.check, visible), sep="\n")


def _join_hosts(flags: argparse.Namespace) -> None:
    """Join the run's other processes, if any. Only the first of them then logs its progress."""
    from boid_jax.runtime import hosts
    from boid_jax.runtime.compilation_cache import use_compilation_cache

    index_is_valid = 0 <= flags.process_index < flags.process_count
    lacks_coordinator = flags.process_count > 1 and not flags.coordinator
    if not index_is_valid or lacks_coordinator:
        raise UserError(
            "--process_count needs --coordinator, and a --process_index below the count"
        )
    if flags.distributed or flags.coordinator:
        hosts.join(flags.coordinator, flags.process_count, flags.process_index)

    # The benchmark times compiling, so it needs the cache off. So does a run on several hosts. Only
    # the first host writes the cache, and when it skips compiling a step, the others hang: they
    # wait for its share of the GPU autotuning.
    if hosts.is_alone() and flags.mode != "benchmark":
        use_compilation_cache()
    if not hosts.is_primary():
        logging.getLogger("boid_jax").setLevel(logging.WARNING)


def _run(mode: str, request: "Request", workdir: "epath.Path") -> None:
    """Plan the run, with any saved model that the mode scores or times, and carry out the mode."""
    import jax

    from boid_jax import files
    from boid_jax.experiment import eval_mode, plan, train_mode
    from boid_jax.experiment.workdir import begun_record
    from boid_jax.runtime import backend, hosts
    from boid_jax.store.saved import load_model

    plan.check_mode(mode, jax.process_count())
    record = hosts.on_primary(lambda: begun_record(workdir))
    model_path = None
    if mode == "eval":
        model_path = eval_mode.evaluated_model(request, workdir)
    elif mode == "benchmark":
        model_path = eval_mode.timed_model(request, workdir)
    model = load_model(model_path) if model_path else None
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
        train_mode.prepare(stages)
    elif mode == "eval":
        assert model and model_path
        _print_scores(eval_mode.evaluate(config, workdir, model, files.resolve(model_path)))
    else:
        _print_scores(train_mode.train(stages))
        if config.data.name == "demo" and hosts.is_primary():
            from boid_jax.experiment.demo import show_examples

            show_examples(config, workdir)


def _print_scores(report: dict[str, Any]) -> None:
    """Print a line for each split that was scored, on the first host alone."""
    from boid_jax.runtime import hosts
    from boid_jax.scoring import metrics

    for split in ("validation", "test"):
        if split in report and hosts.is_primary():
            print(f"{split}: {metrics.describe(report[split])}")


if __name__ == "__main__":
    main()
