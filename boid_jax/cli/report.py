"""`boid report`: compare runs in an HTML page, or in a table or figures for a paper."""

import logging
import os
import re
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from boid_jax import files
from boid_jax.cli import output, score
from boid_jax.errors import UserError

if TYPE_CHECKING:
    from boid_jax.analysis.runs import Run
    from boid_jax.analysis.systems import System

log = logging.getLogger(__name__)
_MARKDOWN_SUFFIXES = (".md", ".markdown")
_SUFFIXES = (*output.HTML_SUFFIXES, *_MARKDOWN_SUFFIXES, ".csv", ".tex", ".pdf")
_FIGURES = ("position", "length", "gate", "oracle")
_WILDCARD = re.compile(r"[*?[]")
_EQUALS_SIGN_BEFORE_URL = re.compile(r".*=.*://")
_STANDARD_INPUT = "-"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="[NAME=]RUN",
        help="a workdir, a file of answers, or a pattern for several, as in 'Ours=runs/a*'",
    )
    parser.add_argument("--key", metavar="FILE", help="from boid shuffle, for the files of answers")
    parser.add_argument(
        "--baseline", metavar="NAME", help="test the other rows against this row, or this run"
    )
    parser.add_argument(
        "-o",
        "--output",
        default="report.html",
        metavar="FILE",
        help="a page (.html), a table (.tex, .md, .csv) or figures (.pdf) (default: %(default)s)",
    )
    parser.add_argument(
        "--published", action="store_true", help="add the rows of Bai et al. to a .tex table"
    )
    parser.add_argument(
        "--may-differ",
        action="append",
        default=[],
        metavar="KEY",
        help="average the runs of one name even if they differ in this config key",
    )
    parser.add_argument("--figure", choices=_FIGURES, help="draw only this figure in a .pdf")


def run(flags: Namespace) -> None:
    """Read the runs, write the report, and print the table of all scores."""
    from boid_jax.analysis import systems, tables

    target = files.resolve(flags.output)
    if flags.figure and target.suffix.lower() != ".pdf":
        raise UserError(f"--figure is for a PDF; add -o {flags.figure}.pdf")
    paths, names = _paths_and_names(flags.runs)
    baseline = flags.baseline
    # A baseline that is a path, and not a row's name, joins the runs if it is not among them.
    if baseline and baseline not in names.values() and files.resolve(baseline).exists():
        baseline = _as_listed(_normalised(baseline), paths)
        if baseline not in paths:
            paths.insert(0, baseline)
    output.check(flags.output, _SUFFIXES, [*paths, flags.key])

    runs = [_read_run(path, flags.key) for path in paths]
    rows = systems.group(runs, names, flags.may_differ)
    if baseline:
        rows = systems.with_baseline(rows, baseline)
    files.write(target, _content(rows, flags))
    print(tables.as_markdown(tables.all_scores(rows)), end="")
    log.info("wrote %s", flags.output)


def _paths_and_names(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Return the paths that the arguments stand for, each once, and the user's names by path."""
    paths: list[str] = []
    names: dict[str, str] = {}
    for argument in arguments:
        name, matches = _expand(argument)
        for match in matches:
            path = _as_listed(match, paths)
            if path not in paths:
                paths.append(path)
            if not name:
                continue
            first_name = names.setdefault(path, name)
            if name != first_name:
                raise UserError(f"{path} is in both {first_name} and {name}; a run has one row")
    return paths, names


def _expand(argument: str) -> tuple[str, list[str]]:
    """Return the NAME of an argument `[NAME=]PATTERN`, or "", and the paths that PATTERN matches.

    Both a name and a path may hold "=". So the argument is first tried whole, and then divided at
    each "=" in turn, until the part on the right matches something.
    """
    if matches := _matches(argument):
        return "", matches
    for equals_sign in re.finditer("=", argument):
        name = argument[: equals_sign.start()].strip()
        pattern = argument[equals_sign.end() :]
        if name and (matches := _matches(pattern)):
            return name, matches
    raise UserError(f"{argument}: no run or file matches that")


def _matches(pattern: str) -> list[str]:
    """Return the path that a pattern spells out, or else the paths that its wildcards match."""
    if not pattern:
        return []
    # "Ours=gs://runs" is no path, but a row's name and a path. The caller tries its parts next.
    if _EQUALS_SIGN_BEFORE_URL.match(pattern):
        return []
    if pattern == _STANDARD_INPUT or files.resolve(pattern).exists():
        return [_normalised(pattern)]
    if not _WILDCARD.search(pattern):
        return []
    path = files.resolve(re.sub(r"\*+", "*", pattern))  # As in a shell, ** means the same as *.
    # Unlike pathlib, etils also expands any wildcards in the path on which `glob` is called.
    matches = path.parent.glob(path.name)
    if pattern.endswith("/"):
        matches = (match for match in matches if match.is_dir())
    return sorted(_normalised(str(match)) for match in matches)


def _normalised(path: str) -> str:
    """Return a path without needless dots and slashes: `./a/` becomes `a`."""
    return os.path.normpath(path) if files.is_local(path) else path.rstrip("/")


def _as_listed(path: str, listed: list[str]) -> str:
    """Return the listed path that leads to the same place as `path`, or else `path` itself."""
    place = os.path.realpath(files.resolve(path))
    for other in listed:
        if os.path.realpath(files.resolve(other)) == place:
            return other
    return path


def _read_run(path: str, key: str | None) -> "Run":
    """Read a workdir, or a file of predictions, or a file of answers with its key."""
    from boid_jax.analysis import runs

    if files.resolve(path).is_dir():
        return runs.load_run(path)
    predictions, counts = score.read(path, key)
    return runs.run_from_file(path, predictions, counts)


def _content(systems: list["System"], flags: Namespace) -> str | bytes:
    """Return the report, in the format that the output's suffix names."""
    from boid_jax.analysis import latex, tables

    target = files.resolve(flags.output)
    suffix = target.suffix.lower()
    if suffix == ".tex":
        return latex.table(systems, label=target.stem, with_published=flags.published)
    if suffix == ".csv":
        return tables.as_csv(tables.beside_paper(systems, split_cells=True))
    if suffix in _MARKDOWN_SUFFIXES:
        return tables.as_markdown(tables.beside_paper(systems))

    from boid_jax.analysis import report  # Only the figures need Matplotlib.

    if suffix == ".pdf":
        return report.figures_pdf(systems, only=flags.figure)
    return report.html_page(systems)
