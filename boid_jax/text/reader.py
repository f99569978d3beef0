"""Reads a file for training and for the commands: find its format, then split its sentences."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO

from boid_jax.errors import UserError
from boid_jax.text import labels, sentences
from boid_jax.text.formats import binary, delimited, markdown, orders, pages, plain, records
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
from boid_jax.text.sentences import ends_sentence, language_code, split_sentences
from boid_jax.text.wrapping import unwrap

SUFFIXES = {
    **dict.fromkeys(("md", "markdown", "mdown", "mdx", "qmd", "rmd"), "markdown"),
    **dict.fromkeys(("html", "htm", "xhtml"), "html"),
    **{"docx": "docx", "xlsx": "xlsx", "xlsm": "xlsx", "parquet": "parquet"},
    **dict.fromkeys(("arrow", "feather"), "arrow"),
}
_UNREAD = "pdf|rtf|doc|xls|pptx?|od[tsp]|pages|epub|srt|vtt|ass|tex|xml|ya?ml|ipynb|re?st|adoc"
# How the formats begin, for standard input and for files whose name does not say.
_SIGNS = {
    "json": r'(\[\s*)*+\{\s*["}]|(\[\s*)++"|(\[\s*){3}|\[\s*\]\s*$',
    "html": r"(?i)(<\?xml.*>\s*)?<(!doctype html|html|body|div|p|h[1-6]|[ou]l)[\s>]",
    "markdown": markdown.FRONT_MATTER.pattern
    + r"|(?s:(?=(.*\n)?#{1,6} [^a-z]).*(\n```|\n> |\n\|? ?:?---+:? ?\||\]\(http))",
    "rst": r"(?s)(.*\n)?\.\. ([\w:-]+::|_[\w -]+:)\s",
    "xml": r"<\?xml ",
    "rtf": r"\{\\rtf",
    "srt": r"WEBVTT|\d+\s*\n[\d:,.]+ --> ",
}
_FENCE = re.compile(r"```\w*\s*")  # left by a paste from Markdown
_BINARY = {
    "docx": binary.read_docx,
    "xlsx": binary.read_xlsx,
    "parquet": binary.read_parquet,
    "arrow": binary.read_arrow,
}
MAX_MEGABYTES = {"json": 250, "html": 20, "markdown": 10}


def read_paragraphs(
    stream: IO[bytes],
    name: str,
    options: ReadOptions,
    keep_blank: bool = False,
    true_order: bool = False,
) -> Iterator[Paragraph]:
    """Stream the paragraphs of a file. `name` serves for messages, and its suffix as the format.

    With `keep_blank`, a table's row whose text cell is empty gives a paragraph of no sentences.
    With `true_order`, a table that states the order of its sentences is put in that order.
    """
    passages = _passages(stream, name, options)
    for passage in orders.in_true_order(passages, name) if true_order else passages:
        if passage.kind != "blank":
            yield divide(_within_limit(passage, name), options.language)
        elif keep_blank:
            yield Paragraph([], passage.lines[0].number, passage.id)


def read_string(text: str, language: str = "en") -> Paragraph:
    """Split a string that holds one paragraph, in any plain layout."""
    check_size(len(text), MAX_PARAGRAPH, "the paragraph", "the text", 1)
    lines = list(map(Line, itertools.count(1), text.splitlines()))
    language = language_code(language)
    try:
        layout = plain.guess_layout(lines[:200], "the text", language)
    except UserError:  # All the lines belong to one paragraph, so the doubt matters little.
        layout = "list"
    if layout in ("lines", "spaced", "chen") or "<eos>" not in text and layout == "eos":
        layout = "list" if labels.from_text(text)[1:] else "paragraphs"
    texts: list[str] = []
    prefixes: list[str] = []
    for passage in plain.read_plain(lines, layout, "the text"):
        part = divide(passage, language)
        texts += part.sentences
        prefixes += part.prefixes or [""] * len(part.sentences)
    return Paragraph(texts, 1, prefixes=prefixes)


def read_passages(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Stream a file's paragraphs in their true order, for a caller with a splitter of its own."""
    for passage in orders.in_true_order(_passages(stream, name, options), name):
        lines = [Line(number, sentences.without_code_marks(text)) for number, text in passage.lines]
        if passage.kind not in ("blank", "heading"):
            yield _within_limit(passage._replace(lines=lines), name)


def _within_limit(passage: Passage, name: str) -> Passage:
    size = sum(len(line.text) for line in passage.lines)
    check_size(size, MAX_PARAGRAPH, "the paragraph", name, passage.lines[0].number)
    return passage


def named_format(name: str, options: ReadOptions) -> str:
    """Check the options, and return the format that they or the suffix name, or else `auto`."""
    for option, allowed in (("format", FORMATS), ("header", HEADERS)):
        if getattr(options, option) not in allowed:
            raise UserError(f"{flag(option)} must be one of {', '.join(allowed)}")
    language_code(options.language)
    return _format_of_suffix(_suffix(name), name) if options.format == "auto" else options.format


