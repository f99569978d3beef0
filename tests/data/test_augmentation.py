import re
import types

import numpy as np
import pytest

from boid_jax.config.spec import TrainSpec
from boid_jax.data import augmentation, markers, mixture
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batches
from tests.support import frozen_spec


def numbered(count=400):
    """Token 100 * p + s opens sentence s of paragraph p. A document has four paragraphs."""
    texts = [[[100 * p + s, 1, 2, 3] for s in range(3 + p % 8)] for p in range(1, count + 1)]
    return Split.of(texts, [f"doc{p // 4}#{p}" for p in range(1, count + 1)])


WORDS = types.SimpleNamespace(vocabulary=["word"] * 50_000)


def kind_of(own, sentences, intruded):
    """Tell what was done to paragraph number `own`, and check that the rest of it is whole."""
    if intruded and any(each[1:4].tolist() != [1, 2, 3] for each in sentences[:-1]):
        assert {each.max() // 100 for each in sentences} == {own}
        return "all scrambled"
    stray = sentences.pop() if intruded else None
    openers = np.concatenate(sentences)[::4].tolist()
    onward = [100 * p + s for p in range(own, own // 4 * 4 + 4) for s in range(3 + p % 8)]
    assert openers == onward[: max(len(openers), 3 + own % 8)]
    if not intruded:
        passages = "passages" if len(sentences) < len(openers) else "unchanged"
        return "run" if len(openers) > 3 + own % 8 else passages
    if (source := stray.max() // 100) == own:
        return "repeated" if any(np.array_equal(stray, x) for x in sentences) else "scrambled"
    return "same document" if source // 4 == own // 4 else "other document"


def test_every_kind_of_change_occurs_and_leaves_the_rest_in_order():
    augmented = augmentation.for_training(numbered(), frozen_spec(max_tokens=64), WORDS)
    kinds = {kind_of(i + 1, augmented[i], flag) for i, flag in enumerate(augmented.intruded)}
    assert kinds == {"unchanged", "passages", "run", "repeated", "scrambled", "all scrambled"} | {
        "same document",
        "other document",
    }
    assert 0.4 < augmented.intruded.mean() < 0.6


def test_a_run_of_paragraphs_stops_at_a_gap():
    split = numbered()
    gapped = Split.of([split[i] for i in range(400)], [f"doc#{2 * i}" for i in range(400)])
    augmented = augmentation.for_training(gapped, frozen_spec(max_tokens=64), WORDS)
    assert (augmented.lengths <= gapped.lengths + augmented.intruded).all()


@pytest.mark.parametrize("tokens", [["a", "##b", "c", "d", "."], ["▁a", "b", "▁c", "▁d", "."]])
def test_word_salad_keeps_the_pieces_of_a_word_together(tokens):
    shuffle = augmentation.WordShuffler(types.SimpleNamespace(vocabulary=tokens))
    found = {tuple(shuffle(np.arange(5), np.random.default_rng(seed))) for seed in range(40)}
    assert len(found) > 5
    assert all(sorted(x) == [0, 1, 2, 3, 4] and x.index(1) == x.index(0) + 1 for x in found)


def test_a_share_and_the_leftovers_part_the_paragraphs():
    share, leftovers = mixture._divide(numbered(50), 9, only_reserved=False, seed=0)
    assert (len(share), sorted(share + leftovers)) == (9, list(range(50)))


def test_small_corpora_come_more_often_in_the_first_stage():
    repeated = mixture._repeat_small_corpora([("", numbered(n)) for n in (90, 40, 15, 2)])
    assert [len(split) for _, split in repeated] == [90, 40, 15, 15, 2, 2, 2]


def test_a_batch_keeps_the_intruder_last():
    texts = [[[10], [11], [12], [99]], [[20], [21], [22]]]
    for step in range(5):
        batch = Batches(
            Split.of(texts, intruded=[True, False]), TrainSpec(batch_size=3, seed=0)
        ).at(step, range(3))
        row = int(batch.intruded.argmax())
        assert batch.intruded.sum() == 1
        assert batch.inputs.ids[row, batch.targets[row]].tolist() == [10, 11, 12, 99]
        assert batch.targets[row, 3] == 3


class Letters:
    def encode(self, sentences):
        return [list(text.encode()) for text in sentences]


def test_markers_rise_along_the_paragraph():
    own, with_numbers = [np.array([ord(mark), ord("!")]) for mark in "#$%&"], 0
    for seed in range(60):
        found = markers.add_markers(own, np.random.default_rng(seed), Letters(), 64)
        texts = [bytes(each.tolist()).decode() for each in found]
        assert len({re.search("[#$%&]", text)[0] for text in texts}) == len(texts) >= 3
        numbers = [int(n) for text in texts for n in re.findall(r"\d+\b(?! [ap]m)", text)]
        assert numbers == sorted(set(numbers))
        with_numbers += bool(numbers)
    assert with_numbers > 10


def test_the_marks_of_intruders_follow_their_paragraphs():
    plain = Split.of([[[1], [2]]])
    augmented = Split.of([[[3], [4]], [[5], [6]]], intruded=[True, False])
    joined = Split.joined([plain, augmented])
    assert joined.intruded.tolist() == [False, True, False]
    assert joined.select([1, 2]).intruded.tolist() == [True, False]
    assert Split.joined([plain, plain]).intruded is None
