"""Loads the model that the flags name, and runs it with a progress bar. JAX is imported late."""

import contextlib
import logging
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from tqdm import tqdm

from boid_jax.cli import reading
from boid_jax.config import values
from boid_jax.progress import progress
from boid_jax.text.paragraph import Paragraph

if TYPE_CHECKING:
    from boid_jax.orderer import Orderer

log = logging.getLogger(__name__)
_MOST_IN_MEMORY = 100_000  # paragraphs
_ResultT = TypeVar("_ResultT")


def add_model_flags(parser: ArgumentParser, folder_flag: str) -> None:
    """Add two flags that exclude each other: `--fast`, and `folder_flag` for a saved model."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        folder_flag, dest="model", metavar="DIR", help="a saved model (default: the bundled one)"
    )
    group.add_argument(
        "--fast", action="store_true", help="the quick bundled model, which knows only abstracts"
    )


def add_flags(parser: ArgumentParser, searches: bool = False, reranks: bool = False) -> None:
    """Add the flags that `load_orderer` reads.

    Args:
        parser: The command's parser.
        searches: Whether the command searches for orders, and so takes `--beam-size`.
        reranks: Whether the command takes `--language-model`.
    """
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
def load_orderer(flags: Namespace) -> Iterator["Orderer"]:
    """Load the model that the flags name, and silence its warnings about the input.

    A command makes many calls, so it adds up the problems itself and calls `warn_of_input` once.
    """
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


def warn_of_input(truncated: int, unreadable: int, unjudged: int = 0) -> None:
    """Log one warning for each kind of problem that the whole input had.

    Args:
        truncated: The number of sentences that were too long for the model.
        unreadable: The number of paragraphs in a script or language that the model cannot read.
        unjudged: The number of texts that were too short to have a coherence.
    """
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


def with_results(
    orderer: "Orderer",
    batch_method: Callable[[list[list[str]]], list[_ResultT]],
    paragraphs: Iterable[Paragraph],
    label: str,
) -> Iterator[tuple[Paragraph, _ResultT]]:
    """Yield each paragraph with its result, and show a progress bar meanwhile.

    Args:
        orderer: The model, which decides the size of a batch.
        batch_method: A method such as `orderer.order_batch`, with a result for each paragraph.
        paragraphs: The input. Many are read ahead, so that the bar can show the time left.
        label: The text beside the bar.
    """
    batch_size = orderer.predictor.paragraphs_per_call
    for chunk in reading.chunks(paragraphs, _MOST_IN_MEMORY):
        batches = list(reading.chunks(chunk, batch_size))
        for batch in progress(batches, label):
            results = batch_method([paragraph.sentences for paragraph in batch])
            with tqdm.external_write_mode():  # The bar is hidden while the caller prints.
                yield from zip(batch, results, strict=True)
                sys.stdout.flush()
