"""The demo's corpus: paragraphs of prose from the docstrings of Python and our dependencies."""

import importlib.util
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from boid_jax.data.first_splitter import split_sentences

_PACKAGES = (
    "numpy",
    "scipy",
    "sklearn",
    "matplotlib",
    "jax",
    "flax",
    "optax",
    "pyarrow",
    "requests",
)
_DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)
_NOT_PROSE = re.compile(r">>>|::|--|==|[{}|\\]|https?:|^\s*[-*\d]|\w :|:$", re.MULTILINE)
_MARKUP = re.compile(r":[\w:]+:(?=`)|[`*~]")
# A blank line, a line that names a parameter and its type, or the underline of a heading.
_BETWEEN_BLOCKS = re.compile(r"\n\s*\n|\n.* : .*\n|\n\s*-{3,}(?=\n)")
_SEVERAL_SENTENCES = re.compile(r"[A-Z].*\. .*\.")
_SENTENCES_PER_PARAGRAPH = range(2, 6)
_WORDS_PER_SENTENCE = range(4, 40)


def source_files() -> list[Path]:
    """Return the Python files of the standard library and of some dependencies, without tests."""
    library = Path(sysconfig.get_path("stdlib"))
    found = [*library.glob("*.py"), *library.glob("*/*.py")]
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        if spec and spec.origin:
            found += Path(spec.origin).parent.rglob("*.py")
    return sorted(path for path in found if not _is_test(path))


def _is_test(path: Path) -> bool:
    """Whether a file is in a folder of tests, or one level below such a folder."""
    folders = (path.parent.name, path.parent.parent.name)
    return "test" in folders or "tests" in folders


def paragraphs() -> Iterator[list[str]]:
    """Yield each distinct paragraph of prose in the installed docstrings, as a list of sentences.

    A paragraph is kept only if it has a few sentences, and each of them is of ordinary length.
    """
    seen = set()
    for path in source_files():
        for text in _prose_in(path):
            if text in seen:
                continue
            seen.add(text)
            sentences = split_sentences(text)
            word_counts = (len(sentence.split()) for sentence in sentences)
            are_ordinary = all(count in _WORDS_PER_SENTENCE for count in word_counts)
            if len(sentences) in _SENTENCES_PER_PARAGRAPH and are_ordinary:
                yield sentences


def _prose_in(path: Path) -> Iterator[str]:
    """Yield each paragraph of prose in a Python file's docstrings, as one line with no markup."""
    for docstring in _DOCSTRING.findall(path.read_text("utf-8", "replace")):
        for block in _BETWEEN_BLOCKS.split(docstring):
            text = " ".join(_MARKUP.sub("", block).split())
            if _SEVERAL_SENTENCES.fullmatch(text) and not _NOT_PROSE.search(block):
                yield text
