"""The one reader, for training and for `boid order`: it finds a file's format and streams it."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import IO

from boid_jax.errors import UserError
from boid_jax.text import plain, records, tables
from boid_jax.text.lines import Line, read_lines
from boid_jax.text.paragraph import FORMATS, HEADERS, Paragraph, ReadOptions, flag

_SAMPLE_LINES = 200
_CODE_FENCE = re.compile(r"```\w*\s*")  # left by a paste from Markdown


def read_paragraphs(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Paragraph]:
    """Stream the paragraphs of a file. `name` serves for messages and as a hint of the format."""
    for option, allowed in (("format", FORMATS), ("header", HEADERS)):
        if getattr(options, option) not in allowed:
            raise UserError(f"{flag(option)} must be one of {', '.join(allowed)}")
    unfenced = (
        line._replace(text="") if _CODE_FENCE.fullmatch(line.text) else line
        for line in read_lines(stream, name, options.encoding)
    )
    rest = itertools.dropwhile(lambda line: not line.text.strip(), unfenced)
    head = list(itertools.islice(rest, _SAMPLE_LINES))
    if not head:
        return
    lines = itertools.chain(head, rest)
    layout = _guess_format(head, name, options) if options.format == "auto" else options.format
    if layout == "json":
        blank = (Line(number, "") for number in range(1, head[0].number))
        yield from records.read_json(itertools.chain(blank, lines), name, options.field)
    elif layout == "jsonl":
        yield from records.read_jsonl(lines, name, options.field)
    elif layout == "table":
        yield from (row for row in tables.read_table(head, lines, name, options) if row.sentences)
    else:
        yield from plain.READERS[layout](lines)


def read_string(text: str) -> list[str]:
    """The sentences of a string that holds one paragraph, in any plain layout."""
    lines = [Line(number, line) for number, line in enumerate(text.splitlines(), 1)]
    try:
        layout = plain.guess_layout(lines, "text")
    except UserError:  # Both readings agree, since all the lines belong to one paragraph.
        layout = "paragraphs"
    if layout == "lines":
        layout = "paragraphs"
    return [s for paragraph in plain.READERS[layout](lines) for s in paragraph.sentences]


def _guess_format(head: list[Line], name: str, options: ReadOptions) -> str:
    suffix = name.lower().removesuffix(".gz").rpartition(".")[2]
    first = head[0].text.strip()
    if suffix in ("jsonl", "ndjson") and first not in ("{", "["):
        return "jsonl"
    if suffix in ("json", "jsonl") or re.match(r'[\[\s]*(\{\s*("|$)|\[\s*("|$))', first):
        return "jsonl" if len(head) > 1 and _is_json(first) else "json"
    eos = sum(" <eos> " in line.text for line in head) * 2 >= sum(
        bool(x.text.strip()) for x in head
    )
    asked = options.delimiter or options.field or options.header != "auto"
    if asked or (not eos and (suffix in ("csv", "tsv") or tables.looks_like_table(head))):
        return "table"
    return plain.guess_layout(head, name)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except json.JSONDecodeError:
        return False
    return True
