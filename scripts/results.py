"""Publish runs, and rewrite the docs' tables and figure from all the published ones.

usage: python -m scripts.results [WORKDIR...]

A page asks for a table of one of the *_tables.py modules with `<!-- table: NAME -->`
and `<!-- end -->`.
"""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

from boid_jax.tools.analysis.runs import gain
from scripts import job_tables, published, result_tables, speed_tables

PAGES = (
    *("README.md", "docs/results.md", "docs/performance.md", "docs/adapting.md"),
    *("boid_jax/bundled/README.md", "boid_jax/bundled/fast/README.md"),
)
_CLAIMED = 0.01, 0.02  # BOID's gains in tau over ATTNet, in Table 2 of Bai et al.


def with_tables(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        header, *rows = (vars(result_tables) | vars(job_tables) | vars(speed_tables))[match[1]]()
        lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
        return "\n".join([f"<!-- table: {match[1]} -->", "", *lines, "", "<!-- end -->"])

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


def draw_gains(path: Path) -> None:
    figure = Figure((8, 2.5), layout="constrained")
    axes = figure.subplots()
    for label, recipes in result_tables.COMPARISONS.items():
        base, runs = map(published.find, recipes)
        if base and runs:
            tau, name = gain(base, runs)["tau"], label.replace("`", "")
            axes.plot(tau["interval"], [name] * 2, "C0-")
            axes.plot(tau["difference"], name, "C0o")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.axvspan(*_CLAIMED, color="C1", alpha=0.15, linewidth=0)
    axes.set_xlabel("gain in test tau, with 95% interval; shaded: the paper's gains")
    axes.margins(y=0.15)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def main(*workdirs: str) -> None:
    for workdir in workdirs:
        published.keep(Path(workdir))
    for name in PAGES:
        page = published.ROOT / name
        page.write_text(with_tables(page.read_text()))
    draw_gains(published.FOLDER / "gains.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
