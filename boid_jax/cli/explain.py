"""`boid explain`: write an HTML page on why the model chose its orders."""

import itertools
import logging
from argparse import ArgumentParser, Namespace

from boid_jax import files
from boid_jax.cli import output, reading, running
from boid_jax.errors import UserError

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser, searches=True)
    parser.add_argument(
        "--limit", type=int, default=10, metavar="N", help="paragraphs (default: 10)"
    )
    parser.add_argument(
        "-o", "--output", default="explanation.html", metavar="FILE", help="default: %(default)s"
    )


def run(flags: Namespace) -> None:
    """Write the page for the first `--limit` paragraphs of the file."""
    output.check(flags.output, output.HTML_SUFFIXES, [flags.file, flags.model])
    if flags.limit < 1:
        raise UserError("--limit must be at least 1")
    # One paragraph past the limit is read, to tell whether the file has more.
    paragraphs = list(itertools.islice(reading.to_order(flags), flags.limit + 1))
    if not paragraphs:
        raise UserError(f"{flags.file}: there is no text to explain")
    if len(paragraphs) > flags.limit:
        log.warning(
            "warning: explaining only the first %d paragraphs; raise --limit for more", flags.limit
        )
    from boid_jax.analysis.explain import explanation_page

    with running.load_orderer(flags) as orderer:
        page = explanation_page(orderer, paragraphs[: flags.limit])
    files.write(files.resolve(flags.output), page)
    log.info("wrote %s", flags.output)
