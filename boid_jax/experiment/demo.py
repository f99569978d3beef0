"""The demo's last act: a few shuffled test paragraphs, in the orders that the model gives them."""

import random
import textwrap
import warnings

from etils import epath
from ml_collections import ConfigDict

from boid_jax.data.corpus import main_source
from boid_jax.orderer import InputWarning, Orderer

_SHOWN = 3  # paragraphs
_SENTENCES = 3  # in each of them
_LINE_WIDTH = 96


def show_examples(config: ConfigDict, workdir: epath.Path) -> None:
    """Order the held-out paragraphs of three sentences with the workdir's model, and print a few.

    The few are those with the highest confidence, whether right or wrong. A last line gives the
    share of all the paragraphs that are right.
    """
    split = "test" if config.train.score_test else "validation"
    held_out = [example.sentences for example in main_source(config.data).read(split)]
    paragraphs = [sentences for sentences in held_out if len(sentences) == _SENTENCES]
    if not paragraphs:  # No paragraph has that length, so take any that can be ordered.
        paragraphs = [sentences for sentences in held_out if len(sentences) > 1]

    rng = random.Random(config.seed)
    shuffled = [rng.sample(sentences, len(sentences)) for sentences in paragraphs]
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        results = Orderer.load(workdir).order_batch(shuffled)
    pairs = list(zip(paragraphs, results, strict=True))
    by_rising_confidence = sorted(pairs, key=lambda pair: pair[1].confidence)
    surest = by_rising_confidence[-_SHOWN:]

    print(f"\nRestored: the {split} paragraphs that the model is surest of, with their true places")
    for truth, result in surest:
        verdict = "Right" if result.sentences == truth else "Wrong"
        print(f"\n{verdict}, with confidence {result.confidence:.2f}:")
        for sentence in result.sentences:
            true_place = truth.index(sentence) + 1
            print(_numbered(true_place, sentence))
    right = sum(result.sentences == truth for truth, result in pairs)
    print(f"\nOf all {len(pairs)} such paragraphs, {right / len(pairs):.0%} are exactly right.")


def _numbered(number: int, sentence: str) -> str:
    """Return a sentence as an item of a numbered list, wrapped with a hanging indent."""
    label = f"  {number}. "
    indent = " " * len(label)
    return textwrap.fill(sentence, _LINE_WIDTH, initial_indent=label, subsequent_indent=indent)
