"""Reads a paragraph's place in a corpus from an id of the form `source:document#number`."""

import hashlib
from collections.abc import Sequence

_RESERVED_ONE_IN = 10  # documents


def source_of(paragraph_id: str) -> str:
    """Return the source in an id of the form `source:document#number`, or "" if it has none."""
    source, colon, _ = paragraph_id.partition(":")
    return source if colon else ""


def document_of(paragraph_id: str) -> str:
    """Return a paragraph's id without its final `#number`, which leaves its document's id."""
    return paragraph_id.rpartition("#")[0] or paragraph_id


def number_of(paragraph_id: str) -> int:
    """Return a paragraph's position in its document, or 0 if its id gives none."""
    _, hash_sign, number = paragraph_id.rpartition("#")
    return int(number) if hash_sign and number.isdecimal() else 0


def is_reserved(paragraph_id: str) -> bool:
    """Whether a paragraph is in the tenth of the documents that a backbone is never tuned on."""
    digest = hashlib.sha256(document_of(paragraph_id).encode()).hexdigest()
    return int(digest, 16) % _RESERVED_ONE_IN == 0


def group_by_source(ids: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices of each source's paragraphs."""
    sources: dict[str, list[int]] = {}
    for index, paragraph_id in enumerate(ids):
        sources.setdefault(source_of(paragraph_id), []).append(index)
    return sources


def group_by_document(ids: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices of each document's paragraphs, in reading order."""
    documents: dict[str, list[int]] = {}
    for index in sorted(range(len(ids)), key=lambda index: number_of(ids[index])):
        documents.setdefault(document_of(ids[index]), []).append(index)
    return documents
