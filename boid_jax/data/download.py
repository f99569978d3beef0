"""Downloads from the pinned lists in `checksums/`: address, size, SHA-256 and file name."""

import logging
import time
from http import HTTPStatus
from pathlib import Path

import filelock
import pooch
import requests

from boid_jax import files
from boid_jax.errors import UserError

log = logging.getLogger(__name__)
LISTS = Path(__file__).parent / "checksums"
_RETRIES = 3
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5, 300  # where a server that limits us names none
_PATIENCE_SECONDS = 3600  # for one file
_ADVICE = (
    "Set --config.data.path to a local copy, or try --config=configs/demo.py, which needs no data."
)


class _RateLimited(Exception):
    """A server's limit has outlasted our patience. It is no error that pooch tries again."""


def _entries(name: str) -> list[list[str]]:
    listing = LISTS / f"{name}.tsv"
    if not listing.exists():
        raise UserError(f"the {name} data set has no download. {_ADVICE}")
    return [line.split("\t") for line in listing.read_text().splitlines()]


def checksums(name: str) -> dict[Path, str]:
    """The SHA-256 of each file of a data set, by where `download` puts it. Nothing is fetched."""
    folder = files.cache_dir() / "downloads" / name
    return {folder / file_name: checksum for _, _, checksum, file_name in _entries(name)}


def download(name: str) -> Path:
    """The folder that holds a data set's files. Only those that it lacks are fetched."""
    entries, folder = _entries(name), files.cache_dir() / "downloads" / name
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        for url, _, checksum, file_name in entries:
            if (folder / file_name).exists():
                continue
            try:
                _fetch(url, checksum, folder / file_name)  # pooch logs a line for each.
            except (requests.RequestException, _RateLimited) as error:
                done = sum((folder / entry[-1]).exists() for entry in entries)
                raise UserError(
                    f"cannot download {url} ({_cause(error)}). {done:,} of {len(entries):,} files "
                    f"are here, and the same command fetches the rest. {_ADVICE}"
                ) from error
            except ValueError as error:
                raise UserError(f"{url} does not match its pinned checksum. {_ADVICE}") from error
    return folder


def _cause(error: Exception) -> str:
    if isinstance(error, _RateLimited):
        return "429: the server limits downloads, so try later"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"{error.response.status_code}: {error.response.reason}"
    return type(error).__name__


def _fetch(url: str, checksum: str, target: Path) -> None:
    """By way of a hidden folder, so that what a kill leaves behind is never read as data."""
    hidden, name = target.parent / ".partial", target.name
    source = pooch.Pooch(hidden, "", {name: checksum}, {name: url}, retry_if_failed=_RETRIES)
    Path(source.fetch(name, downloader=_download_within_limits)).replace(target)


def _download_within_limits(url: str, output_file: str, source: pooch.Pooch) -> None:
    """Wait out a 429 for as long as the server asks, or else for twice as long each time."""
    waited, backoff = 0, _FIRST_WAIT_SECONDS
    while True:
        try:
            pooch.HTTPDownloader(timeout=(3, 10))(url, output_file, source)
            return
        except requests.HTTPError as error:
            response = error.response
            if response is None or response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                raise
        asked = response.headers.get("Retry-After", "")
        wait = max(1, int(asked)) if asked.isdecimal() else backoff
        if waited + wait > _PATIENCE_SECONDS:
            raise _RateLimited
        log.info(
            "the server limits downloads; waiting %d s. If you stop, the same command resumes", wait
        )
        time.sleep(wait)
        waited += wait
        backoff = min(2 * backoff, _LONGEST_WAIT_SECONDS)
