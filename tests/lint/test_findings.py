import pytest

from boid_jax import Move, Report
from boid_jax.lint.blocks import Block
from boid_jax.lint.findings import THRESHOLD, judge

PIECE = Block(["One.", "Two.", "Three."], [4, 5, 6])
NONE = [0.0, 0.0, 0.0]


def test_the_surest_finding_is_given():
    moves = [Move(2, 0, 0.98), Move(1, 0, 0.01)]
    found = judge(PIECE, Report(0.0, [0.0, 0.75, 0.0], moves), THRESHOLD)
    assert found == (6, "move", pytest.approx(99 / 107), '"Three." may belong before "One."')
    found = judge(PIECE, Report(0.0, [0.0, 0.95, 0.0], moves), THRESHOLD)
    assert found == (5, "intruder", 0.95, '"Two." may not belong here')
    assert judge(PIECE, Report(0.001, NONE, []), THRESHOLD)[:2] == (4, "incoherent")


def test_an_order_that_is_only_a_little_better_is_no_finding():
    assert judge(PIECE, Report(0.2, NONE, [Move(1, 0, 0.85)]), THRESHOLD) is None


def test_a_first_sentence_after_code_is_moved_only_on_more_evidence():
    after_code = PIECE._replace(continues=True)
    opening, ending = (Report(0.5, NONE, [Move(2, place, 0.97)]) for place in (0, 1))
    assert judge(PIECE, opening, THRESHOLD)
    assert judge(after_code, ending, THRESHOLD)
    assert judge(after_code, opening, THRESHOLD) is None


def test_nothing_is_found_at_a_threshold_of_one_or_in_text_that_the_model_cannot_read():
    assert judge(PIECE, Report(0.0, [0.0, 1.0, 0.0], [Move(1, 0, 1.0)]), 1) is None
    assert judge(PIECE, Report(0.0, [0.0, 1.0, 0.0], [], unreadable=True), 0.5) is None
