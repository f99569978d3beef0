"""`boid report`."""

import logging
from argparse import ArgumentParser, Namespace

from boid_jax import files
from boid_jax.tools.cli import output

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a workdir")
    parser.add_argument(
        "-o",
        "--output",
        default="report.html",
        metavar="FILE",
        help="HTML, or the paper's Table 2 if it ends in .tex, .csv or .md (default: %(default)s)",
    )


def run(flags: Namespace) -> None:
    from boid_jax.tools.analysis import paper, tables
    from boid_jax.tools.analysis.report import markdown_table, report_page
    from boid_jax.tools.analysis.runs import load_systems

    output.check(flags.output, [*output.HTML_SUFFIXES, *tables.BY_SUFFIX], flags.runs)
    systems = load_systems(flags.runs)
    target = files.resolve(flags.output)
    as_text = tables.BY_SUFFIX.get(target.suffix.lower())
    files.write(target, as_text(paper.table_2(systems)) if as_text else report_page(systems))
    print(markdown_table(systems), end="")
    log.info("wrote %s", flags.output)
