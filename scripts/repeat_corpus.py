"""Write a corpus whose training split is another's, several times over, for tests of scale.

usage: python -m scripts.repeat_corpus SOURCE COPIES FOLDER

Each further copy loses a random tenth of its plain words. The other splits are unchanged.
"""

import json
import random
import sys
from pathlib import Path

from boid_jax.data.sources import SPLITS, find_source
from boid_jax.text.paragraph import ReadOptions


def main(source: str, copies: str, folder: str) -> None:
    Path(folder).mkdir(parents=True)
    outputs, rng = {s: Path(folder, f"{s}.jsonl").open("w") for s in SPLITS}, random.Random(0)  # noqa: SIM115
    for split, example in find_source("custom", source, ReadOptions()).examples():
        words = " ".join(example.sentences).split()
        for copy in range(int(copies) if split == "train" else 1):
            kept = [
                w
                for w in words
                if not (copy and w.isalpha() and w.islower() and rng.random() < 0.1)
            ]
            print(
                json.dumps({"id": f"{example.id}/{copy}", "text": " ".join(kept)}),
                file=outputs[split],
            )
    for output in outputs.values():
        output.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
