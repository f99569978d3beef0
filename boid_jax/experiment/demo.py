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
    """Order the held-out paragraphs of three sentences, and print the model's surest few.

    They are printed whether right or wrong, and then comes the share of all that are right.
    """
    split = "test" if config.train.score_test else "validation"
    held_out = [example.sentences for example in main_source(config.data).read(split)]
    paragraphs = [sentences for sentences in held_out if len(sentences) == _SENTENCES]
    if not paragraphs:
        paragraphs = [sentences for sentences in held_out if len(sentences) > 1]

    rng = random.Random(config.seed)
    shuffled = [rng.sample(sentences, len(sentences)) for sentences in paragraphs]
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        results = Orderer.load(workdir).order_batch(shuffled)
    pairs = sorted(zip(paragraphs, results, strict=True), key=lambda pair: pair[1].confidence)

    print(f"\nRestored: the {split} paragraphs that the model is surest of, with their true places")
    for truth, result in pairs[-_SHOWN:]:
        verdict = "Right" if result.sentences == truth else "Wrong"
        print(f"\n{verdict}, with confidence {result.confidence:.2f}:")
        for sentence in result.sentences:
            place = f"  {truth.index(sentence) + 1}. "
            indent = " " * len(place)
            print(
                textwrap.fill(sentence, _LINE_WIDTH, initial_indent=place, subsequent_indent=indent)
            )
    right = sum(result.sentences == truth for truth, result in pairs)
    print(f"\nOf all {len(pairs)} such paragraphs, {right / len(pairs):.0%} are exactly right.")
