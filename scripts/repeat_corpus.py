"""Write a corpus whose training split is another's, several times over, for tests of scale.

usage: python -m scripts.repeat_corpus SOURCE COPIES FOLDER

Each further copy loses a random tenth of its plain words. The other splits are unchanged.
"""

import contextlib
import json
import random
import sys
from pathlib import Path

from boid_jax.data.sources import SPLITS, find_source
from boid_jax.text.paragraph import ReadOptions

_DROPPED_SHARE = 0.1


def _without_some(words: list[str], rng: random.Random) -> list[str]:
    """Drop some words at random. Those with a capital or punctuation stay, to mark sentences."""
    kept = []
    for word in words:
        is_plain = word.isalpha() and word.islower()
        if not is_plain or rng.random() >= _DROPPED_SHARE:
            kept.append(word)
    return kept


def main(source: str, copies: str, folder: str) -> None:
    Path(folder).mkdir(parents=True)
    rng = random.Random(0)
    with contextlib.ExitStack() as stack:
        outputs = {
            split: stack.enter_context(Path(folder, f"{split}.jsonl").open("w")) for split in SPLITS
        }
        for split, example in find_source("custom", source, ReadOptions()).examples():
            words = " ".join(example.sentences).split()
            for copy in range(int(copies) if split == "train" else 1):
                kept = words if copy == 0 else _without_some(words, rng)
                line = json.dumps({"id": f"{example.id}/{copy}", "text": " ".join(kept)})
                print(line, file=outputs[split])


if __name__ == "__main__":
    main(*sys.argv[1:])
