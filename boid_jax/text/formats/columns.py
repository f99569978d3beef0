"""Choose a table's columns: those that hold the text, and those that group rows into paragraphs.

Each choice rests on the header and the first rows. Where two choices are plausible, the error
names the flag that decides.
"""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from boid_jax.errors import UserError
from boid_jax.terminal import printable
from boid_jax.text.paragraph import ReadOptions, flag
from boid_jax.text.sentences import ends_sentence, split_sentences

# Names of text columns, in order of preference. "sentence1" stands for sentence1, sentence2...
_CERTAIN_TEXT_NAMES = (
    "sentence1",
    "sent1",
    "s1",
    "sentences",
    "text",
    "abstract",
    "content",
    "body",
)
# The last three may instead hold an id, a title, or the context of the text.
TEXT_NAMES = (*_CERTAIN_TEXT_NAMES, "sentence", "paragraph", "story")
GROUP_FLAG = flag("group_by")
_PARAGRAPH_ID = re.compile(
    r"(u|uu|pm)?id|(doc|document|para|paragraph|story|article|passage)"
    r"(id|idx|index|no|nr|num|number|name|title)?"
)
_OTHER_ID = re.compile(
    r"(?i:.*[\W_]id|(group|question)(id)?|id \d+)"  # "essay_id", "group", "id 2"
    r"|.*[a-z]I[dD]"  # "essayId"
)
_NOT_PARAGRAPH_ID = re.compile("sent|line|speaker|author|user|annotator|worker|label")
_WHOLE_PARAGRAPH_NAMES = ("sentences", "abstract", "paragraph", "story")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_SEVERAL_TEXTS = re.compile(r"""^\[\s*['"].*\]$|<eos>|\n""")  # a printed list, or divided text

# Lengths, in characters.
_SHORTEST_PROSE = 6
_SHORTEST_REPLY = 4  # such as "Yes."
_LONGEST_SPLIT = 2000  # of a cell, to count its sentences
_LONGEST_LISTING = 200  # of the names in a message
_COMPARED_ROWS = 10


