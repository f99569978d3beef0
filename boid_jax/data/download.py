"""Downloads from the pinned lists in `checksums/`: address, size, SHA-256 and file name."""

import logging
import time
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import filelock
import pooch
import requests

from boid_jax import files
from boid_jax.errors import UserError

log = logging.getLogger(__name__)
LISTS = Path(__file__).parent / "checksums"
_RETRIES = 3
_TIMEOUT_SECONDS = (3, 10)  # to connect, and to wait for more bytes
_FIRST_WAIT_SECONDS = 5  # if a server limits downloads, and does not say how long to wait
_LONGEST_WAIT_SECONDS = 300
_PATIENCE_SECONDS = 3600  # for one file
_ADVICE = (
    "Set --config.data.path to a local copy, or try --config=configs/demo.py, which needs no data."
)


class _RateLimited(Exception):
    """A server has limited downloads for too long. pooch does not try again after this error."""


class _PinnedFile(NamedTuple):
    """A file to download: its address, its SHA-256, and where it goes in the cache."""

    url: str
    checksum: str
    path: Path


def _folder_of(name: str) -> Path:
    """Return the cache's folder for a data set's files."""
    return files.cache_dir() / "downloads" / name


def _pinned_files(name: str) -> list[_PinnedFile]:
    """Return the files that `checksums/` lists for a data set."""
    listing = LISTS / f"{name}.tsv"
    if not listing.exists():
        raise UserError(f"the {name} data set has no download. {_ADVICE}")
    folder = _folder_of(name)
    pinned = []
    for line in listing.read_text().splitlines():
        url, _size, checksum, file_name = line.split("\t")
        pinned.append(_PinnedFile(url, checksum, folder / file_name))
    return pinned


def checksums(name: str) -> dict[Path, str]:
    """Return the SHA-256 of each file of a data set, by the file's path. Nothing is fetched."""
    return {file.path: file.checksum for file in _pinned_files(name)}


def download(name: str) -> Path:
    """Fetch the files of a data set that the cache lacks, and return the folder that holds all."""
    pinned = _pinned_files(name)
    folder = _folder_of(name)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        for url, checksum, path in pinned:
            if path.exists():
                continue
            try:
                _fetch(url, checksum, path)  # pooch logs a line for each file.
            except (requests.RequestException, _RateLimited) as error:
                done = sum(file.path.exists() for file in pinned)
                raise UserError(
                    f"cannot download {url} ({_cause(error)}). {done:,} of {len(pinned):,} files "
                    f"are here, and the same command fetches the rest. {_ADVICE}"
                ) from error
            except ValueError as error:  # pooch raises this for a wrong checksum.
                raise UserError(f"{url} does not match its pinned checksum. {_ADVICE}") from error
    return folder


def _cause(error: Exception) -> str:
    """Return why a download failed, in a few words."""
    if isinstance(error, _RateLimited):
        return "429: the server limits downloads, so try later"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"{error.response.status_code}: {error.response.reason}"
    return type(error).__name__


def _fetch(url: str, checksum: str, target: Path) -> None:
    """Download one file to `target`, and check its SHA-256.

    The file is written in a hidden folder and then moved, so that half a file is never read.
    """
    name = target.name
    fetcher = pooch.Pooch(
        path=target.parent / ".partial",
        base_url="",
        registry={name: checksum},
        urls={name: url},
        retry_if_failed=_RETRIES,
    )
    fetched = fetcher.fetch(name, downloader=_download_within_limits)
    Path(fetched).replace(target)


def _download_within_limits(url: str, output_file: str, fetcher: pooch.Pooch) -> None:
    """Download a file for pooch, and wait while the server answers "429 Too Many Requests".

    Each wait is as long as the server asks, or else twice as long as the wait before.
    """
    waited = 0
    backoff = _FIRST_WAIT_SECONDS
    while True:
        try:
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, output_file, fetcher)
            return
        except requests.HTTPError as error:
            response = error.response
            if response is None or response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                raise
        retry_after = response.headers.get("Retry-After", "")
        wait = max(1, int(retry_after)) if retry_after.isdecimal() else backoff
        if waited + wait > _PATIENCE_SECONDS:
            raise _RateLimited
        log.info(
            "the server limits downloads; waiting %d s. If you stop, the same command resumes", wait
        )
        time.sleep(wait)
        waited += wait
        backoff = min(2 * backoff, _LONGEST_WAIT_SECONDS)
