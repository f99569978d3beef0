"""`boid check`: a linter for the order of sentences."""

import dataclasses
import logging
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

from boid_jax.cli import reading, running
from boid_jax.errors import UserError, describe
from boid_jax.lint import blocks, documents, findings, project
from boid_jax.terminal import json_line, printable
from boid_jax.text.paragraph import Paragraph
from boid_jax.text.sentences import language_code

log = logging.getLogger(__name__)
_STATUS_FINDINGS = 1
_STATUS_BAD_FILE = 2


class _Piece(NamedTuple):
    """A few sentences of a file's prose."""

    file_name: str
    prose: blocks.Block


@dataclasses.dataclass
class _FileCounts:
    """How many files had prose to check, had none, or could not be read."""

    checked: int = 0
    skipped: int = 0
    bad: int = 0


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
    parser.set_defaults(language=None)  # so that pyproject.toml may set the language


def run(flags: Namespace) -> None:
    """Print the findings. The exit status is 1 if there are any, and 2 if a file is bad."""
    settings = project.find_settings(flags.files)
    _apply_settings(flags, settings)
    exclusions = [
        project.Exclusions(settings.exclude, settings.root),
        project.Exclusions(flags.exclude, Path.cwd()),
    ]
    # Every file is read first, so that a bad file is reported before minutes of work.
    pieces, file_counts = _read_files(flags, exclusions)
    finding_count = _print_findings(pieces, flags)
    log.info(_summary(file_counts, finding_count))
    if file_counts.bad:
        sys.exit(_STATUS_BAD_FILE)
    if finding_count:
        sys.exit(_STATUS_FINDINGS)


def _apply_settings(flags: Namespace, settings: project.Settings) -> None:
    """Fill in the flags that were not passed, from the settings of pyproject.toml."""
    if flags.threshold is None:
        flags.threshold = settings.threshold
    if not 0 <= flags.threshold <= 1:
        raise UserError(f"--threshold is {flags.threshold}, and must be from 0 to 1")
    flags.language = language_code(flags.language or settings.language)
    if settings.model and not (flags.model or flags.fast):
        flags.model = str(settings.root / Path(settings.model).expanduser())


def _read_files(
    flags: Namespace, exclusions: list[project.Exclusions]
) -> tuple[list[_Piece], _FileCounts]:
    """Return the prose of all files, and count the files. A bad file is logged and passed over."""
    pieces: list[_Piece] = []
    counts = _FileCounts()

    def log_bad_file(error: Exception) -> None:
        counts.bad += 1
        log.error("error: %s", describe(error))

    for file in project.find_files(flags.files or ["-"], exclusions, on_error=log_bad_file):
        try:
            file_pieces = _read_prose(file, flags)
        except (UserError, OSError) as error:
            log_bad_file(error)
            continue
        if file_pieces:
            counts.checked += 1
        else:
            counts.skipped += 1
        pieces += file_pieces
    return pieces, counts


def _read_prose(file: str, flags: Namespace) -> list[_Piece]:
    """Return the running prose of one file, in pieces that the model can check."""
    with reading.opened(file) as (stream, name):
        document = documents.load(stream, name, reading.options_of(flags))
    pieces = []
    for block in blocks.blocks_of(document):
        pieces += [_Piece(name, prose) for prose in blocks.prose_pieces(block)]
    return pieces


def _print_findings(pieces: list[_Piece], flags: Namespace) -> int:
    """Have the model check each piece of prose, print the findings, and return their number."""
    paragraphs = [Paragraph(piece.prose.sentences, piece.prose.lines[0]) for piece in pieces]
    finding_count = 0
    truncated = 0
    unreadable = 0
    with running.load_orderer(flags) as orderer:
        orderer.check([])  # A model that cannot check says so, even if there is no prose.
        checked = running.with_results(orderer, orderer.check_batch, paragraphs, "checking")
        for piece, (paragraph, report) in zip(pieces, checked, strict=True):
            truncated += report.truncated
            unreadable += report.unreadable
            finding = findings.judge(piece.prose, report, flags.threshold)
            if finding is None:
                continue
            finding_count += 1
            if flags.json:
                row = {
                    "file": piece.file_name,
                    **finding._asdict(),
                    "sentences": paragraph.sentences,
                }
                print(json_line(row | dataclasses.asdict(report)))
            else:
                print(printable(f"{piece.file_name}:{finding.line}: {finding.message}"))
    running.warn_of_input(truncated, unreadable)
    return finding_count


def _summary(file_counts: _FileCounts, finding_count: int) -> str:
    """Return the closing line, such as "2 files checked, 1 finding"."""

    def counted(count: int, noun: str) -> str:
        return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"

    parts = [f"{counted(file_counts.checked, 'file')} checked", counted(finding_count, "finding")]
    if file_counts.skipped:
        parts.append(f"{counted(file_counts.skipped, 'file')} skipped with no prose to check")
    if file_counts.bad:
        parts.append(f"{counted(file_counts.bad, 'file')} could not be read")
    return ", ".join(parts)
