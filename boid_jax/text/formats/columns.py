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
        """The indices of the columns that the user `requested`, with commas between their names.

        `option` is the flag that took the names, for the error if a column is missing.
        """
        header = [normalised(name) for name in self.names]
        # A column's own name may hold a comma, so the whole value is tried first.
        names = [requested] if normalised(requested) in header else requested.split(",")
        if missing := [name for name in names if normalised(name) not in header]:
            raise self.error(f"none is named {missing[0]!r}", option)
        return [i for name in names for i, each in enumerate(header) if each == normalised(name)]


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
    # One kind of rival has a name such as "text", and prose that is no copy of the best's text.
    for candidate in candidates:
        has_text_name = series_name(sample.names[candidate[0]]) in _CERTAIN_TEXT_NAMES
        has_prose = any(i in with_prose for i in candidate)
        if has_text_name and has_prose and sample.letters(candidate) != letters_of_best:
            return candidate
    # The other kind has much longer prose, for which the best candidate may hold only the titles.
    longer = [i for i in with_prose if len(sample.letters([i])) > 2 * len(letters_of_best)]
    if not longer or normalised(sample.names[best[0]]) == "sentence":
        return None
    may_be_titles = all(is_one_sentence(cell, language) for cell in sample.cells(best))
    return [longer[0]] if may_be_titles else None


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
    is_named_sentence = normalised(sample.names[text_column]) == "sentence"
    rows_are_sentences = one_sentence_count == len(rows) or (
        is_named_sentence and one_sentence_count > 0
    )
    column_values = [_filled_down([str(row[i]) for row in rows]) for i in range(len(sample.names))]

    def paragraph_count(columns: list[int]) -> int:
        """The number of runs of neighbouring rows that agree in these columns."""
        row_ids = zip(*(column_values[i] for i in columns), strict=True)
        return len(list(itertools.groupby(row_ids)))

    # Only a column in which some value repeats can group rows.
    others = [i for i, values in enumerate(column_values) if i != text_column and any(values)]
    repeating = [i for i in others if len(set(column_values[i])) < len(rows)]
    id_columns = [i for i in repeating if is_id_name(sample.names[i])]
    # Prefer the ids that repeat in neighbouring rows to the ids that only repeat far apart.
    id_columns = [i for i in id_columns if paragraph_count([i]) < len(rows)] or id_columns

    if not rows_are_sentences:
        if id_columns and one_sentence_count > len(rows) / 2:
            raise _ask_for_grouping(sample, id_columns)
        return None
    if id_columns:
        # All the ids together must group the rows as the main ids, such as "doc_id", do alone.
        main_ids = [i for i in id_columns if _PARAGRAPH_ID.fullmatch(normalised(sample.names[i]))]
        ids_agree = paragraph_count(main_ids or id_columns[:1]) == paragraph_count(id_columns)
        if ids_agree and paragraph_count(id_columns) < len(rows):
            return id_columns
        raise _ask_for_grouping(sample, id_columns)
    # No column is named like an id. One may still be an id if its equal values stand together, it
    # is filled in the first row, and it has several values.
    clustered = [i for i in repeating if paragraph_count([i]) == len(set(column_values[i]))]
    if doubtful := [i for i in clustered if rows[0][i] and paragraph_count([i]) > 1]:
        raise _ask_for_grouping(sample, doubtful)
    return []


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