@functools.lru_cache(1024)
def normalised(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


@functools.lru_cache(1024)
def series_name(name: str) -> str:
    """Return the name that a series of numbered columns shares: "sentence1" for "Sentence 3".

    "InputSentence4" gives "sentence1" too. A name with no number only loses its case and
    punctuation.
    """
    return re.sub(r"^(?:input)?(\D+)\d{1,4}$", r"\g<1>1", normalised(name))


def is_text_name(name: str, field: str = "") -> bool:
    """Whether a column's name says that it holds the text.

    `field` is the user's own choice of columns, as one name or several with commas between. Without
    it, a usual name such as "text" or "sentence 2" counts.
    """
    if field:
        return normalised(name) in map(normalised, [field, *field.split(",")])
    return series_name(name) in TEXT_NAMES


def is_id_name(name: str) -> bool:
    """Whether a column's name, such as "doc_id" but not "user_id", may name a paragraph's id."""
    is_id = _PARAGRAPH_ID.fullmatch(normalised(name)) or _OTHER_ID.fullmatch(name)
    return bool(is_id) and not _NOT_PARAGRAPH_ID.match(normalised(name))


def is_prose(cell: Any) -> bool:
    """Whether a cell ends like a sentence. "No." and a spreadsheet's "#DIV/0!" do not count."""
    text = str(cell)
    if len(text) < _SHORTEST_PROSE:
        return False
    return ends_sentence(text) and not _SPREADSHEET_ERROR.fullmatch(text)


def has_words(cell: Any) -> bool:
    """Whether a cell holds several words, or ends like a sentence, even one as short as "Yes."."""
    text = str(cell)
    has_several_words = len(text.split(maxsplit=1)) > 1 and any(map(str.isalpha, text))
    if has_several_words or is_prose(text):
        return True
    return _SHORTEST_REPLY <= len(text) < _SHORTEST_PROSE and ends_sentence(text)


def is_one_sentence(cell: Any, language: str) -> bool:
    """Whether a cell holds exactly one sentence, and not several, a list or several lines."""
    if not isinstance(cell, str) or _SEVERAL_TEXTS.search(cell):
        return False
    return len(split_sentences(cell[:_LONGEST_SPLIT], language)) == 1


@dataclasses.dataclass
class Sample:
    """A table's column names and its first rows, each row with a cell for every column."""

    where: str  # the file and the header's line, for messages
    names: list[str]
    rows: list[list[Any]]

    def cells(self, columns: list[int]) -> list[Any]:
        """The cells of these columns that are not empty."""
        return [row[i] for row in self.rows for i in columns if row[i]]

    def letters(self, columns: list[int]) -> list[str]:
        """The sorted letters in the top rows of these columns.

        They are equal for two copies of one text, even if one copy is split or shuffled.
        """
        text = "".join(str(row[i]) for row in self.rows[:_COMPARED_ROWS] for i in columns)
        return sorted(filter(str.isalpha, text.lower()))

    def quote(self, columns: list[int]) -> str:
        """The names of these columns, for a message."""
        return ", ".join(repr(self.names[i]) for i in columns)[:_LONGEST_LISTING]

    def error(self, problem: str, option: str) -> UserError:
        """An error that lists the columns and names the flag that picks a column."""
        names = printable(", ".join(filter(None, self.names))[:_LONGEST_LISTING])
        return UserError(f"{self.where}: of the columns {names}, {problem}; set {option}")

    def find(self, requested: str, option: str) -> list[int]:
        """Return the indices of the columns that the user named, in the user's order.

        `requested` is one name, or several with commas between. `option` is the flag that took the
        names, for the error if a column is missing.
        """
        # A column's own name may hold a comma, so the whole value is tried first.
        if indices := indices_named(self.names, requested):
            return indices
        found = []
        for name in requested.split(","):
            indices = indices_named(self.names, name)
            if not indices:
                raise self.error(f"none is named {name!r}", option)
            found += indices
        return found


def indices_named(header: Sequence[str], name: str) -> list[int]:
    """Return the index of each column that has this name, ignoring case and punctuation."""
    return [i for i, column in enumerate(header) if normalised(column) == normalised(name)]


def in_number_order(names: Sequence[str], columns: Iterable[int]) -> list[int]:
    """Sort the indices `columns` by their `names`, shortest first, so that "s2" precedes "s10"."""
    return sorted(columns, key=lambda i: (len(normalised(names[i])), normalised(names[i])))


def choose_text_columns(sample: Sample, options: ReadOptions) -> list[int]:
    """Return the index of the text column, or the indices of columns with a sentence each."""
    if options.field:
        return sample.find(options.field, flag("field"))
    ordered = in_number_order(sample.names, range(len(sample.names)))
    # The columns in which some cell has words, and those in which some cell ends like a sentence.
    with_words = [i for i in ordered if any(map(has_words, sample.cells([i])))]
    with_prose = {i for i in with_words if any(map(is_prose, sample.cells([i])))}

    # A candidate is one column, or a series of numbered columns.
    candidates = []
    for name in TEXT_NAMES:
        if named := [i for i in ordered if series_name(sample.names[i]) == name]:
            candidates.append(named)
    if not candidates:
        if len(with_words) != 1:
            raise sample.error("cannot tell which holds the text", flag("field"))
        candidates = [with_words]

    def merit(candidate: list[int]) -> tuple[bool, bool]:
        holds_prose = not with_prose.isdisjoint(candidate)
        holds_words = candidate[0] in with_words
        return holds_prose, holds_words

    # Of equal candidates, `max` takes the first, whose name comes earlier in `TEXT_NAMES`.
    best = max(candidates, key=merit)
    if rival := _rival_text_columns(sample, best, candidates, with_prose, options.language):
        both = f"{sample.quote(best)} or {sample.quote(rival)}"
        raise sample.error(f"either {both} may hold the text", flag("field"))
    return best


def _rival_text_columns(
    sample: Sample,
    best: list[int],
    candidates: list[list[int]],
    with_prose: set[int],
    language: str,
) -> list[int] | None:
    """Return columns that are as likely to hold the text as the `best` candidate, if any are.

    A candidate is the index of one column, or the indices of a series of numbered columns.
    `with_prose` has the columns in which some cell ends like a sentence.
    """
    letters_of_best = sample.letters(best)
    # A candidate with a name such as "text" is a rival if it has prose of its own.
    for candidate in candidates:
        has_text_name = series_name(sample.names[candidate[0]]) in _CERTAIN_TEXT_NAMES
        has_prose = any(i in with_prose for i in candidate)
        if has_text_name and has_prose:
            is_copy_of_best = sample.letters(candidate) == letters_of_best
            if not is_copy_of_best:
                return candidate

    # So is a column of much longer prose, if `best` may hold only the titles of that prose.
    much_longer = [i for i in with_prose if len(sample.letters([i])) > 2 * len(letters_of_best)]
    if much_longer and _may_hold_titles(sample, best, language):
        return [much_longer[0]]
    return None


def _may_hold_titles(sample: Sample, columns: list[int], language: str) -> bool:
    """Whether each cell of these columns is a single sentence, which could be a title."""
    if normalised(sample.names[columns[0]]) == "sentence":
        return False  # The name says that these are the sentences of the text.
    return all(is_one_sentence(cell, language) for cell in sample.cells(columns))


def choose_group_columns(
    sample: Sample, text_columns: list[int], options: ReadOptions
) -> list[int] | None:
    """Return the columns whose values group a table's rows into paragraphs.

    Args:
        sample: The table's first rows.
        text_columns: The columns that hold the text.
        options: The user's choices.

    Returns:
        None if each row is a whole paragraph, and an empty list if all rows are one paragraph.
    """
    names = [normalised(name) for name in sample.names]
    # "row" and "none" are keywords, unless the table has a column of that name.
    if options.group_by == "row" and "row" not in names:
        return None
    if options.group_by == "none" and "none" not in names:
        return []
    if options.group_by:
        return sample.find(options.group_by, GROUP_FLAG)
    if len(text_columns) > 1 or names[text_columns[0]] in _WHOLE_PARAGRAPH_NAMES:
        return None
    return _guess_group_columns(sample, text_columns[0], options.language)


def _guess_group_columns(sample: Sample, text_column: int, language: str) -> list[int] | None:
    """Guess which columns group the rows into paragraphs, or raise to ask the user if in doubt.

    The result is None if each row is a whole paragraph, and an empty list if all rows are one
    paragraph.
    """
    rows = [row for row in sample.rows if row[text_column]]
    one_sentence_count = sum(is_one_sentence(row[text_column], language) for row in rows)
    if normalised(sample.names[text_column]) == "sentence" and one_sentence_count > 0:
        rows_are_sentences = True  # The name outweighs any cells that split into several sentences.
    else:
        rows_are_sentences = one_sentence_count == len(rows)

    repeating = _repeating_columns(rows, len(sample.names), text_column)
    id_columns = _id_columns(sample.names, repeating)
    if not rows_are_sentences:
        most_rows_are_sentences = one_sentence_count > len(rows) / 2
        if id_columns and most_rows_are_sentences:
            raise _ask_for_grouping(sample, id_columns)
        return None
    if id_columns:
        if not _ids_group_clearly(sample.names, id_columns, repeating):
            raise _ask_for_grouping(sample, id_columns)
        return id_columns

    # No column is named like an id. Ids under another name would start in the first row.
    doubtful = [i for i, values in repeating.items() if rows[0][i] and _forms_groups(values)]
    if doubtful:
        raise _ask_for_grouping(sample, doubtful)
    return []


def _repeating_columns(rows: list[list[Any]], width: int, text_column: int) -> dict[int, list[str]]:
    """Map the index of each column that repeats a value, and so could group rows, to its values.

    The text column and empty columns are left out. An empty cell counts as the value above it.
    """
    repeating = {}
    for i in range(width):
        values = _filled_down([str(row[i]) for row in rows])
        has_repeat = len(set(values)) < len(values)
        if i != text_column and any(values) and has_repeat:
            repeating[i] = values
    return repeating


def _id_columns(header: list[str], values_by_column: dict[int, list[str]]) -> list[int]:
    """Return the indices of those columns in `values_by_column` that are named like ids.

    Ids that repeat in neighbouring rows are preferred to ids that only repeat far apart.
    """
    named = [i for i in values_by_column if is_id_name(header[i])]
    with_equal_neighbours = [i for i in named if _has_equal_neighbours(values_by_column[i])]
    return with_equal_neighbours or named


def _ids_group_clearly(
    header: list[str], id_columns: list[int], values_by_column: dict[int, list[str]]
) -> bool:
    """Whether the id columns together join some rows, just as the main ids do without the others.

    The main ids have names such as "doc_id". If none has, the first id is the main one.
    """
    main_columns = [i for i in id_columns if _PARAGRAPH_ID.fullmatch(normalised(header[i]))]
    if not main_columns:
        main_columns = id_columns[:1]

    def ids_of_each_row(columns: list[int]) -> list[tuple[str, ...]]:
        return list(zip(*(values_by_column[i] for i in columns), strict=True))

    all_ids = ids_of_each_row(id_columns)
    main_ids = ids_of_each_row(main_columns)
    return _has_equal_neighbours(all_ids) and _run_count(all_ids) == _run_count(main_ids)


def _forms_groups(values: list[str]) -> bool:
    """Whether a column has several values, and the rows that share a value all stand together."""
    distinct_count = len(set(values))
    return distinct_count > 1 and _run_count(values) == distinct_count


def _has_equal_neighbours(values: Sequence[Any]) -> bool:
    """Whether any value equals the next one."""
    return any(value == following for value, following in itertools.pairwise(values))


def _run_count(values: Sequence[Any]) -> int:
    """Return the number of runs of equal values, such as 3 for [a, a, b, a]."""
    return len(list(itertools.groupby(values)))


def _ask_for_grouping(sample: Sample, doubtful: list[int]) -> UserError:
    """Return the error that asks whether the `doubtful` columns group the rows."""
    return UserError(
        f"{sample.where}: the rows hold single sentences, and {sample.quote(doubtful)} may "
        f"group them; set {GROUP_FLAG} to the column that names the paragraph, to row for a "
        "paragraph a row, or to none for one paragraph"
    )


def _filled_down(cells: list[str]) -> list[str]:
    """Repeat each value in the empty cells below, as a merged cell does."""
    filled = []
    value = ""
    for cell in cells:
        value = cell or value
        filled.append(value)
    return filled
