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
_NumberedValues = Iterable[tuple[int, Any]]  # each with its line, or with its position in a list


@contextlib.contextmanager
def _parsing(file_name: str, line: int, whole_file: bool = False) -> Iterator[None]:
    """Turn the JSON parser's errors into messages that name the file and the line.

    `line` is where the value starts. If the parser was given the `whole_file`, a syntax error's own
    line number is used instead.
    """
    try:
        yield
    except json.JSONDecodeError as error:
        line = error.lineno if whole_file else line
        raise UserError(f"{file_name}, line {line}: broken JSON ({error.msg})") from error
    except ValueError as error:
        raise UserError(f"{file_name}, line {line}: broken JSON (a number is too long)") from error
    except RecursionError:
        raise UserError(f"{file_name}, line {line}: {_TOO_DEEP}") from None


def json_lines(lines: Iterable[Line], file_name: str) -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    for number, text in lines:
        if text.strip():
            with _parsing(file_name, number):
                value = json.loads(text, strict=False)
            yield number, value


def json_documents(text: str, file_name: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value of a text, with the line on which the value starts."""
    decoder = json.JSONDecoder(strict=False)
    line = 1
    previous_start = previous_end = 0  # offsets into the text
    while separator := _SEPARATOR.match(text, previous_end):
        start = separator.end()
        if start == len(text):
            return
        line += text.count("\n", previous_start, start)
        with _parsing(file_name, line, whole_file=True):
            value, end = decoder.raw_decode(text, start)
        yield line, value
        previous_start, previous_end = start, end


def read_values(values: _NumberedValues, file_name: str, options: ReadOptions) -> Iterator[Passage]:
    """Stream the paragraphs in a file's parsed values."""
    return tables.report(_read_each(values, file_name, options, depth=0), file_name)


def _read_each(
    values: _NumberedValues, file_name: str, options: ReadOptions, depth: int
) -> Iterator[ChosenText]:
    """Read the text in JSON values, each given with its line. They are nested `depth` levels deep.

    Consecutive records with the same text fields are read together, as they may form a table.
    """

    def text_fields_of(numbered_value: tuple[int, Any]) -> set[str]:
        _, value = numbered_value
        return _text_fields(value, options)

    for text_fields, run in itertools.groupby(values, text_fields_of):
        if text_fields:
            yield from _read_records(run, file_name, options)
        else:
            for line, value in run:
                yield from _read_value(value, line, file_name, options, depth)


def _read_value(
    value: Any, line: int, file_name: str, options: ReadOptions, depth: int
) -> Iterator[ChosenText]:
    """Read the text in a JSON value that has no text field of its own, going by its shape.

    `depth` is the number of lists and objects that the value is nested in.
    """
    if depth >= MAX_DEPTH:
        raise UserError(f"{file_name}, line {line}: {_TOO_DEEP}")
    match value:
        case [str(key), {"description": list(texts)}]:  # a record of arXiv's OAI metadata
            abstract = texts[0] if texts else ""
            yield ChosenText([tables.passage(abstract, line, file_name, key)])
        case {"annotations": [[{"story_id": _}], *_] as annotations}:  # the SIND corpus
            yield ChosenText(_sind_stories(annotations, file_name))
        case {"columns": [*names], "data": [*rows]} if all(type(row) is list for row in rows):
            yield from _read_table(names, enumerate(rows, 1), file_name, options)
        case str() | [] | [str(), *_]:  # a text, or a list of sentences
            yield ChosenText([tables.passage(value, line, file_name)])
        case list():
            yield from _read_each(enumerate(value, 1), file_name, options, depth + 1)
        case dict() if _is_by_column(value):
            yield from _read_table(value, enumerate(_rows_of(value), 1), file_name, options)
        case dict():  # a wrapper, such as {"data": [...]}
            content = _wrapped_list(value, f"{file_name}, line {line}", options)
            yield from _read_each([(line, content)], file_name, options, depth + 1)
        case _:
            raise UserError(f"{file_name}, line {line}: expected a text, a list or an object")


def _wrapped_list(wrapper: dict[str, Any], where: str, options: ReadOptions) -> list[Any]:
    """Return the only list of objects or lists in an object such as {"data": [...]}."""
    lists = [each for each in wrapper.values() if each and isinstance(each, list)]
    nested = [each for each in lists if isinstance(each[0], dict | list)]
    if len(nested) != 1:
        # The text is then in no single list, so the user gets a table's message, with the names
        # from which `--field` can choose.
        missing = options.field or "sentences, text or abstract"
        empty_table = columns.Sample(where, names=list(wrapper), rows=[])
        raise empty_table.error(f"none is named {missing}", flag("field"))
    return nested[0]


def _text_fields(value: Any, options: ReadOptions) -> set[str]:
    """Return the normalised names of the fields that may hold the text of a JSON object.

    The set is empty if the value is not a single record. Empty fields are left out, unless that
    would leave no field.
    """
    if not isinstance(value, dict) or _is_by_column(value):
        return set()
    names = [name for name in value if columns.is_text_name(name, options.field)]
    # An empty "sentence" is kept, so that its record stays in one table with the records around it.
    kept = [name for name in names if value[name] or columns.normalised(name) == "sentence"]
    return set(map(columns.normalised, kept or names))


def _is_by_column(value: dict[str, Any]) -> bool:
    """Whether a JSON object is a whole table with a field for each column, as pandas writes one."""
    if not _is_rectangular(value) or not any(map(columns.is_text_name, value)):
        return False
    if all(isinstance(each, dict) for each in value.values()):  # {column: {row: cell}}
        return True
    sentences = _by_normalised_name(value).get("sentences", [])
    first_entry = next(iter(sentences), None)
    if isinstance(first_entry, str):  # {"sentences": ["A.", "B."], "labels": [0, 1]} is one record.
        return False
    if isinstance(first_entry, list):  # {"sentences": [["A.", "B."], ["C.", "D."]]} has two rows.
        return True
    return len(value) > 1  # With no second column, {"text": ["A.", "B."]} is one record.


def _is_rectangular(value: dict[str, Any]) -> bool:
    """Whether a JSON object's fields are all lists or objects, of one length that is not zero."""
    if not all(isinstance(each, list | dict) for each in value.values()):
        return False
    lengths = {len(each) for each in value.values()}
    return len(lengths) == 1 and 0 not in lengths


def _rows_of(by_column: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Return the rows of a table whose columns are lists, or objects with a field a row."""
    cells = (each.values() if isinstance(each, dict) else each for each in by_column.values())
    return zip(*cells, strict=True)


def _read_records(
    records: _NumberedValues, file_name: str, options: ReadOptions
) -> list[ChosenText]:
    """Read JSON objects as a paragraph each or, if they hold a sentence each, as a table's rows.

    Each object comes with its line. The text fields are chosen from the first object.
    """
    [(first_line, first)], records = tables.peek(records, 1)
    cells = tables.make_row(first_line, first.values()).cells
    sample = columns.Sample(f"{file_name}, line {first_line}", list(first), [cells])
    text_columns = columns.choose_text_columns(sample, options)
    fields = [columns.normalised(field) for field in first]
    text_fields = [fields[i] for i in text_columns]

    def starts_with_one_sentence() -> bool:
        first_text = cells[text_columns[0]]
        return len(text_columns) == 1 and columns.is_one_sentence(first_text, options.language)

    # The records are a table's rows if the user groups them, or if the text is named "sentence".
    is_table = bool(options.group_by) or text_fields[0] == "sentence"
    # Failing that, they are rows if the first holds one sentence and shares an id with the second.
    if not is_table and starts_with_one_sentence():
        first_two, records = tables.peek(records, 2)
        if len(first_two) == 2:
            _, second = first_two[1]
            is_table = _share_an_id(first, second)
    if is_table:
        rows = ((line, _values_of(record, fields)) for line, record in records)
        return _read_table(first.keys(), rows, file_name, options, first_line)
    passages = (_paragraph(record, text_fields, line, file_name) for line, record in records)
    return [ChosenText(passages, f"text from {sample.quote(text_columns)}, a paragraph a row")]


def _share_an_id(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two records agree in a field whose name may identify a paragraph."""
    return any(second.get(field) == first[field] for field in first if columns.is_id_name(field))


def _paragraph(
    record: dict[str, Any], text_fields: list[str], line: int, file_name: str
) -> Passage:
    """Return a JSON object's paragraph, with its id and any order of sentences that it states.

    `text_fields` has the normalised name of the one text field, or of a field for each sentence.
    """
    values = _by_normalised_name(record)
    texts = [values[field] or "" for field in text_fields]
    content = texts if len(texts) > 1 else texts[0]
    ids = (str(values[field]) for field in tables.ID_NAMES if values.get(field) is not None)
    passage = tables.passage(content, line, file_name, identity=next(ids, None))
    text_columns = [i for i, field in enumerate(record) if columns.normalised(field) in text_fields]
    stated_orders = orders.stated_in_row(list(record), list(record.values()), text_columns)
    return passage._replace(orders=stated_orders)


def _by_normalised_name(record: dict[str, Any]) -> dict[str, Any]:
    return {columns.normalised(field): value for field, value in record.items()}


def _values_of(record: dict[str, Any], fields: list[str]) -> list[Any]:
    """Return a record's value for each normalised name in `fields`, or None where it has none."""
    values = _by_normalised_name(record)
    return [values.get(field) for field in fields]


def _read_table(
    names: Iterable[Any], rows: _NumberedValues, file_name: str, options: ReadOptions, line: int = 1
) -> list[ChosenText]:
    """Read numbered rows of JSON values as a table, whose column `names` stand on `line`."""
    header = tables.make_row(line, map(str, names))
    return tables.read_columns(header, itertools.starmap(tables.make_row, rows), file_name, options)


def _sind_stories(annotations: list[Any], file_name: str) -> Iterator[Passage]:
    """Yield the stories of the SIND corpus, each with its photo captions in order.

    Each annotation is a list that holds one caption, with its story's id and its place.
    """
    stories = collections.defaultdict(list)
    for index, annotation in enumerate(annotations, 1):
        try:
            caption = annotation[0]
            place = int(caption["worker_arranged_photo_order"])
            text = caption.get("original_text") or caption["text"]
            stories[str(caption["story_id"])].append((place, text.strip()))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise UserError(f"{file_name}: annotation {index} is not a SIND caption") from error
    for index, (story_id, captions) in enumerate(stories.items(), 1):
        yield tables.passage([text for _, text in sorted(captions)], index, file_name, story_id)
