"""Which text the linter checks. The sentences are model-written."""

import io

import pytest

from boid_jax.lint import blocks, documents
from boid_jax.text.paragraph import ReadOptions
from tests.text.support import A, B, a, b


def pieces(text, name="x.md"):
    document = documents.load(io.BytesIO(text.encode()), name, ReadOptions())
    return [piece for block in blocks.blocks_of(document) for piece in blocks.prose_pieces(block)]


@pytest.mark.parametrize(
    "listing",
    [
        "- Kilns get very hot.\n- Foxes like hens.\n- Bowls may crack.",
        "- `cone`: How hot to fire. It defaults to six.\n- **`hold`**: How long. It is in minutes.",
        "`--cone`\n: How hot to fire the kiln. It defaults to six.",
        "[All about firing kilns.](a.md) [All about glazing bowls.](b.md)",
        "- [Kilns](a.md). A guide to firing them at home. It has many pictures.",
        "Okafor, N. (2019). Firing kilns at home. Journal of Small Pots.",
        "## 7. References\n\nThe Potters' Guild. Firing kilns at home. Second edition.\n\n# Next",
        "[^1]: This is a footnote. It has two sentences.",
        "| Cone | Note |\n|---|---|\n| 6 | It is hot. It melts most glazes. |",
        "The kiln has a timer. To set it, run:\n\n```\nset. The timer.\n```",
    ],
)
def test_what_has_no_order_is_left_alone(listing):
    assert [piece.sentences for piece in pieces(f"{a}\n\n{listing}\n\n{b}")] == [A, B]


@pytest.mark.parametrize(
    "text", [f"{a} To fire it, run:", f"{a} (#12, #14).", f"1. {a}", f"!!! tip\n    {a}", f"> {a}"]
)
def test_prose_is_checked_wherever_it_stands(text):
    assert [piece.sentences for piece in pieces(text)] == [A]


def test_the_items_of_a_plain_list_are_checked_apart():
    assert [piece.sentences for piece in pieces(f"1. {a}\n2. {b}", "x.txt")] == [A, B]


def test_a_paragraph_after_code_continues_it():
    found = pieces(f"{a}\n\n```\nfire\n```\n\n{b}\n\n{a}\n\n```\nfire\n```\n\n# Farm\n\n{b}")
    assert [piece.continues for piece in found] == [False, True, False, False]


@pytest.mark.parametrize("count", [1, 2, 12, 13, 500])
def test_windows_are_short_and_hold_every_two_neighbours_once(count):
    found = list(blocks.prose_pieces(blocks.Block([A[0]] * count, list(range(count)))))
    assert all(len(piece.sentences) <= 12 for piece in found)
    assert [line for piece in found for line in piece.lines[1:]] == list(range(1, count))
