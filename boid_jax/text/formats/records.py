"""Read JSON and JSON Lines: texts, lists of sentences, records, and tables stored by column."""

import collections
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.formats import columns, orders, tables
from boid_jax.text.formats.tables import Part
from boid_jax.text.paragraph import MAX_DEPTH, Line, Passage, ReadOptions, flag

_SEPARATOR = re.compile(r"(?:[\s,\ufeff]|```\w*)*+")
_TOO_DEEP = f"the JSON is nested past the limit of {MAX_DEPTH} levels"
_Values = Iterable[tuple[int, Any]]  # each with its line, or with its position in a list


@contextlib.contextmanager
def _parsing(name: str, line: int, whole_file: bool = False) -> Iterator[None]:
    """Turn the JSON parser's errors into messages that name the file and the line."""
    try:
        yield
    except json.JSONDecodeError as error:
        line = error.lineno if whole_file else line
        raise UserError(f"{name}, line {line}: broken JSON ({error.msg})") from error
    except ValueError as error:
        raise UserError(f"{name}, line {line}: broken JSON (a number is too long)") from error
    except RecursionError:
        raise UserError(f"{name}, line {line}: {_TOO_DEEP}") from None


def json_lines(lines: Iterable[Line], name: str) -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    for number, text in lines:
        if text.strip():
            with _parsing(name, number):
                value = json.loads(text, strict=False)
            yield number, value


