"""`boid check`: a linter for the order of sentences."""

import dataclasses
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from boid_jax.cli import reading, running
from boid_jax.errors import UserError, describe
from boid_jax.lint import blocks, discovery, documents, findings, prose, settings
from boid_jax.terminal import json_line, printable
from boid_jax.text.paragraph import Paragraph
from boid_jax.text.sentences import language_code

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="PATH", help="files and folders; standard input by default"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out these files or folders, as in .gitignore; may be repeated",
    )
    running.add_flags(parser)
    reading.add_reading_flags(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON line for each finding")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help=f"how sure the model must be of a finding (default: {findings.THRESHOLD})",
    )
    parser.set_defaults(language=None)  # so that pyproject.toml may set it


def run(flags: Namespace) -> None:
    project = settings.find(flags.files)
    _apply_settings(flags, project)
    exclusions = [
        discovery.Exclusions(project.exclude, project.root),
        discovery.Exclusions(flags.exclude, Path.cwd()),
    ]
    # Every file is read first, so that a bad one is reported before minutes of work.
    pieces, counts = _read_files(flags, exclusions)
    counts["findings"] = _print_findings(pieces, flags)
    log.info(_summary(counts))
    if counts["bad"] or counts["findings"]:
        sys.exit(2 if counts["bad"] else 1)


def _apply_settings(flags: Namespace, project: settings.Settings) -> None:
    """Give each flag that was not passed its value from the settings."""
    if flags.threshold is None:
        flags.threshold = project.threshold
    if not 0 <= flags.threshold <= 1:
        raise UserError(f"--threshold is {flags.threshold}, and must be from 0 to 1")
    flags.language = language_code(flags.language or project.language)
    if project.model and not (flags.model or flags.fast):
        flags.model = str(project.root / Path(project.model).expanduser())


def _read_files(
    flags: Namespace, exclusions: list[discovery.Exclusions]
) -> tuple[list[tuple[str, blocks.Block]], Counter[str]]:
    """Return each piece of prose with its file's name, and count the files."""
    pieces: list[tuple[str, blocks.Block]] = []
    counts: Counter[str] = Counter()

    def report(error: Exception) -> None:
        counts["bad"] += 1
        log.error("error: %s", describe(error))

    for file in discovery.find_files(flags.files or ["-"], exclusions, report):
        try:
            with reading.opened(file) as (stream, name):
                document = documents.load(stream, name, reading.options_of(flags))
            own = [piece for block in blocks.blocks_of(document) for piece in prose.pieces(block)]
        except (UserError, OSError) as error:
            report(error)
            continue
        counts["checked" if own else "skipped"] += 1
        pieces += [(name, piece) for piece in own]
    return pieces, counts


def _print_findings(pieces: list[tuple[str, blocks.Block]], flags: Namespace) -> int:
    paragraphs = [Paragraph(piece.sentences, piece.lines[0]) for _, piece in pieces]
    count = truncated = unreadable = 0
    with running.orderer(flags) as orderer:
        orderer.check([])  # A model that cannot check says so, even if there is no prose.
        reports = running.each(orderer, orderer.check_batch, iter([paragraphs]), "checking")
        for (name, piece), (_, report) in zip(pieces, reports, strict=True):
            truncated += report.truncated
            unreadable += report.unreadable
            if finding := findings.judge(piece, report, flags.threshold):
                count += 1
                row = {"file": name, **finding._asdict(), "sentences": piece.sentences}
                plain = printable(f"{name}:{finding.line}: {finding.message}")
                print(json_line(row | dataclasses.asdict(report)) if flags.json else plain)
    running.warn(truncated, unreadable)
    return count


def _summary(counts: Counter[str]) -> str:
    def some(count: int, noun: str) -> str:
        return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"

    parts = [f"{some(counts['checked'], 'file')} checked", some(counts["findings"], "finding")]
    if counts["skipped"]:
        parts.append(f"{some(counts['skipped'], 'file')} skipped with no prose to check")
    if counts["bad"]:
        parts.append(f"{some(counts['bad'], 'file')} could not be read")
    return ", ".join(parts)
