"""How well lines that end in a hyphen are joined: `python -m scripts.hyphens FILE...`."""

import argparse
import random
import re
from collections import Counter
from collections.abc import Iterator

from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_paragraphs
from boid_jax.text.wrapping import unwrap

_LONG_WORD = re.compile(r"(?<![\w-])[a-z]{6,}(?![\w-])")
_AFTER_A_HYPHEN = re.compile(r"(?<=[A-Za-z]-)(?=[A-Za-z])")


def broken(text: str, rng: random.Random) -> Iterator[tuple[str, str]]:
    """Yield two ways to break a text into two lines, each after the name of its kind.

    "words" hyphenates a long word, and "compounds" breaks the line after a hyphen of the text's.
    """
    if words := list(_LONG_WORD.finditer(text)):
        word = rng.choice(words)
        cut = rng.randint(word.start() + 2, word.end() - 2)
        yield "words", f"{text[:cut]}-\n{text[cut:]}"
    if hyphens := list(_AFTER_A_HYPHEN.finditer(text)):
        cut = rng.choice(hyphens).start()
        yield "compounds", f"{text[:cut]}\n{text[cut:]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    rng = random.Random(0)
    tried = Counter[str]()
    right = Counter[str]()
    for name in parser.parse_args().files:
        with open(name, "rb") as stream:
            for paragraph in read_paragraphs(stream, name, ReadOptions()):
                text = " ".join(" ".join(paragraph.sentences).split())
                for kind, wrapped in broken(text, rng):
                    tried[kind] += 1
                    right[kind] += unwrap(wrapped) == text
    for kind, count in tried.items():
        print(f"{kind}: {right[kind]:,} of {count:,} came back, {right[kind] / count:.1%}")


if __name__ == "__main__":
    main()
