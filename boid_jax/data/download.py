"""Downloads from the pinned lists in `checksums/`: address, size, SHA-256 and file name."""

from pathlib import Path

import filelock
import requests
from tqdm import tqdm

from boid_jax import files
from boid_jax.errors import UserError

LISTS = Path(__file__).parent / "checksums"
_ADVICE = (
    "Set --config.data.path to a local copy, or try --config=configs/demo.py, which needs no data."
)


def download(name: str) -> Path:
    """The folder that holds a data set's files. Only those that it lacks are fetched."""
    listing = LISTS / f"{name}.tsv"
    if not listing.exists():
        raise UserError(f"the {name} data set has no download. {_ADVICE}")
    folder = files.cache_dir() / "downloads" / name
    folder.mkdir(parents=True, exist_ok=True)
    entries = [line.split("\t") for line in listing.read_text().splitlines()]
    with filelock.FileLock(f"{folder}.lock"):
        missing = [entry for entry in entries if not (folder / entry[3]).exists()]
        if missing:
            total = sum(int(size) for _, size, _, _ in missing)
            with tqdm(
                desc=f"downloading {name}", total=total, unit="B", unit_scale=True, delay=0.5
            ) as bar:
                for url, _, checksum, file_name in missing:
                    _fetch(url, checksum, folder / file_name, bar)
    return folder


def _fetch(url: str, checksum: str, target: Path, bar: tqdm) -> None:
    partial = target.with_name(f".{target.name}")
    try:
        with (
            requests.get(url, stream=True, timeout=(3, 10)) as response,
            partial.open("wb") as file,
        ):
            response.raise_for_status()
            for block in response.iter_content(1 << 16):
                bar.update(file.write(block))
        if files.sha256(partial) != checksum:
            raise UserError(f"{url} does not match its pinned checksum. {_ADVICE}")
        partial.replace(target)
    except requests.RequestException as error:
        raise UserError(f"cannot download {url} ({type(error).__name__}). {_ADVICE}") from error
    finally:
        partial.unlink(missing_ok=True)
