"""A MkDocs hook that gives pages their paths in the repository, so that one link serves both."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parent.parent
_SOURCES = (
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE",
    "CITATION.cff",
    "docs/*.md",
    "boid_jax/bundled/**/README.md",
    "results/README.md",
    "results/measurements/*.png",
    "results/measurements/benchmark.json",
    "results/measurements/main_command.json",
)


def on_files(files: Files, config: Any) -> Files:
    """Return the site's files: the theme's, and `_SOURCES` in place of the docs folder's."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(_ROOT) for pattern in _SOURCES for path in _ROOT.glob(pattern)]
    pages = [
        File(path.as_posix(), str(_ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted(paths)
    ]
    return Files(theme + pages)
