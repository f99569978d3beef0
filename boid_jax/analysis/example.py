"""The demo's last act: a shuffled test paragraph, and the order that the model gives it."""

import random
import textwrap
import warnings

from etils import epath
from ml_collections import ConfigDict

from boid_jax.data.builders import build
from boid_jax.data.corpus import main_source
from boid_jax.orderer import InputWarning, Orderer


def show_example(config: ConfigDict, workdir: epath.Path) -> None:
    """It shows the four-sentence paragraph that the model is surest of, right or wrong."""
    split = "test" if config.train.score_test else "validation"
    examples = [
        e.sentences for e in build(main_source(config.data)).examples(split) if len(e.sentences) > 1
    ]
    examples = [sentences for sentences in examples if len(sentences) == 4] or examples
    rng = random.Random(config.seed)
    shuffles = [rng.sample(range(len(sentences)), len(sentences)) for sentences in examples]
    shuffles = [order[::-1] if order == sorted(order) else order for order in shuffles]
    shuffled = [
        [sentences[i] for i in order] for sentences, order in zip(examples, shuffles, strict=True)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        results = Orderer.load(workdir).order_batch(shuffled)
    pick = max(range(len(results)), key=lambda i: results[i].confidence)
    for title, indices in (
        (
            f"Shuffled (of {len(results)} such {split} paragraphs, the one that the "
            "model is surest of)",
            range(len(shuffled[pick])),
        ),
        (
            f"Restored, with confidence {results[pick].confidence:.2f} (numbers are "
            "the true places)",
            results[pick].indices,
        ),
    ):
        print(f"\n{title}:")
        for i in indices:
            print(
                textwrap.fill(
                    shuffled[pick][i],
                    96,
                    initial_indent=f"  {shuffles[pick][i] + 1}. ",
                    subsequent_indent=" " * 5,
                )
            )
