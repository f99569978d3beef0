"""The flags that choose a model, and a long job's progress. JAX is imported only on use."""

import contextlib
import itertools
import logging
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from tqdm import tqdm

from boid_jax.cli import reading
from boid_jax.config import values
from boid_jax.progress import progress
from boid_jax.text.paragraph import Paragraph

if TYPE_CHECKING:
    from boid_jax.orderer import Orderer

log = logging.getLogger(__name__)
_SLOW_CHUNK, _SLOW_GROUP = 100_000, 4  # paragraphs
Found = TypeVar("Found")


def add_model_flags(parser: ArgumentParser, name: str) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        name, dest="model", metavar="DIR", help="a saved model (default: the bundled one)"
    )
    group.add_argument(
        "--fast", action="store_true", help="the quick bundled model, which knows only abstracts"
    )


def add_flags(parser: ArgumentParser, searches: bool = False) -> None:
    """Those that `orderer` reads."""
    add_model_flags(parser, "--model")
    parser.add_argument(
        "--dtype", choices=values.DTYPES, help="the encoder's precision (default: the fastest)"
    )
    parser.set_defaults(beam_size=None)
    if searches:
        parser.add_argument("--beam-size", type=int, metavar="K")


@contextlib.contextmanager
def orderer(flags: Namespace) -> Iterator["Orderer"]:
    """The command is left to warn about its input, once and for all of it."""
    from boid_jax.orderer import InputWarning, Orderer

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        yield Orderer.load(
            flags.model, beam_size=flags.beam_size, fast=flags.fast, dtype=flags.dtype
        )


def warn(truncated: int, unreadable: int) -> None:
    from boid_jax.inference.inputs import input_warnings

    for message in input_warnings(truncated, unreadable):
        log.warning("warning: %s", message)


@contextlib.contextmanager
def logged_warnings() -> Iterator[None]:
    """For a command that makes one call, and so gets each warning once."""
    from boid_jax.orderer import InputWarning

    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = lambda message, *_, **__: log.warning("warning: %s", message)
        yield


def each(
    model: "Orderer",
    job: Callable[[list[list[str]]], list[Found]],
    chunks: Iterator[list[Paragraph]],
    label: str,
) -> Iterator[tuple[Paragraph, Found]]:
    """Do a job for every paragraph, and show progress between what the caller prints.

    A quick model takes whole chunks. For a slow one, the input is read ahead to tell the time left.
    """
    from boid_jax.models.parts import reads_ahead

    def done(group: list[Paragraph]) -> Iterator[tuple[Paragraph, Found]]:
        found = job([paragraph.sentences for paragraph in group])
        with tqdm.external_write_mode():
            yield from zip(group, found, strict=True)
            sys.stdout.flush()

    if reads_ahead(model._model.spec):
        for chunk in reading.chunks(itertools.chain.from_iterable(chunks), _SLOW_CHUNK):
            for start in progress(range(0, len(chunk), _SLOW_GROUP), label):
                yield from done(chunk[start : start + _SLOW_GROUP])
        return
    with tqdm(unit=" paragraphs", disable=None, delay=1, leave=False) as bar:
        for chunk in chunks:
            yield from done(chunk)
            bar.update(len(chunk))
