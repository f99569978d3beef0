"""`boid report`."""

import logging
from argparse import ArgumentParser, Namespace

from boid_jax import files

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a workdir")
    parser.add_argument(
        "-o", "--output", default="report.html", metavar="FILE", help="default: %(default)s"
    )


def run(flags: Namespace) -> None:
    from boid_jax.analysis.report import markdown_table, report_page
    from boid_jax.analysis.runs import load_systems

    systems = load_systems(flags.runs)
    files.write(files.resolve(flags.output), report_page(systems))
    print(markdown_table(systems))
    log.info("wrote %s", flags.output)
