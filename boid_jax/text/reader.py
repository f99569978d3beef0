"""The one reader, for training and for the commands: a file's format, then its sentences."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator
from typing import IO

from boid_jax.errors import UserError
from boid_jax.text import labels
from boid_jax.text.formats import binary, delimited, markdown, pages, plain, records
from boid_jax.text.lines import Text
from boid_jax.text.paragraph import (
    FORMATS,
    HEADERS,
    MAX_PARAGRAPH,
    Line,
    Paragraph,
    Passage,
    ReadOptions,
    check_size,
    flag,
)
from boid_jax.text.sentences import ends_sentence, language_code, split_sentences, unwrap

_SUFFIXES = {
    **dict.fromkeys(("md", "markdown", "mdown", "qmd", "rmd"), "markdown"),
    **dict.fromkeys(("html", "htm", "xhtml"), "html"),
    **{"docx": "docx", "xlsx": "xlsx", "xlsm": "xlsx", "parquet": "parquet"},
}
_UNREAD = re.compile(r"pdf|rtf|doc|xls|pptx?|od[tsp]|pages|epub|srt|vtt|ass|tex|xml|ya?ml|ipynb")
# How the formats begin, for standard input and for files whose name does not say.
_SIGNS = {
    "json": r'(\[\s*)*+\{\s*["}]|(\[\s*)++"|(\[\s*){3}|\[\s*\]\s*$',
    "html": r"(?i)(<\?xml.*>\s*)?<(!doctype html|html|body|div|p|h[1-6]|[ou]l)[\s>]",
    "markdown": r"(?s)---\n\w+:|(?=(.*\n)?#{1,6} ).*(\n```|\n> |\n\|? ?:?---+:? ?\||\]\(http)",
    "xml": r"<\?xml ",
    "rtf": r"\{\\rtf",
    "srt": r"WEBVTT|\d+\s*\n[\d:,.]+ --> ",
}
_FENCE = re.compile(r"```\w*\s*")  # left by a paste from Markdown
_BINARY = {"docx": binary.read_docx, "xlsx": binary.read_xlsx, "parquet": binary.read_parquet}
_MAX_MEGABYTES = {"json": 250, "html": 20, "markdown": 10}


def read_paragraphs(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Paragraph]:
    """Stream the paragraphs of a file. `name` serves for messages, and its suffix as the format."""
    return (divide(passage, options.language) for passage in read_passages(stream, name, options))


def read_string(text: str, language: str = "en") -> list[str]:
    """The sentences of a string that holds one paragraph, in any plain layout, less its labels."""
    check_size(len(text), MAX_PARAGRAPH, "the paragraph", "the text", 1)
    lines = list(map(Line, itertools.count(1), text.splitlines()))
    language = language_code(language)
    try:
        layout = plain.guess_layout(lines[:200], "the text", language)
    except UserError:  # All the lines belong to one paragraph, so the doubt matters little.
        layout = "list"
    if layout in ("lines", "spaced", "chen") or "<eos>" not in text and layout == "eos":
        layout = "list" if labels.from_text(text)[1:] else "paragraphs"
    passages = plain.read_plain(lines, layout, "the text")
    return [sentence for each in passages for sentence in divide(each, language).sentences]


def read_passages(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """A file's paragraphs, before they are divided into sentences."""
    for option, allowed in (("format", FORMATS), ("header", HEADERS)):
        if getattr(options, option) not in allowed:
            raise UserError(f"{flag(option)} must be one of {', '.join(allowed)}")
    language_code(options.language)
    for passage in _passages(stream, name, options):
        size = sum(len(line.text) for line in passage.lines)
        check_size(size, MAX_PARAGRAPH, "the paragraph", name, passage.lines[0].number)
        yield passage


