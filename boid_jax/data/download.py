"""Downloads from the pinned lists in `checksums/`: address, size, SHA-256 and file name."""

from pathlib import Path

import filelock
import pooch
import requests

from boid_jax import files
from boid_jax.errors import UserError

LISTS = Path(__file__).parent / "checksums"
_RETRIES = 3
_ADVICE = (
    "Set --config.data.path to a local copy, or try --config=configs/demo.py, which needs no data."
)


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
            if not (folder / file_name).exists():
                _fetch(url, checksum, folder / file_name)  # pooch logs a line for each.
    return folder


def _fetch(url: str, checksum: str, target: Path) -> None:
    """By way of a hidden folder, so that what a kill leaves behind is never read as data."""
    hidden, name = target.parent / ".partial", target.name
    source = pooch.Pooch(hidden, "", {name: checksum}, {name: url}, retry_if_failed=_RETRIES)
    try:
        Path(source.fetch(name, downloader=pooch.HTTPDownloader(timeout=(3, 10)))).replace(target)
    except requests.RequestException as error:
        raise UserError(f"cannot download {url} ({type(error).__name__}). {_ADVICE}") from error
    except ValueError as error:
        raise UserError(f"{url} does not match its pinned checksum. {_ADVICE}") from error
