"""Publish runs, and rewrite the docs' tables and figures from all that is published.

usage: python -m scripts.results [WORKDIR...]
"""

import sys
from pathlib import Path

from scripts import published
from scripts.tables import figures
from scripts.tables.markdown import with_tables

PAGES = (
    "README.md",
    "docs/results.md",
    "results/README.md",
    "docs/performance.md",
    "docs/adapting.md",
    "docs/ordering.md",
    "boid_jax/bundled/README.md",
    "boid_jax/bundled/fast/README.md",
)


def main(*workdirs: str) -> None:
    for workdir in workdirs:
        published.publish(Path(workdir).absolute())
    for name in PAGES:
        page = published.ROOT / name
        page.write_text(with_tables(page.read_text()))
    figures.draw_pieces(published.MEASUREMENTS / "pieces.png")
    figures.draw_gains(published.MEASUREMENTS / "gains.png")
    figures.draw_benchmark(published.MEASUREMENTS / "benchmark.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
