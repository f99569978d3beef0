"""What `Orderer` returns. Indices and places count from 0."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Alternative:
    """An order other than the chosen one. The fields are as in `Result`."""

    indices: list[int]
    sentences: list[str]
    confidence: float


@dataclasses.dataclass(frozen=True)
class Result:
    """A paragraph, ordered.

    Attributes:
        indices: Where each sentence stood in the input.
        sentences: The input's own strings, in the predicted order.
        confidence: The chance that the order is exactly right.
        alternatives: Other orders, likeliest first, if any were asked for.
        left_out: The indices that a model trained with noise takes for intruders.
        truncated: How many sentences were longer than the encoder reads.
        unreadable: Whether the text is foreign to the model.
    """

    indices: list[int]
    sentences: list[str]
    confidence: float
    alternatives: list[Alternative] = dataclasses.field(default_factory=list)
    left_out: list[int] = dataclasses.field(default_factory=list)
    truncated: int = 0
    unreadable: bool = False


@dataclasses.dataclass(frozen=True)
class Insertion:
    """A new sentence, placed.

    Attributes:
        place: From 0 to n. The sentence goes before the one that has this index.
        probabilities: The chance of each of the n + 1 places.
        sentences: The text with the new sentence in it.
        confidence: The chance of `place`.
    """

    place: int
    probabilities: list[float]
    sentences: list[str]
    confidence: float


@dataclasses.dataclass(frozen=True)
class Move:
    """The edit `text.insert(place, text.pop(sentence))`, and the chance that it is right."""

    sentence: int
    place: int
    confidence: float


@dataclasses.dataclass(frozen=True)
class Report:
    """A paragraph, checked.

    Attributes:
        coherence: The chance that this is real text in its own order.
        intruders: For each sentence, the chance that it is the one that does not belong.
        moves: Edits that would make the text likelier, best first.
        unreadable: Whether the text is foreign to the model.
    """

    coherence: float
    intruders: list[float]
    moves: list[Move]
    unreadable: bool = False
