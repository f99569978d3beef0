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
from boid_jax.text.formats.tables import ChosenText
from boid_jax.text.paragraph import MAX_DEPTH, Line, Passage, ReadOptions, flag

# What may stand between two top-level values: spaces, commas, byte-order marks and code fences.
_SEPARATOR = re.compile(r"(?:[\s,\ufeff]|```\w*)*+")
_TOO_DEEP = f"the JSON is nested past the limit of {MAX_DEPTH} levels"
_Values = Iterable[tuple[int, Any]]  # each with its line, or with its position in a list


@contextlib.contextmanager
def _parsing(name: str, line: int, whole_file: bool = False) -> Iterator[None]:
    """Turn the JSON parser's errors into messages that name the file and the line.

    `line` is where the value starts. A parser that sees the `whole_file` can name the exact line.
    """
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
    """Yield each top-level value of a text, with the line on which the value starts."""
    decoder = json.JSONDecoder(strict=False)
    line = 1
    start = end = 0  # of the last value
    while (gap := _SEPARATOR.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        with _parsing(name, line, whole_file=True):
            value, end = decoder.raw_decode(text, start)
        yield line, value


def read_values(values: _Values, name: str, options: ReadOptions) -> Iterator[Passage]:
    """Stream the paragraphs in a file's parsed values."""
    return tables.report(_chosen_texts(values, name, options, depth=0), name)


def _chosen_texts(
    values: _Values, name: str, options: ReadOptions, depth: int
) -> Iterator[ChosenText]:
    """Read records that have the same text fields together, and other values one by one."""
    for fields, run in itertools.groupby(values, lambda pair: _text_fields(pair[1], options)):
        if fields:
            yield from _read_records(run, name, options)
        else:
            for line, value in run:
                yield from _read_value(value, line, name, options, depth)


def _read_value(
    value: Any, line: int, name: str, options: ReadOptions, depth: int
) -> Iterator[ChosenText]:
    """Read any value but a record, by its shape. `depth` counts the values around it."""
    if depth >= MAX_DEPTH:
        raise UserError(f"{name}, line {line}: {_TOO_DEEP}")
    match value:
        case [str(key), {"description": list(texts)}]:  # a record of arXiv's OAI metadata
            abstract = texts[0] if texts else ""
            yield ChosenText([tables.passage(abstract, line, name, key)])
        case {"annotations": [[{"story_id": _}], *_] as annotations}:
            yield ChosenText(_sind_stories(annotations, name))
        case {"columns": [*names], "data": [*rows]} if all(type(row) is list for row in rows):
            yield from _read_table(names, enumerate(rows, 1), name, options)
        case str() | [] | [str(), *_]:  # a text, or a list of sentences
            yield ChosenText([tables.passage(value, line, name)])
        case list():
            yield from _chosen_texts(enumerate(value, 1), name, options, depth + 1)
        case dict() if _is_by_column(value):
            yield from _read_table(value, enumerate(_rows_of(value), 1), name, options)
        case dict():
            content = _wrapped_list(value, f"{name}, line {line}", options)
            yield from _chosen_texts([(line, content)], name, options, depth + 1)
        case _:
            raise UserError(f"{name}, line {line}: expected a text, a list or an object")


def _wrapped_list(wrapper: dict[str, Any], where: str, options: ReadOptions) -> list[Any]:
    """Return the only list of objects or lists in an object such as {"data": [...]}."""
    lists = [each for each in wrapper.values() if each and isinstance(each, list)]
    nested = [each for each in lists if isinstance(each[0], dict | list)]
    if len(nested) != 1:
        missing = options.field or "sentences, text or abstract"
        fields = columns.Sample(where, list(wrapper), rows=[])
        raise fields.error(f"none is named {missing}", flag("field"))
    return nested[0]


def _text_fields(value: Any, options: ReadOptions) -> set[str]:
    """Return the keys of the fields that may hold a record's text, or none for another value.

    An empty field is left out, unless it is named "sentence" or no text field would remain.
    """
    if not isinstance(value, dict) or _is_by_column(value):
        return set()
    names = [name for name in value if columns.is_text_name(name, options.field)]
    filled = [name for name in names if value[name] or columns.key(name) == "sentence"]
    return set(map(columns.key, filled or names))


def _is_by_column(value: dict[str, Any]) -> bool:
    """Whether an object is a whole table, with a field a column, as pandas may write a table."""
    # A table's columns are lists or objects, all of one length, and none is empty.
    lengths = {len(each) if isinstance(each, list | dict) else 0 for each in value.values()}
    is_rectangular = len(lengths) == 1 and 0 not in lengths
    if not is_rectangular or not any(map(columns.is_text_name, value)):
        return False
    if all(isinstance(each, dict) for each in value.values()):  # Cells are named by their rows.
        return True
    first_entry = next(iter(_by_key(value).get("sentences", [None])))
    if isinstance(first_entry, str):
        return False  # A list of `sentences` beside a list of their labels is one paragraph.
    # A lone list is one paragraph too, unless it is `sentences` and holds a list for each row.
    return len(value) > 1 or isinstance(first_entry, list)


def _rows_of(by_column: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Return the rows of a table whose columns are lists, or objects with a field a row."""
    cells = (each.values() if isinstance(each, dict) else each for each in by_column.values())
    return zip(*cells, strict=True)


def _read_records(records: _Values, name: str, options: ReadOptions) -> list[ChosenText]:
    """Read records as a paragraph each or, if they hold a sentence each, as a table's rows."""
    [(first_line, first)], records = tables.peek(records, 1)
    cells = tables.make_row(first_line, first.values()).cells
    sample = columns.Sample(f"{name}, line {first_line}", list(first), [cells])
    text = columns.text_columns(sample, options)  # indices into the first record's fields
    keys = [columns.key(field) for field in first]
    text_keys = [keys[i] for i in text]

    # The records are a table's rows if the user groups them, if the text is named "sentence", or
    # if the first record holds exactly one sentence and shares an id with the second.
    is_table = bool(options.group_by) or text_keys[0] == "sentence"
    if (
        not is_table
        and len(text) == 1
        and columns.is_one_sentence(cells[text[0]], options.language)
    ):
        first_two, records = tables.peek(records, 2)
        is_table = any(_share_an_id(first, second) for _, second in first_two[1:])
    if is_table:
        rows = ((line, map(_by_key(record).get, keys)) for line, record in records)
        return _read_table(first, rows, name, options, first_line)
    passages = (_paragraph(record, text_keys, line, name) for line, record in records)
    return [ChosenText(passages, f"text from {sample.quote(text)}, a paragraph a row")]


def _share_an_id(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two records agree in a field whose name may identify a paragraph."""
    return any(second.get(field) == first[field] for field in first if columns.is_id_name(field))


def _paragraph(record: dict[str, Any], text_keys: list[str], line: int, name: str) -> Passage:
    """Return a record's paragraph, from its one text field or from a field a sentence."""
    fields = _by_key(record)
    texts = [fields[key] or "" for key in text_keys]
    value = texts if len(texts) > 1 else texts[0]
    ids = (str(fields[key]) for key in tables.ID_NAMES if fields.get(key) is not None)
    passage = tables.passage(value, line, name, identity=next(ids, None))
    text_columns = [i for i, field in enumerate(record) if columns.key(field) in text_keys]
    stated = orders.stated_in_row(list(record), list(record.values()), text_columns)
    return passage._replace(orders=stated)


def _by_key(record: dict[str, Any]) -> dict[str, Any]:
    return {columns.key(field): value for field, value in record.items()}


def _read_table(
    names: Iterable[Any], rows: _Values, name: str, options: ReadOptions, line: int = 1
) -> list[ChosenText]:
    """Read rows of values under the column `names`, which stand on `line` of the file `name`."""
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
