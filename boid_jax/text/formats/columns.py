"""Choose a table's columns: those that hold the text, and those that group rows into paragraphs.

Each choice rests on the header and the first rows. Where two choices are plausible, the error
names the flag that decides.
"""

import dataclasses
import functools
import itertools
import re
import unicodedata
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
_OTHER_ID = re.compile(r"(?i:.*[\W_]id|(group|question)(id)?|id \d+)|.*[a-z]I[dD]")
_NOT_PARAGRAPH_ID = re.compile("sent|line|speaker|author|user|annotator|worker|label")


@functools.lru_cache(1024)
def key(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


@functools.lru_cache(1024)
def stem(name: str) -> str:
    """The key that numbered columns share: "Sentence 3" and "InputSentence4" give "sentence1"."""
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
    return len(text) > 5 and ends_sentence(text) and not re.fullmatch(r"#[A-Z/0]+[!?]", text)


def has_words(cell: Any) -> bool:
    """Whether a cell holds more than a number, a date or a single word."""
    text = str(cell)
    several = len(text.split(maxsplit=1)) > 1 and any(map(str.isalpha, text))
    return several or is_prose(text) or (3 < len(text) <= 5 and ends_sentence(text))


def is_sentence(cell: Any, language: str) -> bool:
    """Whether a cell holds a single sentence, and not a list or several lines."""
    if not isinstance(cell, str) or re.search(r"""^\[\s*['"].*\]$|<eos>|\n""", cell):
        return False
    return len(split_sentences(cell[:2000], language)) == 1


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
        text = "".join(str(row[i]) for row in self.rows[:10] for i in columns)
        return sorted(filter(str.isalpha, text.lower()))

    def quote(self, columns: list[int]) -> str:
        """The names of these columns, for a message."""
        return ", ".join(repr(self.names[i]) for i in columns)[:200]

    def error(self, problem: str, option: str) -> UserError:
        """An error that lists the columns and names the flag that picks one."""
        names = printable(", ".join(filter(None, self.names))[:200])
        return UserError(f"{self.where}: of the columns {names}, {problem}; set {option}")

    def find(self, wanted: str, option: str) -> list[int]:
        """The columns that a flag names. Commas separate several names."""
        keys = [key(name) for name in self.names]
        parts = [wanted] if key(wanted) in keys else wanted.split(",")
        if missing := [part for part in parts if key(part) not in keys]:
            raise self.error(f"none is named {missing[0]!r}", option)
        return [i for part in parts for i, found in enumerate(keys) if found == key(part)]


def text_columns(sample: Sample, options: ReadOptions) -> list[int]:
    """The column that holds the text, or the numbered columns that hold a sentence each."""
    if options.field:
        return sample.find(options.field, flag("field"))
    keys = [key(name) for name in sample.names]
    by_number = sorted(range(len(keys)), key=lambda i: (len(keys[i]), keys[i]))
    named = [[i for i in by_number if stem(keys[i]) == name] for name in TEXT_NAMES]
    wordy = [i for i in by_number if any(map(has_words, sample.cells([i])))]
    prose = {i for i in wordy if any(map(is_prose, sample.cells([i])))}
    if not any(named) and len(wordy) != 1:
        raise sample.error("cannot tell which holds the text", flag("field"))
    candidates = list(filter(None, named)) or [wordy]
    best = max(candidates, key=lambda each: (bool(prose & set(each)), each[0] in wordy))

    # Another well-named column of prose is a rival, unless it holds the same text.
    letters = sample.letters(best)
    rivals = [each for each in named[: len(SURE_NAMES)] if prose & set(each)]
    rivals = [each for each in rivals if sample.letters(each) != letters]
    # So is a much longer text, if the best column's cells are short enough to be its titles.
    longer = [[i] for i in prose if len(sample.letters([i])) > 2 * len(letters)]
    is_short = (is_sentence(cell, options.language) for cell in sample.cells(best))
    if rivals or (longer and keys[best[0]] != "sentence" and all(is_short)):
        both = f"{sample.quote(best)} or {sample.quote((rivals or longer)[0])}"
        raise sample.error(f"either {both} may hold the text", flag("field"))
    return best


def group_columns(sample: Sample, text: list[int], options: ReadOptions) -> list[int] | None:
    """The columns whose values group a table's rows into paragraphs.

    Returns None if each row is a whole paragraph, and an empty list if all the rows are one.
    """
    keys = [key(name) for name in sample.names]
    if options.group_by in ("row", "none") and options.group_by not in keys:
        return None if options.group_by == "row" else []
    if options.group_by:
        return sample.find(options.group_by, GROUP_FLAG)
    if len(text) > 1 or keys[text[0]] in ("sentences", "abstract", "paragraph", "story"):
        return None
    rows = [row for row in sample.rows if row[text[0]]]
    single = sum(is_sentence(row[text[0]], options.language) for row in rows)
    all_single = single == len(rows) or (single > 0 and keys[text[0]] == "sentence")
    values = [_filled_down([str(row[i]) for row in rows]) for i in range(len(keys))]

    def runs(columns: list[int]) -> int:
        """The number of paragraphs that these columns would make."""
        return len(list(itertools.groupby(zip(*(values[i] for i in columns), strict=True))))

    # A value that never repeats only numbers the sentences.
    others = [i for i in range(len(keys)) if i not in text and any(values[i])]
    repeated = [i for i in others if len(set(values[i])) < len(rows)]
    ids = [i for i in repeated if is_id_name(sample.names[i])]
    ids = [i for i in ids if runs([i]) < len(rows)] or ids
    if not all_single and (2 * single <= len(rows) or not ids):
        return None
    surest = [i for i in ids if _PARAGRAPH_ID.fullmatch(keys[i])] or ids[:1]
    if ids and all_single and runs(surest) == runs(ids) < len(rows):
        return ids
    # With no id, any column whose equal values stand together may be one.
    doubtful = ids or [i for i in repeated if rows[0][i] and 1 < runs([i]) == len(set(values[i]))]
    if doubtful:
        raise UserError(
            f"{sample.where}: the rows hold single sentences, and {sample.quote(doubtful)} may "
            f"group them; set {GROUP_FLAG} to the column that names the paragraph, to row for a "
            "paragraph a row, or to none for one paragraph"
        )
    return []


def _filled_down(cells: list[str]) -> list[str]:
    """Repeat each value in the empty cells below it, as a merged cell does."""
    return list(itertools.accumulate(cells, lambda above, cell: cell or above, initial=""))[1:]
