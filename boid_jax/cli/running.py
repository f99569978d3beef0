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
_READ_AHEAD = 100_000  # paragraphs
Found = TypeVar("Found")


def add_model_flags(parser: ArgumentParser, name: str) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        name, dest="model", metavar="DIR", help="a saved model (default: the bundled one)"
    )
    group.add_argument(
        "--fast", action="store_true", help="the quick bundled model, which knows only abstracts"
    )


def add_flags(parser: ArgumentParser, searches: bool = False, reranks: bool = False) -> None:
    """Add the flags that `orderer` uses."""
    add_model_flags(parser, "--model")
    parser.add_argument(
        "--dtype", choices=values.DTYPES, help="the encoder's precision (default: the fastest)"
    )
    parser.set_defaults(beam_size=None, language_model=None)
    if searches:
        parser.add_argument("--beam-size", type=int, metavar="K")
    if reranks:
        parser.add_argument(
            "--language-model",
            metavar="NAME",
            help="a causal language model for a second opinion: a Hugging Face name, or a folder",
        )


@contextlib.contextmanager
def orderer(flags: Namespace) -> Iterator["Orderer"]:
    """Load the model that the flags name, and silence its warnings: the command sums them up."""
    from boid_jax.orderer import InputWarning, Orderer

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        yield Orderer.load(
            flags.model,
            beam_size=flags.beam_size,
            fast=flags.fast,
            dtype=flags.dtype,
            language_model=flags.language_model,
        )


def warn(truncated: int, unreadable: int, unjudged: int = 0) -> None:
    """Log one warning for each kind of problem that the whole input had."""
    from boid_jax.orderer.inputs import input_warnings

    for message in input_warnings(truncated, unreadable, unjudged):
        log.warning("warning: %s", message)


@contextlib.contextmanager
def logged_warnings() -> Iterator[None]:
    """Log the model's warnings as they come, for a command that makes only one call."""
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
    """Do a job for every paragraph, and show the time left between what the caller prints."""
    size = model.predictor.paragraphs_per_call
    for read_ahead in reading.chunks(itertools.chain.from_iterable(chunks), _READ_AHEAD):
        for group in progress(list(reading.chunks(iter(read_ahead), size)), label):
            found = job([paragraph.sentences for paragraph in group])
            with tqdm.external_write_mode():
                yield from zip(group, found, strict=True)
                sys.stdout.flush()
