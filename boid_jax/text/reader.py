"""Reads a file for training and for the commands: find its format, then split its sentences."""

import bisect
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import IO

from boid_jax.errors import UserError
from boid_jax.text import labels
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
from boid_jax.text.sentences import (
    ends_sentence,
    language_code,
    split_sentences,
    without_code_marks,
)
from boid_jax.text.wrapping import unwrap

SUFFIXES = {
    **dict.fromkeys(("md", "markdown", "mdown", "mdx", "qmd", "rmd"), "markdown"),
    **dict.fromkeys(("html", "htm", "xhtml"), "html"),
    **{"docx": "docx", "xlsx": "xlsx", "xlsm": "xlsx", "parquet": "parquet"},
    **dict.fromkeys(("arrow", "feather"), "arrow"),
}
_UNREAD = "pdf|rtf|doc|xls|pptx?|od[tsp]|pages|epub|srt|vtt|ass|tex|xml|ya?ml|ipynb|re?st|adoc"
_JSON_START = (
    r'(\[\s*)*+\{\s*["}]'  # an object, maybe inside lists
    r'|(\[\s*)++"'  # a list of texts
    r"|(\[\s*){3}"  # deeply nested lists
    r"|\[\s*\]\s*$"  # an empty list
)
_HAS_HEADING = r"(?=(.*\n)?#{1,6} [^a-z])"
_FENCE_QUOTE_TABLE_OR_LINK = r"(\n```|\n> |\n\|? ?:?---+:? ?\||\]\(http)"
_MARKDOWN_BODY = f"(?s:{_HAS_HEADING}.*{_FENCE_QUOTE_TABLE_OR_LINK})"
# How the files of each suffix begin, for standard input and for files whose name does not say.
_START_PATTERNS = {
    "json": _JSON_START,
    "html": r"(?i)(<\?xml.*>\s*)?<(!doctype html|html|body|div|p|h[1-6]|[ou]l)[\s>]",
    "markdown": f"{markdown.FRONT_MATTER.pattern}|{_MARKDOWN_BODY}",
    "rst": r"(?s)(.*\n)?\.\. ([\w:-]+::|_[\w -]+:)\s",  # a directive or a link's target
    "xml": r"<\?xml ",
    "rtf": r"\{\\rtf",
    "srt": r"WEBVTT|\d+\s*\n[\d:,.]+ --> ",
}
_FENCE = re.compile(r"```\w*\s*")  # left by a paste from Markdown
_BINARY_READERS = {
    "docx": binary.read_docx,
    "xlsx": binary.read_xlsx,
    "parquet": binary.read_parquet,
    "arrow": binary.read_arrow,
}
MAX_MEGABYTES = {"json": 250, "html": 20, "markdown": 10}
_HEAD_LINES = 200  # from which a layout or a delimiter is guessed
_WRAPPED_WIDTH = 60  # characters; a line as wide as this may have been wrapped
_NOT_A_WORD = re.compile(r"\W+")


def read_paragraphs(
    stream: IO[bytes],
    name: str,
    options: ReadOptions,
    keep_blank: bool = False,
    true_order: bool = False,
) -> Iterator[Paragraph]:
    """Stream the paragraphs of a file. The suffix of the file's `name` may give its format.

    With `keep_blank`, a table's row whose text cell is empty gives a paragraph of no sentences.
    With `true_order`, a table that states the order of its sentences is put in that order.
    """
    passages = _passages(stream, name, options)
    if true_order:
        passages = orders.in_true_order(passages, name)
    for passage in passages:
        if passage.kind != "blank":
            yield divide(_within_limit(passage, name), options.language)
        elif keep_blank:
            yield Paragraph([], passage.lines[0].number, passage.id)


def read_string(text: str, language: str = "en") -> Paragraph:
    """Split a string that holds one paragraph, in any plain layout."""
    check_size(len(text), MAX_PARAGRAPH, "the paragraph", "the text", 1)
    lines = list(_numbered(text.splitlines()))
    language = language_code(language)
    layout = _layout_of_string(text, lines, language)
    sentences: list[str] = []
    prefixes: list[str] = []
    for passage in plain.read_plain(lines, layout, "the text"):
        paragraph = divide(passage, language)
        sentences += paragraph.sentences
        prefixes += paragraph.prefixes or [""] * len(paragraph.sentences)
    return Paragraph(sentences, 1, prefixes=prefixes)


