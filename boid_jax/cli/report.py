"""`boid report`."""

import logging
import os
from argparse import ArgumentParser, Namespace

from boid_jax import files
from boid_jax.cli import output, score

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a workdir, or a file of answers")
    parser.add_argument("--key", metavar="FILE", help="from boid shuffle, for the files of answers")
    parser.add_argument(
        "--baseline", metavar="RUN", help="test the others against this path or row"
    )
    parser.add_argument(
        "-o",
        "--output",
        default="report.html",
        metavar="FILE",
        help="HTML, or the paper's Table 2 if it ends in .tex, .csv or .md (default: %(default)s)",
    )


def _normal(path: str) -> str:
    """Spell `./a/` as `a`, so that the baseline is not a second row."""
    return os.path.normpath(path) if files.is_local(path) else path.rstrip("/")


def run(flags: Namespace) -> None:
    from boid_jax.analysis import paper, report, runs, tables

    paths = [_normal(path) for path in flags.runs]
    baseline = flags.baseline
    if baseline and files.resolve(baseline).exists():
        baseline = _normal(baseline)
        paths.insert(0, baseline)
    output.check(flags.output, [*output.HTML_SUFFIXES, *tables.BY_SUFFIX], [*paths, flags.key])
    found = [
        runs.load_run(path)
        if files.resolve(path).is_dir()
        else runs.outside_run(path, *score.read(path, flags.key))
        for path in dict.fromkeys(paths)
    ]
    systems = runs.group(found)
    if baseline:
        systems = runs.with_baseline(systems, baseline)
    target = files.resolve(flags.output)
    if as_text := tables.BY_SUFFIX.get(target.suffix.lower()):
        files.write(target, as_text(paper.table_2(systems, apart=as_text is tables.as_csv)))
    else:
        files.write(target, report.report_page(systems))
    print(tables.as_markdown(report.score_table(systems)), end="")
    log.info("wrote %s", flags.output)
