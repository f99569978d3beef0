"""The demo's last act: a few shuffled test paragraphs, in the orders that the model gives them."""

import random
import textwrap
import warnings

from etils import epath
from ml_collections import ConfigDict

from boid_jax.data.corpus import main_source
from boid_jax.orderer import InputWarning, Orderer

_SHOWN, _LENGTH = 3, 3


def show_examples(config: ConfigDict, workdir: epath.Path) -> None:
    """Of the paragraphs with three sentences, those that the model is surest of, right or wrong."""
    split = "test" if config.train.score_test else "validation"
    texts = [example.sentences for example in main_source(config.data).read(split)]
    texts = [t for t in texts if len(t) == _LENGTH] or [t for t in texts if len(t) > 1]
    rng = random.Random(config.seed)
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        results = Orderer.load(workdir).order_batch([rng.sample(t, len(t)) for t in texts])
    pairs = sorted(zip(texts, results, strict=True), key=lambda pair: pair[1].confidence)
    print(f"\nRestored: the {split} paragraphs that the model is surest of, with their true places")
    for text, result in pairs[-_SHOWN:]:
        verdict = "Right" if result.sentences == text else "Wrong"
        print(f"\n{verdict}, with confidence {result.confidence:.2f}:")
        for sentence in result.sentences:
            number = f"  {text.index(sentence) + 1}. "
            print(textwrap.fill(sentence, 96, initial_indent=number, subsequent_indent=" " * 5))
    right = sum(result.sentences == text for text, result in pairs)
    print(f"\nOf all {len(pairs)} such paragraphs, {right / len(pairs):.0%} are exactly right.")