def json_documents(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value of a text, with its first line. Several may follow each other."""
    decoder, end, start, number = json.JSONDecoder(strict=False), 0, 0, 1
    while (gap := _SEPARATOR.match(text, end)) and gap.end() < len(text):
        number += text.count("\n", start, gap.end())
        start = gap.end()
        with _parsing(name, number, whole_file=True):
            value, end = decoder.raw_decode(text, start)
        yield number, value


def read_values(values: _Values, name: str, options: ReadOptions) -> Iterator[Passage]:
    """The paragraphs in a file's parsed values."""
    return tables.report(_parts(values, name, options, depth=0), name)


def _parts(values: _Values, name: str, options: ReadOptions, depth: int) -> Iterator[Part]:
    """Read records that have the same text fields together, and other values one by one."""
    for fields, run in itertools.groupby(values, lambda pair: _text_fields(pair[1], options)):
        if fields:
            yield from _records(run, name, options)
        else:
            for line, value in run:
                yield from _value(value, line, name, options, depth)


def _value(value: Any, line: int, name: str, options: ReadOptions, depth: int) -> Iterator[Part]:
    """Read any value but a record."""
    if depth >= MAX_DEPTH:
        raise UserError(f"{name}, line {line}: {_TOO_DEEP}")
    match value:
        case [str(key), {"description": list(texts)}]:  # a record of arXiv's OAI metadata
            yield "", [tables.passage(texts[0] if texts else "", line, name, key)]
        case {"annotations": [[{"story_id": _}], *_] as annotations}:
            yield "", _sind_stories(annotations, name)
        case {"columns": [*names], "data": [*rows]} if all(type(row) is list for row in rows):
            yield from _table(names, enumerate(rows, 1), name, options)
        case str() | [] | [str(), *_]:
            yield "", [tables.passage(value, line, name)]
        case list():
            yield from _parts(enumerate(value, 1), name, options, depth + 1)
        case dict() if _is_by_column(value):
            cells = (each.values() if isinstance(each, dict) else each for each in value.values())
            yield from _table(value, enumerate(zip(*cells, strict=True), 1), name, options)
        case dict():  # It may be a wrapper, such as {"data": [...]}.
            lists = [each for each in value.values() if each and isinstance(each, list)]
            nested = [each for each in lists if isinstance(each[0], dict | list)]
            if len(nested) != 1:
                missing = options.field or "sentences, text or abstract"
                fields = columns.Sample(f"{name}, line {line}", list(value), [])
                raise fields.error(f"none is named {missing}", flag("field"))
            yield from _parts([(line, nested[0])], name, options, depth + 1)
        case _:
            raise UserError(f"{name}, line {line}: expected a text, a list or an object")


def _text_fields(value: Any, options: ReadOptions) -> set[str]:
    """A record's fields that may hold its text. Any other value has none."""
    if not isinstance(value, dict) or _is_by_column(value):
        return set()
    names = [name for name in value if columns.is_text_name(name, options.field)]
    filled = [name for name in names if value[name] or columns.key(name) == "sentence"]
    return set(map(columns.key, filled or names))


def _is_by_column(value: dict[str, Any]) -> bool:
    """Whether an object is a whole table, as pandas and Hugging Face write one."""
    lengths = {len(each) if isinstance(each, list | dict) else 0 for each in value.values()}
    if len(lengths) != 1 or 0 in lengths or not any(map(columns.is_text_name, value)):
        return False
    # A list of `sentences` beside a list of their labels is one paragraph, and not a table.
    first = next(iter(_by_key(value).get("sentences", [None])))
    several = len(value) > 1 and not isinstance(first, str)
    return several or isinstance(first, list) or all(type(v) is dict for v in value.values())


def _records(records: _Values, name: str, options: ReadOptions) -> list[Part]:
    """Read records as a paragraph each or, if they hold a sentence each, as a table's rows."""
    [(line, first)], records = tables.peek(records, 1)
    cells = tables.make_row(line, first.values()).cells
    sample = columns.Sample(f"{name}, line {line}", list(first), [cells])
    text = columns.text_columns(sample, options)
    keys = [columns.key(field) for field in first]
    is_table = bool(options.group_by) or keys[text[0]] == "sentence"
    if not is_table and len(text) == 1 and columns.is_sentence(cells[text[0]], options.language):
        start, records = tables.peek(records, 2)
        ids = [field for field in first if columns.is_id_name(field)]
        is_table = any(second.get(i) == first[i] for _, second in start[1:] for i in ids)
    if is_table:
        rows = ((line, map(_by_key(record).get, keys)) for line, record in records)
        return _table(first, rows, name, options, line)
    passages = (_paragraph(each, [keys[i] for i in text], n, name) for n, each in records)
    return [(f"text from {sample.quote(text)}, a paragraph a row", passages)]


def _paragraph(record: dict[str, Any], text: list[str], line: int, name: str) -> Passage:
    """The paragraph of a record whose `text` fields are known."""
    fields = _by_key(record)
    values = [fields[key] or "" for key in text]
    ids = (str(fields[key]) for key in tables.ID_NAMES if fields.get(key) is not None)
    found = tables.passage(values if len(values) > 1 else values[0], line, name, next(ids, None))
    places = [i for i, field in enumerate(record) if columns.key(field) in text]
    return found._replace(orders=orders.stated_in_row(list(record), list(record.values()), places))


def _by_key(record: dict[str, Any]) -> dict[str, Any]:
    return {columns.key(field): value for field, value in record.items()}


def _table(names: Any, rows: _Values, name: str, options: ReadOptions, line: int = 1) -> list[Part]:
    header = tables.make_row(line, map(str, names))
    return tables.read_columns(header, itertools.starmap(tables.make_row, rows), name, options)


def _sind_stories(annotations: list[Any], name: str) -> Iterator[Passage]:
    """The stories of a SIND file, whose annotations are captions in no particular order."""
    stories = collections.defaultdict(list)
    for index, entry in enumerate(annotations, 1):
        try:
            place = int(entry[0]["worker_arranged_photo_order"])
            text = entry[0].get("original_text") or entry[0]["text"]
            stories[str(entry[0]["story_id"])].append((place, text.strip()))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise UserError(f"{name}: annotation {index} is not a SIND caption") from error
    for index, (key, captions) in enumerate(stories.items(), 1):
        yield tables.passage([text for _, text in sorted(captions)], index, name, key)