def _layout_of_string(text: str, lines: list[Line], language: str) -> str:
    """Guess the layout of a string that holds one paragraph, and has these `lines`.

    The result is "prose", "paragraphs", "list" or "eos". It is never a layout that takes each line
    for one sentence, since any line of a string may hold several.
    """
    try:
        layout = plain.guess_layout(lines[:_HEAD_LINES], "the text", language)
    except UserError:  # The layout is ambiguous, which matters little within one paragraph.
        return "list"
    if layout in ("prose", "paragraphs", "list"):
        return layout
    if layout == "eos" and "<eos>" in text:  # The guess is also "eos" for an empty text.
        return layout
    # The guess is a layout such as "lines", so choose one that splits the lines further.
    has_labelled_items = len(labels.from_text(text)) > 1
    return "list" if has_labelled_items else "paragraphs"


def read_passages(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Stream a file's paragraphs, without splitting their text into sentences.

    A table that states the order of its sentences is put in that order.
    """
    for passage in orders.in_true_order(_passages(stream, name, options), name):
        if passage.kind not in ("blank", "heading"):
            lines = [Line(number, without_code_marks(text)) for number, text in passage.lines]
            yield _within_limit(passage._replace(lines=lines), name)


def _within_limit(passage: Passage, name: str) -> Passage:
    """Return a passage of the file `name` unchanged, or refuse the passage as too long."""
    size = sum(len(line.text) for line in passage.lines)
    check_size(size, MAX_PARAGRAPH, "the paragraph", name, passage.lines[0].number)
    return passage


def named_format(name: str, options: ReadOptions) -> str:
    """Check the options, and return the format that they or the suffix name, or else `auto`."""
    for option, allowed in (("format", FORMATS), ("header", HEADERS)):
        if getattr(options, option) not in allowed:
            raise UserError(f"{flag(option)} must be one of {', '.join(allowed)}")
    language_code(options.language)  # This raises if the code is invalid.
    if options.format != "auto":
        return options.format
    return _format_of_suffix(_suffix(name), name)


def _passages(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Settle a file's format, and hand the file to that format's reader."""
    file_format = named_format(name, options)
    if file_format in _BINARY_READERS:
        return _BINARY_READERS[file_format](stream, name, options)
    text = Text(stream, name, options.encoding)
    if file_format == "auto":
        file_format = guess_format(text.head, name, options)
    if file_format in ("html", "markdown"):
        read = pages.read_html if file_format == "html" else markdown.read_markdown
        return read(text.whole(MAX_MEGABYTES[file_format]), name, options.language)
    if file_format == "json":
        values = records.json_documents(text.whole(MAX_MEGABYTES[file_format], quote=b'"'), name)
        return records.read_values(values, name, options)
    lines = _unfenced(text.lines())
    if file_format == "jsonl":
        return records.read_values(records.json_lines(lines, name), name, options)
    if file_format == "table":
        return delimited.read_delimited(_first_lines(text.head), lines, name, options)
    return plain.read_plain(lines, file_format, name)


def _numbered(texts: Iterable[str]) -> Iterator[Line]:
    return map(Line, itertools.count(1), texts)


def _first_lines(text: str) -> list[Line]:
    """Return a text's first lines, to guess its format from. Leading blank lines are skipped."""
    lines = _unfenced(_numbered(text.split("\n")))
    from_first_text = itertools.dropwhile(lambda line: not line.text.strip(), lines)
    return list(itertools.islice(from_first_text, _HEAD_LINES))


def _unfenced(lines: Iterator[Line]) -> Iterator[Line]:
    """Replace each code fence by a blank line."""
    return (Line(line.number, "") if _FENCE.fullmatch(line.text) else line for line in lines)


def _suffix(name: str) -> str:
    """Return a file's suffix without the dot, the case and any ".gz": "csv" for "A.CSV.gz"."""
    return PurePath(name.lower().removesuffix(".gz")).suffix.removeprefix(".")


def _format_of_suffix(suffix: str, name: str) -> str:
    """Return the format that a suffix names, or `auto`. A format that is not read is refused."""
    if re.fullmatch(_UNREAD, suffix):
        raise UserError(
            f"{name}: the format .{suffix} is not read; save it as plain text, .docx, .xlsx or "
            f"CSV, or if it is plain text, set {flag('format')}"
        )
    return SUFFIXES.get(suffix, "auto")


def guess_format(file_start: str, name: str, options: ReadOptions) -> str:
    """Guess a format, such as "json" or "prose", from the start of a file's text and its name."""
    first_lines = _first_lines(file_start)
    suffix = _suffix(name)
    filled_lines = [line.text for line in first_lines if line.text.strip()]
    content = ""
    if filled_lines:
        content_start = file_start.find(filled_lines[0])  # past any blank lines and code fences
        content = file_start[content_start:].lstrip()
    apparent_suffix = _suffix_by_content(content)
    if apparent_suffix == "json" or suffix in ("json", "jsonl", "ndjson"):
        return "jsonl" if _is_json_lines(filled_lines, suffix) else "json"
    if _has_table_options(options):
        return "table"
    # Lines with <eos> are plain text, even in a .csv or if they look like markup or a table.
    eos_line_count = sum(" <eos> " in text for text in filled_lines)
    if eos_line_count < len(filled_lines) / 2:
        if suffix in ("csv", "tsv", "tab"):
            return "table"
        if apparent_suffix:
            return _format_of_suffix(apparent_suffix, name)
        if delimited.looks_like_table(first_lines):
            return "table"
    return plain.guess_layout(first_lines, name, options.language)


def _has_table_options(options: ReadOptions) -> bool:
    """Whether the user has set any option that says how to read a table."""
    return bool(options.delimiter or options.field or options.group_by or options.header != "auto")


def _suffix_by_content(start: str) -> str:
    """Return the usual suffix, such as "html", of a file with this `start`, or "" if unknown."""
    for suffix, pattern in _START_PATTERNS.items():
        if re.match(pattern, start):
            return suffix
    return ""


def _is_json_lines(lines: list[str], suffix: str) -> bool:
    """Whether a JSON file has a value on each line, judged by its first lines and its suffix."""
    is_indented = bool(lines) and lines[0].strip() in ("{", "[")  # one value over many lines
    if suffix in ("jsonl", "ndjson") and not is_indented:
        return True
    return len(lines) > 1 and _is_json(lines[0])


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def divide(passage: Passage, language: str) -> Paragraph:
    """Turn a passage into a paragraph of sentences, with labels such as "A. " set apart.

    The passage's lines are split into sentences, unless each line is a sentence already.
    """
    if passage.kind in ("sentences", "heading"):
        filled_lines = [line for line in passage.lines if line.text.strip()]
        items = labels.from_sentences([line.text for line in filled_lines])
        line_numbers = [line.number for line in filled_lines]
    else:
        items = _split_passage(passage, language)
        line_numbers = _line_numbers(passage.lines, items)
    prefixes = [prefix for prefix, _ in items]
    return Paragraph(
        sentences=[without_code_marks(text) for _, text in items],
        line=passage.lines[0].number,
        id=passage.id,
        prefixes=prefixes if any(prefixes) else (),
        lines=line_numbers,
    )


def _split_passage(passage: Passage, language: str) -> list[tuple[str, str]]:
    """Return the (prefix, text) of each item of a list, or of each sentence of other text.

    A prefix is a label such as "A. ", or "".
    """
    joined = "\n".join(line.text for line in passage.lines)
    items = labels.from_text(joined, language_code(language))
    first_prefix, _ = items[0]
    if first_prefix and len(items) > 1:  # This is a list, and its items are not split further.
        return [(prefix, unwrap(text)) for prefix, text in items]
    # The kind "text" is a field or a cell, for example, whose lines need not be wrapped prose.
    line_breaks_may_end_sentences = passage.kind == "text"
    split = _split_text if line_breaks_may_end_sentences else split_sentences
    sentences = []
    for prefix, text in items:
        for index, sentence in enumerate(split(text, language)):
            sentences.append((prefix if index == 0 else "", sentence))
    return sentences


def _split_text(text: str, language: str) -> list[str]:
    """Split a field, a cell or a document's paragraph, whose line breaks may end sentences."""
    if " <eos> " in text:
        return [part.strip() for part in unwrap(text).split("<eos>") if part.strip()]
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    if len(lines) < 2:
        return split_sentences(text, language)
    # Lines that end in " ." are tokenised sentences, as in the scientific_papers data set.
    if sum(line.endswith(" .") for line in lines) > len(lines) / 2:
        return lines
    has_wide_lines = max(map(len, lines)) >= _WRAPPED_WIDTH and ends_sentence(text)
    introduces_something = text.rstrip().endswith((":", "：", ","))  # such as code or a list
    # Each of these is a sign of wrapped prose, in which a line break does not end a sentence.
    if (
        has_wide_lines
        or introduces_something
        or plain.lines_broken_mid_sentence(list(_numbered(lines)), language)
    ):
        return split_sentences(text, language)
    return [sentence for line in lines for sentence in split_sentences(line, language)]


def _line_numbers(lines: list[Line], items: list[tuple[str, str]]) -> list[int]:
    """Return the line on which each (prefix, text) item starts.

    Splitting keeps every letter and digit, so positions are counted in letters and digits.
    """
    if len(lines) == 1:
        return [lines[0].number] * len(items)
    line_ends = list(itertools.accumulate(_letter_count(line.text) for line in lines))
    numbers = []
    position = 0
    for prefix, text in items:
        # Find the first line that ends after the position, or else the last line.
        index = bisect.bisect(line_ends, position, hi=len(lines) - 1)
        numbers.append(lines[index].number)
        position += _letter_count(prefix + text)
    return numbers


def _letter_count(text: str) -> int:
    """Count a text's letters and digits."""
    return len(_NOT_A_WORD.sub("", text))
