"""What `Orderer` returns. Indices and places count from 0."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Alternative:
    """An order other than the chosen one.

    Attributes:
        indices: The input's indices, in this order.
        sentences: The input's own strings, in this order.
        confidence: The probability that this order is exactly right.
        labels: Each sentence's label, as in `Result`.
    """

    indices: list[int]
    sentences: list[str]
    confidence: float
    labels: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Result:
    """A paragraph, ordered.

    Attributes:
        indices: The input's indices, in the predicted order.
        sentences: The input's own strings, in the predicted order.
        confidence: The probability that the order is exactly right.
        alternatives: Other orders that read differently, likeliest first, if any were asked for.
            Their confidences and the result's add up to at most 1.
        left_out: The indices of the sentences that a model trained with noise takes for
            intruders. They are not in `indices`.
        truncated: How many sentences were too long for the encoder, which saw only part of them.
        unreadable: Whether the script or the language is foreign to the model, so that the order
            is a guess.
        labels: For each of `sentences`, the label that stood before it, such as "A." or a bullet,
            or else "". Labels are taken only from a paragraph that is given as one string, and
            the model does not see them.
    """

    indices: list[int]
    sentences: list[str]
    confidence: float
    alternatives: list[Alternative] = dataclasses.field(default_factory=list)
    left_out: list[int] = dataclasses.field(default_factory=list)
    truncated: int = 0
    unreadable: bool = False
    labels: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Insertion:
    """A new sentence, placed in a text of n sentences.

    Attributes:
        place: From 0 to n. The new sentence goes before the one that has this index.
        probabilities: The probability of each of the n + 1 places.
        sentences: The text with the new sentence in it.
        confidence: The probability of `place`.
        labels: Each sentence's label, as in `Result`. The new sentence has none.
    """

    place: int
    probabilities: list[float]
    sentences: list[str]
    confidence: float
    labels: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Move:
    """A suggested edit: `text.insert(place, text.pop(sentence))`.

    Attributes:
        sentence: The index of the sentence to move.
        place: Its index after the move.
        confidence: The probability that this move restores the true text, assuming even prior
            odds that one sentence was moved.
    """

    sentence: int
    place: int
    confidence: float


@dataclasses.dataclass(frozen=True)
class Report:
    """A text, checked.

    Attributes:
        coherence: The probability that the text is intact and not shuffled or mixed with other
            text, assuming even prior odds. It is NaN for fewer than two sentences.
        intruders: For each sentence, the probability that it is the one that does not belong.
        moves: Edits that would make the text likelier, best first.
        unreadable: Whether the script or the language is foreign to the model.
        truncated: How many sentences were too long for the encoder, which saw only part of them.
    """

    coherence: float
    intruders: list[float]
    moves: list[Move]
    unreadable: bool = False
    truncated: int = 0