def _passages(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    suffix = "".join(name.lower().removesuffix(".gz").rsplit(".", 1)[1:])
    kind = _readable(suffix, name) if options.format == "auto" else options.format
    if kind in _BINARY:
        return _BINARY[kind](stream, name, options)
    text = Text(stream, name, options.encoding)
    start = text.head.split("\n")
    sample = itertools.dropwhile(
        lambda x: not x.text.strip(), _unfenced(map(Line, itertools.count(1), start))
    )
    head = list(itertools.islice(sample, 200))
    if kind == "auto":
        kind = _guess_format(head, text.head, suffix, name, options)
    if kind in ("html", "markdown"):
        read = pages.read_html if kind == "html" else markdown.read_markdown
        return read(text.whole(_MAX_MEGABYTES[kind]), name, options.language)
    if kind == "json":
        values = records.json_documents(text.whole(_MAX_MEGABYTES[kind], b'"'), name)
        return records.read_values(values, name, options)
    lines = _unfenced(text.lines())
    if kind == "jsonl":
        return records.read_values(records.json_lines(lines, name), name, options)
    if kind == "table":
        return delimited.read_delimited(head, lines, name, options)
    return plain.read_plain(lines, kind, name)


def _unfenced(lines: Iterator[Line]) -> Iterator[Line]:
    return (Line(line.number, "") if _FENCE.fullmatch(line.text) else line for line in lines)


def _readable(suffix: str, name: str) -> str:
    if _UNREAD.fullmatch(suffix):
        raise UserError(
            f"{name}: the format .{suffix} is not read; save it as plain text, .docx, .xlsx or "
            f"CSV, or if it is plain text, set {flag('format')}"
        )
    return _SUFFIXES.get(suffix, "auto")


def _guess_format(head: list[Line], raw: str, suffix: str, name: str, options: ReadOptions) -> str:
    texts = [line.text for line in head if line.text.strip()]
    start = raw[raw.find(texts[0]) :].lstrip() if texts else ""
    sign = next((kind for kind, pattern in _SIGNS.items() if re.match(pattern, start)), "")
    if sign == "json" or suffix in ("json", "jsonl", "ndjson"):
        whole = texts and texts[0].strip() in ("{", "[")
        by_line = (suffix in ("jsonl", "ndjson") and not whole) or (
            texts[1:] and _is_json(texts[0])
        )
        return "jsonl" if by_line else "json"
    if options.delimiter or options.field or options.group_by or options.header != "auto":
        return "table"
    if sum(" <eos> " in text for text in texts) * 2 < len(texts):
        if suffix in ("csv", "tsv", "tab"):
            return "table"
        if sign:
            return _readable(sign, name)
        if delimited.looks_like_table(head):
            return "table"
    return plain.guess_layout(head, name, options.language)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def divide(passage: Passage, language: str) -> Paragraph:
    """Take a passage's labels off, and split what is not yet split."""
    kind, lines, identity = passage
    if kind == "sentences":
        kept = [line for line in lines if line.text.strip()]
        items = labels.from_sentences([line.text for line in kept])
        numbers = [line.number for line in kept]
    else:
        items = labels.from_text("\n".join(line.text for line in lines), language_code(language))
        if items[0][0] and items[1:]:  # Each item is ordered as a whole.
            items = [(label, unwrap(text)) for label, text in items]
        else:
            split = _split_text if kind == "text" else split_sentences
            items = [
                ("" if index else label, sentence)
                for label, text in items
                for index, sentence in enumerate(split(text, language))
            ]
        numbers = _line_numbers(lines, items)
    names = [label for label, _ in items]
    sentences = [text for _, text in items]
    return Paragraph(sentences, lines[0].number, identity, names if any(names) else (), numbers)


def _split_text(text: str, language: str) -> list[str]:
    """A field, a cell or a document's paragraph, whose line breaks may or may not end sentences."""
    if " <eos> " in text:
        return [part.strip() for part in unwrap(text).split("<eos>") if part.strip()]
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    # TFDS's scientific_papers has a tokenised sentence a line.
    if lines[1:] and sum(line.endswith(" .") for line in lines) * 2 > len(lines):
        return lines
    wide = max(map(len, lines), default=0) >= 60 and ends_sentence(text)
    if not lines[1:] or wide or plain.broken_off([Line(0, line) for line in lines], language):
        return split_sentences(text, language)
    return [sentence for line in lines for sentence in split_sentences(line, language)]


def _line_numbers(lines: list[Line], items: list[tuple[str, str]]) -> list[int]:
    """Where each item starts. Dividing loses no letter or digit, so counting those tells."""
    if len(lines) == 1:
        return [lines[0].number] * len(items)
    ends = list(itertools.accumulate(len(re.sub(r"\W+", "", line.text)) for line in lines))
    starts = itertools.accumulate(
        (len(re.sub(r"\W+", "", a + b)) for a, b in items[:-1]), initial=0
    )
    return [lines[min(bisect.bisect(ends, at), len(lines) - 1)].number for at in starts][
        : len(items)
    ]
