"""Lists a corpus's files, and tells its data from what comes with it."""

import itertools
import re
from pathlib import PurePosixPath

from etils import epath

from boid_jax import files
from boid_jax.data.layouts.names import split_of
from boid_jax.data.layouts.parts import file_part
from boid_jax.errors import UserError
from boid_jax.text.formats.columns import is_prose
from boid_jax.text.lines import read_lines
from boid_jax.text.paragraph import ReadOptions

_HIDDEN_OR_TEMPORARY = re.compile(
    r"(?i)\..*|~\$.*|.*~|__MACOSX|__pycache__|thumbs\.db|desktop\.ini"
)
_NOTICE = re.compile(
    r"(README|LICEN[CS]E|COPYING)([-_. ].*)?"
    r"|COPYRIGHT|NOTICE|AUTHORS|CITATION|CHANGELOG|CONTRIBUTING|DATASHEET"
    r"|(?i:readme([-_. ][a-z]{2}([-_][a-z]{2,4})?)?)"  # maybe with a language
    r"|(?i:licen[cs]es?([-_. ](mit|apache|bsd|l?gpl|cc)(?![a-z]).*)?)"
)
_NOTICE_SUFFIX = re.compile(r"(?i)\.(txt|md|markdown|rst|html?|pdf|docx?|rtf)$")
_DATA_FILE = re.compile(r"(?i).*\.(jsonl?|ndjson|[ct]sv|parquet|arrow|xlsx)(\.gz)?")
_NEVER_DATA = re.compile(
    r"(?i)dataset_(infos?|dict)\.json|dummy_data\.zip|cache-[0-9a-f]{16}.*\.arrow"
    r"|(checksums?|md5sums?|sha\d+sums?)(\.t(sv|xt))?|makefile|requirements\.txt"
    r"|.*\.(py|pyc|sh|ipynb|toml|cff|bib|lock|md5|sha\d+|png|jpe?g|gif|svg|webp)"
)
_ABOUT = "(meta|metadata|manifest|config|state|stats|statistics|info|schema|croissant)"
_METADATA = re.compile(rf"(?i){_ABOUT}\.(jsonl|[ct]sv|parquet)|(.*[-_.])?{_ABOUT}\.(json|ya?ml)")
# Four words in a row, or eight characters of a script that has no spaces.
_RUNNING_TEXT = re.compile(r"([^\W\d_]+\W? ){3}[^\W\d_]|[\u0e00-\u0eff\u3040-\u9fff]{8}")
_SAMPLE_SIZE = 200  # lines or paragraphs


def all_files(folder: epath.Path) -> dict[str, epath.Path]:
    """Return the files at any depth, by their paths within the folder. Hidden ones are left out."""
    found: dict[str, epath.Path] = {}
    for path in files.children(folder):
        if _HIDDEN_OR_TEMPORARY.fullmatch(path.name):
            continue
        if path.is_dir():
            for relative_path, file in all_files(path).items():
                found[f"{path.name}/{relative_path}"] = file
        else:
            found[path.name] = path
    return found


def without_notices(folder: epath.Path) -> list[epath.Path]:
    """Return a folder's files at any depth, less READMEs and the like."""
    return [
        path for relative_path, path in all_files(folder).items() if not is_notice(relative_path)
    ]


def is_notice(relative_path: str) -> bool:
    """Whether a file is a README, a licence, a list of checksums or the like."""
    path = PurePosixPath(relative_path)
    if path.name.lower() == "checksums.tsv":
        return True
    looks_like_data = _DATA_FILE.fullmatch(path.name) or split_of(relative_path)
    if looks_like_data:
        # licenses.csv and license/train.txt are data, but train/README.txt is still a notice.
        return path.stem.lower() == "readme"
    folder_and_file_names = [_NOTICE_SUFFIX.sub("", name) for name in path.parts]
    return any(_NOTICE.fullmatch(name) for name in folder_and_file_names)


def is_data(relative_path: str, path: epath.Path, options: ReadOptions) -> bool:
    """Whether a file is to be read as part of the corpus."""
    if is_notice(relative_path) or _NEVER_DATA.fullmatch(path.name):
        return False
    if _METADATA.fullmatch(path.name):  # A file such as metadata.csv may hold the text itself.
        return _holds_paragraphs(path, options)
    return True


def _holds_paragraphs(path: epath.Path, options: ReadOptions) -> bool:
    """Whether a file can be read, and has prose in any of its first paragraphs."""
    part = file_part(path, split=None, options=options)
    passages = itertools.islice(part.read(), _SAMPLE_SIZE)
    try:
        return any(is_prose(line.text) for passage in passages for line in passage.lines)
    except UserError:
        return False


def may_hold_text(path: epath.Path, encoding: str) -> bool:
    """Whether a file may hold sentences. A vocabulary, a list of ids or an empty file does not."""
    try:
        with path.open("rb") as stream:
            lines = itertools.islice(read_lines(stream, str(path), encoding), _SAMPLE_SIZE)
            return any(_RUNNING_TEXT.search(line.text) for line in lines)
    except UserError:  # It is binary or packed, and could hold anything.
        return True
