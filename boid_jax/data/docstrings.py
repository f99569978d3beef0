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
_SENTENCES = range(2, 6)


def source_files() -> list[Path]:
    library = Path(sysconfig.get_path("stdlib"))
    found = [*library.glob("*.py"), *library.glob("*/*.py")]
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        if spec and spec.origin:
            found += Path(spec.origin).parent.rglob("*.py")
    return sorted(path for path in found if not {"test", "tests"} & set(path.parts[-3:]))


def paragraphs() -> Iterator[list[str]]:
    seen = set()
    for path in source_files():
        for docstring in _DOCSTRING.findall(path.read_text("utf-8", "replace")):
            for block in re.split(r"\n\s*\n|\n.* : .*\n|\n\s*-{3,}(?=\n)", docstring):
                text = " ".join(_MARKUP.sub("", block).split())
                if (
                    text in seen
                    or not re.fullmatch(r"[A-Z].*\. .*\.", text)
                    or _NOT_PROSE.search(block)
                ):
                    continue
                seen.add(text)
                sentences = split_sentences(text)
                if len(sentences) in _SENTENCES and all(3 < len(s.split()) < 40 for s in sentences):
                    yield sentences
