"""Layouts in which an index, and not the names of the files, gives the splits."""

from collections.abc import Iterator

from etils import epath

from boid_jax import files
from boid_jax.data.layouts import listing
from boid_jax.data.layouts.names import splits_of_names
from boid_jax.data.layouts.parts import Layout, Part, split_already
from boid_jax.errors import UserError
from boid_jax.text.lines import read_lines
from boid_jax.text.paragraph import Line, Passage, ReadOptions


def without_notices(folder: epath.Path) -> list[epath.Path]:
    """Return the files at any depth, less READMEs and the like."""
    return [path for x, path in listing.all_files(folder).items() if not listing.is_notice(x)]


def has_document_lists(root: epath.Path) -> bool:
    """Whether a folder has Logeswaran et al.'s layout."""
    return (root / "txt_tokenized").exists() and (root / "split").exists()


def document_lists(root: epath.Path, options: ReadOptions) -> Layout:
    """Logeswaran et al.'s layout: `split/` lists the documents in `txt_tokenized/`."""
    documents = {path.name: path for path in without_notices(root / "txt_tokenized")}
    candidates = without_notices(root / "split")
    splits = splits_of_names([path.name for path in candidates])
    lists = [path for path in candidates if splits[path.name]]

    def texts(path: epath.Path) -> list[tuple[int, str]]:
        with path.open("rb") as stream:
            lines = read_lines(stream, str(path), options.encoding)
            return [(line.number, line.text.strip()) for line in lines if line.text.strip()]

    def listed(path: epath.Path) -> Iterator[tuple[int, str, str]]:
        """Yield each entry of a list, with its line's number and its document's name."""
        for number, entry in texts(path):
            names = [n for n in (entry, f"{entry}.txt", f"a{entry}.txt") if n in documents]
            if not names:
                raise UserError(f"{path}, line {number}: txt_tokenized has no file for {entry!r}")
            yield number, entry, names[0]

    def part(path: epath.Path) -> Part:
        def read() -> Iterator[Passage]:
            for number, entry, name in listed(path):
                yield split_already([text for _, text in texts(documents[name])], number, entry)

        return Part(splits[path.name], path.name, read, f"split/{path.name}")

    used = {name for path in lists for _, _, name in listed(path)}
    others = [f"split/{name} (names no split)" for name, split in splits.items() if not split]
    others += [f"txt_tokenized/{name} (in no list)" for name in documents if name not in used]
    return Layout([part(path) for path in lists], [*lists, *documents.values()], others)


def is_tfds(root: epath.Path) -> bool:
    """Whether TFDS prepared a folder. The `datasets` library writes a dataset_info.json too."""
    if not (root / "dataset_info.json").exists():
        return False
    names = [path.name for path in files.children(root)]
    return any(mark in name for name in names for mark in ("features.json", "record-"))


def prepared_tfds(root: epath.Path, options: ReadOptions) -> Layout:
    """A data set that TFDS has prepared as ArrayRecord files, such as `scientific_papers`."""
    import tensorflow_datasets as tfds

    builder, field = tfds.builder_from_directory(root), options.field or "abstract"
    if (
        field not in builder.info.features
        or "array_record" not in str(builder.info.file_format).lower()
    ):
        raise UserError(
            f"{root}: expected a TFDS data set in array_record format with a feature {field!r}"
        )

    def part(name: str, split: str | None) -> Part:
        def read() -> Iterator[Passage]:
            for number, record in enumerate(builder.as_data_source(name), 1):
                if isinstance(value := record[field], bytes):
                    yield Passage("text", [Line(number, value.decode())])
                else:
                    yield split_already([sentence.decode() for sentence in value], number)

        return Part(split, name, read, name)

    splits = splits_of_names(list(builder.info.splits))
    return Layout([part(name, split) for name, split in splits.items()], without_notices(root))