def _passages(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    kind = named_format(name, options)
    if kind in _BINARY:
        return _BINARY[kind](stream, name, options)
    text = Text(stream, name, options.encoding)
    if kind == "auto":
        kind = guess_format(text.head, name, options)
    if kind in ("html", "markdown"):
        read = pages.read_html if kind == "html" else markdown.read_markdown
        return read(text.whole(MAX_MEGABYTES[kind]), name, options.language)
    if kind == "json":
        values = records.json_documents(text.whole(MAX_MEGABYTES[kind], b'"'), name)
        return records.read_values(values, name, options)
    lines = _unfenced(text.lines())
    if kind == "jsonl":
        return records.read_values(records.json_lines(lines, name), name, options)
    if kind == "table":
        return delimited.read_delimited(_first_lines(text.head), lines, name, options)
    return plain.read_plain(lines, kind, name)


def _first_lines(text: str) -> list[Line]:
    """Return up to 200 lines, from the first that is not blank."""
    lines = _unfenced(map(Line, itertools.count(1), text.split("\n")))
    return list(itertools.islice(itertools.dropwhile(lambda x: not x.text.strip(), lines), 200))


def _unfenced(lines: Iterator[Line]) -> Iterator[Line]:
    return (Line(line.number, "") if _FENCE.fullmatch(line.text) else line for line in lines)


def _suffix(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix.removeprefix(".")


def _format_of_suffix(suffix: str, name: str) -> str:
    if re.fullmatch(_UNREAD, suffix):
        raise UserError(
            f"{name}: the format .{suffix} is not read; save it as plain text, .docx, .xlsx or "
            f"CSV, or if it is plain text, set {flag('format')}"
        )
    return SUFFIXES.get(suffix, "auto")


def guess_format(raw: str, name: str, options: ReadOptions) -> str:
    """Guess a format or a plain layout from the start of a text, its name and the options."""
    head, suffix = _first_lines(raw), _suffix(name)
    texts = [line.text for line in head if line.text.strip()]
    start = raw[raw.find(texts[0]) :].lstrip() if texts else ""
    sign = next((kind for kind, pattern in _SIGNS.items() if re.match(pattern, start)), "")
    if sign == "json" or suffix in ("json", "jsonl", "ndjson"):
        indented = texts and texts[0].strip() in ("{", "[")
        named_jsonl = suffix in ("jsonl", "ndjson") and not indented
        return "jsonl" if named_jsonl or (len(texts) > 1 and _is_json(texts[0])) else "json"
    if options.delimiter or options.field or options.group_by or options.header != "auto":
        return "table"
    if sum(" <eos> " in text for text in texts) * 2 < len(texts):
        if suffix in ("csv", "tsv", "tab"):
            return "table"
        if sign:
            return _format_of_suffix(sign, name)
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
    """Set a passage's labels apart, and split it into sentences unless it is split already."""
    kind, lines, identity = passage.kind, passage.lines, passage.id
    if kind in ("sentences", "heading"):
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
    prefixes = [prefix for prefix, _ in items]
    texts = [sentences.without_code_marks(text) for _, text in items]
    return Paragraph(texts, lines[0].number, identity, prefixes if any(prefixes) else (), numbers)


def _split_text(text: str, language: str) -> list[str]:
    """Split a field, a cell or a document's paragraph, whose line breaks may end sentences."""
    if " <eos> " in text:
        return [part.strip() for part in unwrap(text).split("<eos>") if part.strip()]
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    # TFDS's scientific_papers has a tokenised sentence a line.
    if lines[1:] and sum(line.endswith(" .") for line in lines) * 2 > len(lines):
        return lines
    wide = max(map(len, lines), default=0) >= 60 and ends_sentence(text)
    leads_on = text.rstrip().endswith((":", "：", ","))  # into code, a formula or a list
    wrapped = len(lines) < 2 or wide or leads_on
    if wrapped or plain.broken_off([Line(0, line) for line in lines], language):
        return split_sentences(text, language)
    return [sentence for line in lines for sentence in split_sentences(line, language)]


def _line_numbers(lines: list[Line], items: list[tuple[str, str]]) -> list[int]:
    """Find the line where each item starts, by counting letters and digits, which are all kept."""
    if len(lines) == 1:
        return [lines[0].number] * len(items)
    line_ends = list(itertools.accumulate(len(re.sub(r"\W+", "", line.text)) for line in lines))
    sizes = (len(re.sub(r"\W+", "", label + text)) for label, text in items)
    starts = list(itertools.accumulate(sizes, initial=0))[:-1]
    return [lines[bisect.bisect(line_ends, at, hi=len(lines) - 1)].number for at in starts]
