"""What the subcommands of `boid` do. JAX is imported only once the input has proved readable."""

import contextlib
import dataclasses
import itertools
import json
import logging
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from tqdm import tqdm

from boid_jax import files, limits, metrics
from boid_jax.errors import UserError
from boid_jax.inference.constraints import precedence
from boid_jax.predictions import paired, read_predictions
from boid_jax.text.paragraph import Paragraph, ReadOptions
from boid_jax.text.reader import read_paragraphs

if TYPE_CHECKING:
    from boid_jax.orderer import Result

log = logging.getLogger(__name__)
_CHUNK = 1024  # paragraphs


@contextlib.contextmanager
def _opened(file: str) -> Iterator[tuple[IO[bytes], str]]:
    if file == "-":
        if sys.stdin.isatty():
            log.info("reading standard input; end it with Ctrl-D")
        yield sys.stdin.buffer, "standard input"
    else:
        with files.resolve(file).open("rb") as stream:
            yield stream, file


def _paragraphs(flags: Namespace, *constraints: object) -> Iterator[Paragraph]:
    """Each with an id: its own, or else its number from 1."""
    options = ReadOptions(
        **{field.name: getattr(flags, field.name) for field in dataclasses.fields(ReadOptions)}
    )
    with _opened(flags.file) as (stream, name):
        for number, paragraph in enumerate(read_paragraphs(stream, name, options), 1):
            where = f"{name}, line {paragraph.line}"
            limits.check_length(len(paragraph.sentences), where)
            try:
                if constraints:
                    precedence(len(paragraph.sentences), *constraints)  # type: ignore[arg-type]
            except UserError as error:
                raise UserError(f"{where}: {error}") from None
            yield paragraph._replace(id=paragraph.id or str(number))


def _chunks(paragraphs: Iterator[Paragraph]) -> Iterator[list[Paragraph]]:
    """A long file never ends on a small chunk, which would need programs of its own.

    What was read before a bad line still comes out, ahead of the error.
    """
    held: list[Paragraph] = []
    try:
        for paragraph in paragraphs:
            held.append(paragraph)
            if len(held) == _CHUNK + _CHUNK // 8:
                yield held[:_CHUNK]
                held = held[_CHUNK:]
    except UserError:
        if held:
            yield held
        raise
    if held:
        yield held


def order(flags: Namespace) -> None:
    chunks = _chunks(_paragraphs(flags, flags.first, flags.last, flags.before))
    first_chunk = list(itertools.islice(chunks, 1))
    from boid_jax.inference import traces
    from boid_jax.orderer import InputWarning, Orderer, input_warnings

    orderer = Orderer.load(flags.model, beam_size=flags.beam_size)
    truncated = unreadable = left_out = 0
    separator = ""
    with (
        traces.kept(),
        warnings.catch_warnings(),
        tqdm(unit=" paragraphs", disable=None, delay=1, leave=False) as bar,
    ):
        warnings.simplefilter("ignore", InputWarning)  # They are summed, and shown once.
        for chunk in itertools.chain(first_chunk, chunks):
            results = orderer.order_batch(
                [paragraph.sentences for paragraph in chunk],
                first=flags.first,
                last=flags.last,
                before=flags.before,
                alternatives=flags.alternatives,
            )
            bar.clear()
            for paragraph, result in zip(chunk, results, strict=True):
                if flags.json:
                    print(_json_line(paragraph, result, flags.alternatives > 0))
                else:
                    print(separator + "\n".join(result.sentences))
                    separator = "\n"
                truncated, unreadable = truncated + result.truncated, unreadable + result.unreadable
                left_out += len(result.left_out)
            sys.stdout.flush()
            bar.update(len(chunk))
    for message in input_warnings(truncated, unreadable):
        log.warning("warning: %s", message)
    if left_out and not flags.json:
        log.warning(
            "warning: the model left out %d sentence(s) as intruders; --json lists them", left_out
        )


def _json_line(paragraph: Paragraph, result: "Result", alternatives: bool) -> str:
    row = {
        "id": paragraph.id,
        "indices": result.indices,
        "sentences": result.sentences,
        "confidence": result.confidence,
    }
    if alternatives:
        row["alternatives"] = [dataclasses.asdict(other) for other in result.alternatives]  # type: ignore[assignment]
    if result.left_out:
        row["left_out"] = result.left_out
    # Some readers of JSON Lines also break lines at these three.
    return json.dumps(row, ensure_ascii=False).translate(
        {c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)}
    )


def score(flags: Namespace) -> None:
    runs = {}
    for label, file in (("first", flags.file), ("second", flags.other)):
        if file:
            with _opened(file) as (stream, name):
                runs[f"{name} ({label})"] = read_predictions(stream, name)
    outcomes = paired(runs)
    scores = [metrics.score(each) for each in outcomes]
    if skipped := len(outcomes[0]) - scores[0]["paragraphs"]:
        log.warning("warning: left out %d paragraph(s) of fewer than two sentences", skipped)
    if not flags.other:
        print(json.dumps(scores[0]) if flags.json else metrics.describe(scores[0]))
        return
    gaps = metrics.compare(outcomes[:1], outcomes[1:])
    if flags.json:
        print(json.dumps({"first": scores[0], "second": scores[1], "comparison": gaps}))
        return
    for name, each in zip(runs, scores, strict=True):
        print(f"{name}: {metrics.describe(each)}")
    print("second minus first, by a paired bootstrap:")
    for name, label in metrics.LABELS.items():
        gap = gaps[name]
        print(
            f"  {label} {metrics.show(name, gap['difference'], gap['interval'], '+')}  p "
            f"= {gap['p']:.3f}"
        )


def _check_output(flags: Namespace) -> None:
    source, target = files.resolve(flags.file), files.resolve(flags.output)
    if files.is_local(source) and files.is_local(target) and source.resolve() == target.resolve():
        raise UserError(
            f"{flags.output}: the page would replace the input; choose another --output"
        )


def explain(flags: Namespace) -> None:
    _check_output(flags)
    if flags.limit < 1:
        raise UserError("--limit must be at least 1")
    paragraphs = list(itertools.islice(_paragraphs(flags), flags.limit + 1))
    if not paragraphs:
        raise UserError(f"{flags.file}: there is no text to explain")
    if len(paragraphs) > flags.limit:
        log.warning(
            "warning: explaining only the first %d paragraphs; raise --limit for more", flags.limit
        )
    from boid_jax.analysis.explain import explanation_page

    files.write(
        files.resolve(flags.output),
        explanation_page(paragraphs[: flags.limit], flags.model, flags.beam_size),
    )
    log.info("wrote %s", flags.output)


def report(flags: Namespace) -> None:
    from boid_jax.analysis.report import markdown_table, report_page
    from boid_jax.analysis.runs import load_systems

    systems = load_systems(flags.runs)
    files.write(files.resolve(flags.output), report_page(systems))
    print(markdown_table(systems))
    log.info("wrote %s", flags.output)
