"""JSON and JSON Lines."""

import collections
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.formats import tables
from boid_jax.text.paragraph import MAX_DEPTH, Line, Passage, ReadOptions, flag
from boid_jax.text.terminal import printable

_SEPARATOR = re.compile(r"(?:[\s,\ufeff]|```\w*)*+")
_Values = Iterable[tuple[int, Any]]  # each with its line, or its place in a list


@contextlib.contextmanager
def _parsing(name: str, line: int, whole: bool = False) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        where = f"{name}, line {error.lineno if whole else line}"
        raise UserError(f"{where}: broken JSON ({error.msg})") from error
    except ValueError as error:
        raise UserError(f"{name}, line {line}: broken JSON (a number is too long)") from error
    except RecursionError:
        raise _too_deep(name, line) from None


def _too_deep(name: str, line: int) -> UserError:
    return UserError(
        f"{name}, line {line}: the JSON is nested past the limit of {MAX_DEPTH} levels"
    )


def json_lines(lines: Iterable[Line], name: str) -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    for number, text in lines:
        if text.strip():
            with _parsing(name, number):
                value = json.loads(text, strict=False)
            yield number, value


def json_documents(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """One value, or several in a row, each with its first line."""
    decoder, end, start, number = json.JSONDecoder(strict=False), 0, 0, 1
    while (following := _SEPARATOR.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        number, start = number + text.count("\n", start, following), following
        with _parsing(name, number, whole=True):
            value, end = decoder.raw_decode(text, start)
        yield number, value


def read_values(
    values: _Values, name: str, options: ReadOptions, depth: int = 0
) -> Iterator[Passage]:
    for is_table, group in itertools.groupby(values, lambda pair: _is_sentence_row(pair[1])):
        if is_table:
            yield from _table(group, name, options)
            continue
        for line, value in group:
            if depth >= MAX_DEPTH:
                raise _too_deep(name, line)
            yield from _value(value, line, name, options, depth)


def _value(value: Any, line: int, name: str, options: ReadOptions, depth: int) -> Iterator[Passage]:
    match value:
        case [str(key), {"description": list(texts)}]:  # a record of arXiv's OAI metadata
            yield tables.passage(texts[0] if texts else "", line, name, key)
        case {"annotations": [[{"story_id": _}], *_] as annotations}:
            yield from _sind_stories(annotations, name)
        case {"columns": [*names], "data": [*rows]} if all(type(row) is list for row in rows):
            yield from _columns(list(map(str, names)), rows, name, options)
        case str() | [] | [str(), *_]:
            yield tables.passage(value, line, name)
        case list():
            yield from read_values(enumerate(value, 1), name, options, depth + 1)
        case dict():
            yield from _record(value, line, name, options, depth)
        case _:
            raise UserError(f"{name}, line {line}: expected a text, a list or an object")


def _record(
    record: dict[str, Any], line: int, name: str, options: ReadOptions, depth: int
) -> Iterator[Passage]:
    fields = {tables.key(key): value for key, value in record.items()}
    values = list(fields.values())
    wanted = [tables.key(options.field)] if options.field else tables.TEXT_FIELDS
    identity = next((str(fields[k]) for k in tables.ID_FIELDS if fields.get(k) is not None), None)
    found = [fields[key] for key in wanted if key in fields]
    nested = [v for v in values if v and isinstance(v, list) and isinstance(v[0], dict | list)]
    if _is_by_column(fields):
        columns = (each.values() if isinstance(each, dict) else each for each in values)
        yield from _columns(list(fields), zip(*columns, strict=True), name, options)
    elif found:
        yield tables.passage(next(filter(None, found), ""), line, name, identity)
    elif not options.field and (numbered := tables.numbered_columns(fields)):
        yield tables.passage([values[i] or "" for i in numbered], line, name, identity)
    elif len(nested) == 1:  # a wrapper, such as {"data": [...]}
        yield from read_values([(line, nested[0])], name, options, depth + 1)
    else:
        raise UserError(
            f"{name}, line {line}: no field named {' or '.join(wanted[:3])} among "
            f"{printable(', '.join(record)[:200]) or 'none'}; name the one that holds the text "
            f"with {flag('field')}"
        )


def _is_by_column(fields: dict[str, Any]) -> bool:
    """Whether an object is a whole table, as pandas and Hugging Face write one."""
    lengths = {len(value) if isinstance(value, list | dict) else 0 for value in fields.values()}
    if len(lengths) != 1 or 0 in lengths or not tables.is_header(list(fields), ""):
        return False
    first = next(iter(fields.get("sentences", [None])))
    beside = len(fields) > 1 and not isinstance(first, str)  # not sentences and their labels
    return beside or isinstance(first, list) or all(type(v) is dict for v in fields.values())


def _columns(
    names: list[str], cells: Iterable[Iterable[Any]], name: str, options: ReadOptions
) -> Iterator[Passage]:
    rows = (tables.make_row(number, row, name) for number, row in enumerate(cells, 1))
    return tables.read_columns(tables.Row(1, names), rows, name, options)


def _is_sentence_row(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    fields = {tables.key(key): found for key, found in value.items()}
    return isinstance(fields.get("sentence"), str) and fields.keys().isdisjoint(tables.OWN_FIELDS)


def _table(records: _Values, name: str, options: ReadOptions) -> Iterator[Passage]:
    """Records with the fields of the first."""
    for first, record in itertools.islice(rest := iter(records), 1):
        names = [tables.key(key) for key in record]
        keyed = (
            (line, {tables.key(key): value for key, value in each.items()})
            for line, each in itertools.chain([(first, record)], rest)
        )
        rows = (tables.make_row(line, map(each.get, names), name) for line, each in keyed)
        yield from tables.read_columns(tables.Row(first, names), rows, name, options)


def _sind_stories(annotations: list[Any], name: str) -> Iterator[Passage]:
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
