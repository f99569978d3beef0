"""JSON and JSON Lines."""

import collections
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.lines import Line
from boid_jax.text.paragraph import ID_FIELDS, TEXT_FIELDS, Paragraph, flag
from boid_jax.text.plain import split_text

_SEPARATOR = re.compile(r"[\s,]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def json_lines(lines: Iterable[Line], name: str) -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    for number, text in lines:
        if text.strip():
            try:
                yield number, json.loads(text, strict=False)
            except json.JSONDecodeError as error:
                raise UserError(f"{name}, line {number}: broken JSON ({error.msg})") from error


def read_jsonl(lines: Iterable[Line], name: str, field: str) -> Iterator[Paragraph]:
    for number, value in json_lines(lines, name):
        yield from _paragraphs(value, number, name, field)


def read_json(lines: Iterable[Line], name: str, field: str) -> Iterator[Paragraph]:
    """One document, or several in a row. Unlike JSON Lines, it is read into memory."""
    text = "\n".join(line.text for line in lines)
    decoder, position, number = json.JSONDecoder(strict=False), 0, 1
    while (start := _SEPARATOR.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        number += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"{name}, line {error.lineno}: broken JSON ({error.msg})") from error
        yield from _paragraphs(value, number, name, field)
        number += text.count("\n", start, position)


def _paragraphs(value: Any, line: int, name: str, field: str) -> Iterator[Paragraph]:
    where = f"{name}, line {line}"
    match value:
        case [str(key), {"description": list(texts)}]:  # a record of arXiv's OAI metadata
            yield Paragraph(_sentences(texts[0] if texts else "", where), line, key)
        case {"annotations": [[{"story_id": _}], *_] as annotations}:
            yield from _sind_stories(annotations, where)
        case str() | [] | [str(), *_]:
            yield Paragraph(_sentences(value, where), line)
        case list():
            for index, item in enumerate(value, 1):
                for paragraph in _paragraphs(item, line, f"{name}, item {index}", field):
                    yield paragraph._replace(line=index)
        case dict():
            yield from _record(value, line, name, field)
        case _:
            raise UserError(f"{where}: expected a text, a list of sentences or an object")


def _record(record: dict[str, Any], line: int, name: str, field: str) -> Iterator[Paragraph]:
    fields = {key.strip().lower(): value for key, value in record.items()}
    wanted = [field.lower()] if field else TEXT_FIELDS
    key = next((str(fields[key]) for key in ID_FIELDS if fields.get(key) is not None), None)
    where = f"{name}, line {line}"
    if found := [fields[key] for key in wanted if key in fields]:
        yield Paragraph(_sentences(next(filter(None, found), ""), where), line, key)
        return
    numbered = {
        int(m[1]): v for k, v in fields.items() if (m := re.fullmatch(r"sentence_?(\d+)", k))
    }
    nested = [
        v for v in fields.values() if v and isinstance(v, list) and isinstance(v[0], dict | list)
    ]
    if numbered and not field:
        yield Paragraph(_sentences([numbered[i] or "" for i in sorted(numbered)], where), line, key)
    elif len(nested) == 1:  # a wrapper, such as {"data": [...]}
        yield from _paragraphs(nested[0], line, name, field)
    else:
        raise UserError(
            f"{where}: no field named {' or '.join(wanted[:3])} among {', '.join(record) or 'none'}"
            f"; name the one that holds the text with {flag('field')}"
        )


def _sentences(value: Any, where: str) -> list[str]:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str) for part in parts):
        raise UserError(f"{where}: the sentences must be a text or a list of texts")
    if any(_SURROGATE.search(part) for part in parts):
        raise UserError(f"{where}: half of a Unicode surrogate pair")
    return split_text(value) if isinstance(value, str) else [s for s in value if s.strip()]


def _sind_stories(annotations: list[Any], where: str) -> Iterator[Paragraph]:
    stories = collections.defaultdict(list)
    for index, entry in enumerate(annotations, 1):
        try:
            place = int(entry[0]["worker_arranged_photo_order"])
            text = entry[0].get("original_text") or entry[0]["text"]
            stories[str(entry[0]["story_id"])].append((place, text.strip()))
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"{where}: annotation {index} is not a SIND caption") from error
    for index, (key, captions) in enumerate(stories.items(), 1):
        yield Paragraph([text for _, text in sorted(captions)], index, key)
