"""`boid shuffle`: turn a corpus into questions for any system, and a key with the solutions."""

import logging
import re
from argparse import ArgumentParser, Namespace

from boid_jax import files
from boid_jax.cli import reading
from boid_jax.errors import UserError
from boid_jax.scoring.answers import shuffle
from boid_jax.terminal import json_line
from boid_jax.text.reader import read_paragraphs

log = logging.getLogger(__name__)
_CONFIG_NAME = re.compile(r"\.py(:|$)")  # "nips.py", or with a preset, "nips.py:best"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        help="a file of paragraphs in their true order, or a config, such as configs/nips.py, for "
        "its test split; a config takes --config.KEY=VALUE flags",
    )
    parser.add_argument("--key", required=True, metavar="FILE", help="a new file for the solutions")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    reading.add_reading_flags(parser)
    parser.set_defaults(overrides=[])  # The main parser puts the `--config.*` flags here.


def run(flags: Namespace) -> None:
    """Write the key, and print a JSON line of shuffled sentences for each paragraph."""
    corpus = _read_corpus(flags)
    paragraphs = [(name, sentences) for name, sentences in corpus if len(sentences) > 1]
    if not paragraphs:
        raise UserError(f"{flags.corpus}: it has no paragraph of two or more sentences")
    questions = list(shuffle(paragraphs, flags.seed))

    key = "".join(json_line(solution._asdict()) + "\n" for _, solution in questions).encode()
    key_path = files.resolve(flags.key)
    if key_path.exists() and key_path.read_bytes() != key:
        raise UserError(f"{flags.key} exists, and is not this shuffle's key; choose another --key")
    files.write(key_path, key)

    for sentences, solution in questions:
        print(json_line({"id": solution.id, "sentences": sentences}))
    if skipped := len(corpus) - len(paragraphs):
        log.warning("warning: left out %d paragraph(s) of fewer than two sentences", skipped)


def _read_corpus(flags: Namespace) -> list[tuple[str, list[str]]]:
    """Return each paragraph's id and sentences. The ids are those of a run's test split."""
    if _CONFIG_NAME.search(flags.corpus):
        return _test_split(flags.corpus, flags.overrides)
    if flags.overrides:
        raise UserError(f"{flags.overrides[0]}: a corpus that is no config takes no such argument")
    with reading.opened(flags.corpus) as (stream, name):
        paragraphs = read_paragraphs(stream, name, reading.options_of(flags), true_order=True)
        return [(each.id or f"test-{each.line}", each.sentences) for each in paragraphs]


def _test_split(config_name: str, overrides: list[str]) -> list[tuple[str, list[str]]]:
    """Return the id and sentences of each test paragraph of a config's corpus.

    `overrides` holds the `--config.KEY=VALUE` flags.
    """
    from boid_jax.config.loading import load_config
    from boid_jax.data.corpus import main_source

    data = load_config(config_name, overrides).data
    if data.mixture or data.noise or data.max_held_out or data.max_read:
        raise UserError(
            f"{config_name}: questions are one corpus's whole test split, so data.mixture, "
            "data.noise, data.max_held_out and data.max_read must be unset"
        )
    return list(main_source(data).read("test"))
