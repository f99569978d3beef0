"""TFDS builders, which work without TensorFlow. TFDS is slow to import, so import this late."""

# mypy: disable-error-code="call-arg"

import contextlib
import importlib.util
import io
import json
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import tensorflow_datasets as tfds
from tqdm import tqdm

from boid_jax import files
from boid_jax.data.sources import SPLITS, Example, Source, reader_version
from boid_jax.errors import UserError

# Otherwise TFDS looks for community data sets on Google Cloud Storage.
tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
logging.getLogger("absl").addFilter(
    lambda record: "custom data configuration" not in str(record.msg)
)


class Custom(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """Paragraphs as lists of sentences in their true order, from the user's own files."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, source: Source, data_dir: Path) -> None:
        self._source = source
        # TFDS reuses a data set by name, so the name must change with the content and the reader.
        config = tfds.core.BuilderConfig(name=f"sha_{source.digest}_{reader_version()}")
        super().__init__(config=config, data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        text = tfds.features.Text
        features = tfds.features.FeaturesDict(
            {"id": text(), "sentences": tfds.features.Sequence(text())}
        )
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=features, disable_shuffling=True
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        """Read the source once, since one file may feed all three splits."""
        spools: dict[str, Any] = {}
        for split, example in tqdm(
            self._source.examples(), "reading", unit=" paragraphs", disable=None
        ):
            if split not in spools:
                spools[split] = tempfile.TemporaryFile("w+", dir=self.data_dir_root)  # noqa: SIM115
            spools[split].write(json.dumps(example._asdict()) + "\n")
        if not spools:
            raise UserError(f"{self._source.label}: the corpus is empty")
        return {
            split: self._generate_examples(spools[split]) for split in SPLITS if split in spools
        }

    def _generate_examples(self, spool: Any) -> Iterator[tuple[int, dict]]:
        with spool:
            spool.seek(0)
            yield from enumerate(map(json.loads, spool))

    def examples(self, split: str) -> Iterator[Example]:
        """A split's paragraphs, in the order of the source."""
        if split not in self.info.splits:
            return
        records = self.as_data_source(split)
        for start in range(0, len(records), 1000):
            for record in records.__getitems__(range(start, min(start + 1000, len(records)))):
                yield Example(
                    record["id"].decode(), [text.decode() for text in record["sentences"]]
                )


class Nips(Custom, skip_registration=True):
    """NIPS abstracts (Logeswaran et al. 2018)."""


class Aan(Custom, skip_registration=True):
    """Abstracts from the ACL Anthology Network (Logeswaran et al. 2018)."""


class Acl(Custom, skip_registration=True):
    """Abstracts from the ACL Anthology."""


class Arxiv(Custom, skip_registration=True):
    """arXiv abstracts."""


class Sind(Custom, skip_registration=True):
    """Stories told in five photo captions (Huang et al. 2016)."""


class Roc(Custom, skip_registration=True):
    """Five-sentence everyday stories (Mostafazadeh et al. 2016)."""


class Demo(Custom, skip_registration=True):
    """Paragraphs from the docstrings of Python and some installed libraries."""


_BUILDERS = {kind.__name__.lower(): kind for kind in (Custom, *Custom.__subclasses__())}


def build(source: Source) -> Custom:
    """The source as a prepared TFDS data set in the cache."""
    if not importlib.util.find_spec("array_record"):
        raise UserError(
            "preparing a corpus needs array-record, which is built only for Linux and "
            "Apple silicon. On Windows, use WSL"
        )
    folder = files.cache_dir() / "tfds"
    folder.mkdir(parents=True, exist_ok=True)
    tfds.disable_progress_bar()
    with (
        filelock.FileLock(folder / f"{source.digest}.lock"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        builder = _BUILDERS[source.name](source, folder)
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return builder
