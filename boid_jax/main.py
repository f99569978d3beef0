"""Train, evaluate or benchmark: `python -m boid_jax.main --config=configs/arxiv.py`."""

import argparse
import gc
import logging
from collections.abc import Sequence

from boid_jax.errors import UserError, command_line
from boid_jax.train.allocator import keep_freed_memory


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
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
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    flags, overrides = _parser().parse_known_args(argv)
    with command_line():
        from boid_jax import files
        from boid_jax.config.loading import load_config
        from boid_jax.scoring import metrics

        config = load_config(flags.config, overrides)
        workdir = files.resolve(flags.workdir or f"runs/{config.data.name}_{config.preset}")
        if flags.mode == "benchmark":
            from boid_jax.benchmark.run import run_benchmark

            gc.set_threshold(100_000)  # Tracing makes very many objects, and sweeps are slow.
            run_benchmark(config, workdir)
            return

        if flags.mode == "train":
            keep_freed_memory()
        from boid_jax.inference.buckets import on_cpu
        from boid_jax.inference.disk_cache import use_compilation_cache
        from boid_jax.train import accelerator, hosts, modes
        from boid_jax.train.workdir import splitter_of

        if not 0 <= flags.process_index < flags.process_count or (
            flags.process_count > 1 and not flags.coordinator
        ):
            raise UserError(
                "--process_count needs --coordinator, and a --process_index below the count"
            )
        if flags.distributed or flags.coordinator:
            hosts.join(flags.coordinator, flags.process_count, flags.process_index)
        if hosts.is_alone():
            # Only the first of several writes the cache. If it then skips compiling a step, the
            # others wait for its share of the GPU autotuning.
            use_compilation_cache()
        if not hosts.is_primary():
            logging.getLogger("boid_jax").setLevel(logging.WARNING)
        config.data.splitter = hosts.on_primary(lambda: splitter_of(workdir, config))
        suited = hosts.on_primary(
            lambda: accelerator.choose_settings(config, overrides, workdir, not on_cpu())
        )
        accelerator.apply(config, suited)
        if flags.mode == "prepare":
            modes.prepare(config, workdir)
            return
        report = (modes.train if flags.mode == "train" else modes.evaluate)(config, workdir)
        if hosts.is_primary():
            for split in ("validation", "test"):
                if split in report:
                    print(f"{split}: {metrics.describe(report[split])}")
            if config.data.name == "demo" and flags.mode == "train":
                from boid_jax.tools.analysis.example import show_examples

                show_examples(config, workdir)


if __name__ == "__main__":
    main()
