import re

import numpy as np

from boid_jax.data import augmentation, markers, mixture
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batches
from tests.support import frozen_spec, tiny_spec


def numbered(count=400):
    """Token 100 * p + s opens sentence s of paragraph p. A document has four paragraphs."""
    texts = [[[100 * p + s, 1, 2, 3] for s in range(3 + p % 8)] for p in range(1, count + 1)]
    return Split.of(texts, [f"doc{p // 4}#{p}" for p in range(1, count + 1)])


def test_lessons_keep_each_paragraph_whole_and_add_each_kind_of_intruder():
    taught, kinds = augmentation.for_training(numbered(), frozen_spec(max_tokens=64)), set()
    for index, intruded in enumerate(taught.intruded):
        sentences = taught[index]
        stray = sentences.pop() if intruded else None
        paragraph, openers = sentences[0][0] // 100, np.concatenate(sentences)[::4]
        assert openers.tolist() == [100 * paragraph + s for s in range(3 + paragraph % 8)]
        kinds.add("passages" if len(sentences) < len(openers) else "sentences")
        if intruded:
            source = stray.max() // 100
            near = "relative" if source // 4 == paragraph // 4 else "stranger"
            kinds.add("garbled" if source == paragraph else near)
    assert kinds == {"passages", "sentences", "garbled", "relative", "stranger"}
    assert 0.4 < taught.intruded.mean() < 0.6


def test_a_share_and_the_rest_part_the_paragraphs():
    split = numbered(50)
    share, rest = (
        augmentation.for_training(split, tiny_spec(), s) for s in (slice(9), slice(9, None))
    )
    assert len(share) == 9
    assert sorted(share.ids + rest.ids) == sorted(split.ids)


def test_small_corpora_come_more_often_in_the_first_stage():
    repeated = mixture._repeat_small_corpora([("", numbered(n)) for n in (90, 40, 15, 2)])
    assert [len(split) for _, split in repeated] == [90, 40, 15, 15, 2, 2, 2]


def test_a_batch_keeps_the_intruder_last():
    texts = [[[10], [11], [12], [99]], [[20], [21], [22]]]
    for step in range(5):
        batch = Batches(Split.of(texts, intruded=[True, False]), 3, seed=0).at(step, range(3))
        row = int(batch.intruded.argmax())
        assert batch.intruded.sum() == 1
        assert batch.inputs.ids[row, batch.targets[row]].tolist() == [10, 11, 12, 99]
        assert batch.targets[row, 3] == 3


class Letters:
    def encode(self, sentences):
        return [list(text.encode()) for text in sentences]


def test_labels_rise_along_the_lesson():
    own, numbered_lessons = [np.array([ord(mark), ord("!")]) for mark in "#$%&"], 0
    for seed in range(60):
        found = markers.add_markers(own, np.random.default_rng(seed), Letters(), 64)
        texts = [bytes(each.tolist()).decode() for each in found]
        assert len({re.search("[#$%&]", text)[0] for text in texts}) == len(texts) >= 3
        numbers = [int(n) for text in texts for n in re.findall(r"\d+\b(?! [ap]m)", text)]
        assert numbers == sorted(set(numbers))
        numbered_lessons += bool(numbers)
    assert numbered_lessons > 10
