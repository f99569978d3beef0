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
SURE_NAMES = ("sentence1", "sent1", "s1", "sentences", "text", "abstract", "content", "body")
# These three may instead hold an id, a title, or the context of the text.
TEXT_NAMES = (*SURE_NAMES, "sentence", "paragraph", "story")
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
def key(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


@functools.lru_cache(1024)
def stem(name: str) -> str:
    """Return a column's `key` with any closing number set to 1, so that a series shares one name.

    An "input" before a numbered name is dropped: "Sentence 3" and "InputSentence4" both give
    "sentence1".
    """
    return re.sub(r"^(?:input)?(\D+)\d{1,4}$", r"\g<1>1", key(name))


def is_text_name(name: str, field: str = "") -> bool:
    """Whether `field` lists this column or, with no `field`, the name is usual for text."""
    if field:
        return key(name) in map(key, [field, *field.split(",")])
    return stem(name) in TEXT_NAMES


def is_id_name(name: str) -> bool:
    """Whether a column's name says that it may identify a paragraph. "valid" does not."""
    is_id = _PARAGRAPH_ID.fullmatch(key(name)) or _OTHER_ID.fullmatch(name)
    return bool(is_id) and not _NOT_PARAGRAPH_ID.match(key(name))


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
        """The sorted letters in the top rows, to compare texts however they are split."""
        text = "".join(str(row[i]) for row in self.rows[:_COMPARED_ROWS] for i in columns)
        return sorted(filter(str.isalpha, text.lower()))

    def quote(self, columns: list[int]) -> str:
        """The names of these columns, for a message."""
        return ", ".join(repr(self.names[i]) for i in columns)[:_LONGEST_LISTING]

    def error(self, problem: str, option: str) -> UserError:
        """An error that lists the columns and names the flag that picks a column."""
        names = printable(", ".join(filter(None, self.names))[:_LONGEST_LISTING])
        return UserError(f"{self.where}: of the columns {names}, {problem}; set {option}")

    def find(self, wanted: str, option: str) -> list[int]:
        """The columns named by `wanted`, the value of the flag `option`. Commas separate names."""
        keys = [key(name) for name in self.names]
        # A column's own name may hold a comma, so the whole value is tried first.
        parts = [wanted] if key(wanted) in keys else wanted.split(",")
        if missing := [part for part in parts if key(part) not in keys]:
            raise self.error(f"none is named {missing[0]!r}", option)
        return [i for part in parts for i, found in enumerate(keys) if found == key(part)]


def in_number_order(names: Sequence[str], columns: Iterable[int]) -> list[int]:
    """Sort columns by their names, so that "s2" comes before "s10"."""
    return sorted(columns, key=lambda i: (len(key(names[i])), key(names[i])))


def text_columns(sample: Sample, options: ReadOptions) -> list[int]:
    """Return the column that holds the text, or the numbered columns that hold a sentence each."""
    if options.field:
        return sample.find(options.field, flag("field"))
    ordered = in_number_order(sample.names, range(len(sample.names)))
    # The columns in which some cell has words, and those in which some cell ends like a sentence.
    wordy = [i for i in ordered if any(map(has_words, sample.cells([i])))]
    prose = {i for i in wordy if any(map(is_prose, sample.cells([i])))}

    # A candidate is one column, or a series of numbered columns.
    candidates = []
    for name in TEXT_NAMES:
        if named := [i for i in ordered if stem(sample.names[i]) == name]:
            candidates.append(named)
    if not candidates:
        if len(wordy) != 1:
            raise sample.error("cannot tell which holds the text", flag("field"))
        candidates = [wordy]

    def merit(candidate: list[int]) -> tuple[bool, bool]:
        holds_prose = not prose.isdisjoint(candidate)
        holds_words = candidate[0] in wordy
        return holds_prose, holds_words

    # Of equal candidates, `max` takes the first, whose name comes earlier in `TEXT_NAMES`.
    best = max(candidates, key=merit)
    if rival := _rival_text_columns(sample, best, candidates, prose, options.language):
        both = f"{sample.quote(best)} or {sample.quote(rival)}"
        raise sample.error(f"either {both} may hold the text", flag("field"))
    return best


def _rival_text_columns(
    sample: Sample, best: list[int], candidates: list[list[int]], prose: set[int], language: str
) -> list[int] | None:
    """Return columns that are as likely to hold the text as the `best` candidate, if any are.

    A candidate is the index of one column, or the indices of a series of numbered columns. `prose`
    has the columns in which some cell ends like a sentence.
    """
    letters_of_best = sample.letters(best)
    # A candidate is a rival if its name surely means text, it holds prose, and its text differs
    # from the best candidate's. `stem` turns the name of any column of a series into the first's.
    for candidate in candidates:
        has_sure_name = stem(sample.names[candidate[0]]) in SURE_NAMES
        if (
            has_sure_name
            and prose.intersection(candidate)
            and sample.letters(candidate) != letters_of_best
        ):
            return candidate
    # A column of prose with over twice the letters is a rival too, if the best candidate may hold
    # only its titles: each cell is exactly one sentence, and the name is not just "sentence".
    longer = [i for i in prose if len(sample.letters([i])) > 2 * len(letters_of_best)]
    if not longer or key(sample.names[best[0]]) == "sentence":
        return None
    may_be_titles = all(is_one_sentence(cell, language) for cell in sample.cells(best))
    return [longer[0]] if may_be_titles else None


def group_columns(sample: Sample, text: list[int], options: ReadOptions) -> list[int] | None:
    """Return the columns whose values group a table's rows into paragraphs.

    Args:
        sample: The table's first rows.
        text: The columns that hold the text.
        options: The user's choices.

    Returns:
        None if each row is a whole paragraph, and an empty list if all rows are one paragraph.
    """
    keys = [key(name) for name in sample.names]
    # "row" and "none" are keywords, unless the table has a column of that name.
    if options.group_by == "row" and "row" not in keys:
        return None
    if options.group_by == "none" and "none" not in keys:
        return []
    if options.group_by:
        return sample.find(options.group_by, GROUP_FLAG)
    if len(text) > 1 or keys[text[0]] in _WHOLE_PARAGRAPH_NAMES:
        return None
    return _guess_group_columns(sample, text[0], options.language)


def _guess_group_columns(sample: Sample, text: int, language: str) -> list[int] | None:
    """Guess which columns group the rows into paragraphs, or ask the user if there is doubt.

    `text` is the index of the only text column. The result is None if each row is a whole
    paragraph, and an empty list if all rows are one paragraph.
    """
    rows = [row for row in sample.rows if row[text]]
    # A row is "single" if its text is exactly one sentence. In a column named "sentence", one
    # such row speaks for all the rows.
    single_count = sum(is_one_sentence(row[text], language) for row in rows)
    is_named_sentence = key(sample.names[text]) == "sentence"
    all_single = single_count == len(rows) or (is_named_sentence and single_count > 0)
    mostly_single = single_count > len(rows) / 2
    values = [_filled_down([str(row[i]) for row in rows]) for i in range(len(sample.names))]

    def paragraph_count(columns: list[int]) -> int:
        """The number of paragraphs that these columns would make."""
        identities = zip(*(values[i] for i in columns), strict=True)
        return len(list(itertools.groupby(identities)))

    # A value that never repeats only numbers the sentences.
    others = [i for i in range(len(values)) if i != text and any(values[i])]
    repeating = [i for i in others if len(set(values[i])) < len(rows)]
    ids = [i for i in repeating if is_id_name(sample.names[i])]
    # Prefer the ids that join some neighbouring rows to the ids that only repeat far apart.
    if joining_ids := [i for i in ids if paragraph_count([i]) < len(rows)]:
        ids = joining_ids

    if not all_single:
        if mostly_single and ids:
            raise _ask_for_grouping(sample, ids)
        return None
    if ids:
        # The ids must join some rows, and cut no more paragraphs than the best-named ids do alone.
        surest = [i for i in ids if _PARAGRAPH_ID.fullmatch(key(sample.names[i]))] or ids[:1]
        ids_agree = paragraph_count(surest) == paragraph_count(ids)
        if ids_agree and paragraph_count(ids) < len(rows):
            return ids
        raise _ask_for_grouping(sample, ids)
    # With no id by name, a column may still be an id if its equal values stand together, it starts
    # in the first row, and it has several values.
    clustered = [i for i in repeating if paragraph_count([i]) == len(set(values[i]))]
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
