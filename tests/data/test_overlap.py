"""Copies are found however many they are, and boilerplate is no copy."""

import random

import pytest

from boid_jax.data import overlap
from boid_jax.data.arrays import Split
from boid_jax.text.tokenizer import WordTokenizer

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in "bdfgklmnprst"]


def text(seed, words=40):
    return " ".join(random.Random(seed).choices(WORDS, k=words)) + "."


def edited(original, seed, edits=1):
    words, rng = original.split(), random.Random(seed)
    for place in rng.sample(range(len(words)), edits):
        words[place] = f"typo{seed}"
    return " ".join(words)


def matches(training, held_out):
    runs = [[overlap.runs_of([each]) for each in texts] for texts in (training, held_out)]
    return [found.tolist() for found in overlap.find_matches(*runs)]


def test_overlap_survives_tokenising_and_edits_but_ignores_stock_phrases():
    stock = "In this paper we show that"
    held_out = [text(0), f"{stock} {text(1)}", f"{stock} it works."]
    changed = " , ".join(text(0).upper().split()[:25]) + " " + text(5)
    training = [changed, f"{stock} {text(2)}", f"{stock} it works !"]
    assert matches(training, held_out) == [[0], [], [2]]


@pytest.mark.parametrize("footer_words", [20, 150])
@pytest.mark.parametrize("held_out_count", [1, 30])
def test_a_shared_footer_is_no_copy(footer_words, held_out_count):
    stories = [f"{text(seed)} {text('footer', footer_words)}" for seed in range(100)]
    held_out = stories[:held_out_count]
    training = [*stories[30:], stories[0], text(0), edited(stories[0], 0)]
    assert matches(training, held_out) == [[]] * 70 + [[0]] * 3


def test_a_footer_that_is_also_a_paragraph_matches_only_itself():
    footer = text("footer", 30)
    stories = [f"{text(seed)} {footer}" for seed in range(40)]
    assert matches([*stories[1:], footer], [stories[0], footer]) == [[]] * 39 + [[1]]


@pytest.mark.parametrize(
    "copy",
    [
        lambda seed: text(0),
        lambda seed: edited(text(0), seed),
        lambda seed: edited(text(0), seed, edits=4),
        lambda seed: f"{text(0)} {text(seed + 1, 30)}",
    ],
)
def test_real_copies_count_however_many_they_are(copy):
    assert matches(map(copy, range(200)), [text(-500), text(0)]) == [[1]] * 200


def test_copies_count_where_the_held_out_split_has_many_too():
    copies = [edited(text(0), seed) for seed in range(100)]
    assert matches(copies[:50], copies[50:]) == [list(range(50))] * 50


def test_boilerplate_is_never_looked_up(monkeypatch):
    """Each lookup would list every held-out paragraph, and the whole would be quadratic."""
    indexed, build = [], overlap._Index
    monkeypatch.setattr(overlap, "_Index", lambda runs: indexed.extend(runs) or build(runs))
    stories = [f"{text(seed)} {text('footer')}" for seed in range(200)]
    matches(stories[:100], stories[100:])
    assert {len(runs) for runs in indexed} == {40}


@pytest.mark.parametrize("known", [len(WORDS), len(WORDS) // 2, 20, 0])
def test_tokens_show_copies_and_unknown_words_show_none(known):
    tokenizer = WordTokenizer(["[PAD]", "[UNK]", ".", *WORDS[:known]])

    def split(seeds):
        return Split.of([tokenizer.encode([text(seed), text(-seed)]) for seed in seeds])

    training = [split(range(1, 50)), split(range(50, 100))]
    assert overlap.count_overlapping(training, split(range(100, 150)), tokenizer) == 0
    if known > 20:
        assert overlap.count_overlapping(training, split(range(40, 150)), tokenizer) == 60
