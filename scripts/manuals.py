"""Measure `boid check` on edited manuals: false flags, and how many planted faults it finds.

usage: python -m scripts.manuals FOLDER... [--model DIR] [--thresholds P...] [--words N]

Each FOLDER is one manual. docs/checking.md explains the figures. Every draw is seeded.
"""

import argparse
import random
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from boid_jax import InputWarning, Orderer, Report
from boid_jax.decode.feature_cache import DiskCache
from boid_jax.decode.predictor import Predictor
from boid_jax.lint import documents, findings, prose
from boid_jax.lint.blocks import Block, blocks_of
from boid_jax.progress import progress
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.sentences import ends_sentence

SAMPLE_WORDS = 12_000  # of each manual's paragraphs that have two or more sentences
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)
# Recall is given among all sampled paragraphs, those of three or more sentences, and those of
# which the linter checks a part.
GROUPS = ("all", "long", "checked")

Checked = list[tuple[Block, Report]]
"""The pieces of one paragraph that the linter checks, each with the model's report."""


class Fault(NamedTuple):
    """A paragraph with a planted fault, and the sentences that a right finding may name."""

    block: Block
    culprits: set[int]


def count_words(sentences: list[str]) -> int:
    return sum(len(sentence.split()) for sentence in sentences)


def read_manual(folder: Path) -> list[Block]:
    """Return every paragraph of the Markdown files under a folder."""
    blocks = []
    for path in sorted(folder.rglob("*.md*")):
        if path.is_file() and path.suffix in (".md", ".mdx"):
            with path.open("rb") as stream:
                blocks += blocks_of(documents.load(stream, str(path), ReadOptions()))
    return blocks


def sample(blocks: list[Block], words: int) -> list[Block]:
    """Draw paragraphs of two or more sentences, whether or not the linter would check them."""
    candidates = [block for block in blocks if len(block.sentences) > 1]
    random.Random(0).shuffle(candidates)
    drawn = []
    for block in candidates:
        if words <= 0:
            break
        drawn.append(block)
        words -= count_words(block.sentences)
    return drawn


def with_sentences(block: Block, sentences: list[str]) -> Block:
    """Put each sentence on a line of its own, so that a finding's line is a sentence's index."""
    return block._replace(sentences=sentences, lines=list(range(len(sentences))))


def move_a_sentence(block: Block) -> Fault:
    sentences = list(block.sentences)
    source, place = random.Random(f"move {sentences}").sample(range(len(sentences)), 2)
    sentences.insert(place, sentences.pop(source))
    # Of two neighbours that changed places, either may be named.
    culprits = {source, place} if abs(source - place) == 1 else {place}
    return Fault(with_sentences(block, sentences), culprits)


def paste_a_sentence(block: Block, pool: list[str]) -> Fault:
    sentences = list(block.sentences)
    rng = random.Random(f"paste {sentences}")
    place = rng.randint(0, len(sentences))
    sentences.insert(place, rng.choice([each for each in pool if each not in sentences]))
    return Fault(with_sentences(block, sentences), {place})


def complete_sentences(blocks: list[Block]) -> list[str]:
    """The sentences that may be pasted: those that end in a stop, in paragraphs of two or more."""
    several = (block.sentences for block in blocks if len(block.sentences) > 1)
    return [sentence for sentences in several for sentence in sentences if ends_sentence(sentence)]


def load_model(path: str | None) -> Orderer:
    """Pair features are kept on disk, so a moved sentence or a second run needs no new ones."""
    orderer = Orderer.load(path)
    orderer.predictor = Predictor.of(orderer.model, cache=DiskCache())
    return orderer


def check(orderer: Orderer, block: Block) -> Checked:
    return [(piece, orderer.check(piece.sentences)) for piece in prose.pieces(block)]


def flagged_lines(checked: Checked, threshold: float) -> list[int]:
    found = (findings.judge(piece, report, threshold) for piece, report in checked)
    return [finding.line for finding in found if finding]


def measure(
    orderer: Orderer, blocks: list[Block], words: int, thresholds: list[float]
) -> dict[float, Counter[str]]:
    """Count one manual's words, flags, planted faults and found faults, at each threshold."""
    drawn, pool = sample(blocks, words), complete_sentences(blocks)
    # One-sentence paragraphs are never flagged. The sample stands for its share of them too.
    all_words = sum(count_words(block.sentences) for block in blocks)
    candidate_words = sum(count_words(b.sentences) for b in blocks if len(b.sentences) > 1)
    drawn_words = sum(count_words(block.sentences) for block in drawn)
    totals = Counter(words=round(all_words * drawn_words / max(candidate_words, 1)))
    counts: dict[float, Counter[str]] = {threshold: Counter() for threshold in thresholds}
    for block in progress(drawn, "checking"):
        unchanged = check(orderer, with_sentences(block, block.sentences))
        seen = {line for piece, _ in unchanged for line in piece.lines}
        totals["checked words"] += count_words([block.sentences[line] for line in seen])
        groups = {"all": True, "long": len(block.sentences) > 2, "checked": bool(unchanged)}
        own_groups = [group for group, belongs in groups.items() if belongs]
        totals.update(own_groups)
        for threshold in thresholds:
            counts[threshold]["flags"] += len(flagged_lines(unchanged, threshold))
        faults = {"moved": move_a_sentence(block), "pasted": paste_a_sentence(block, pool)}
        for kind, fault in faults.items():
            checked = check(orderer, fault.block)
            for threshold in thresholds:
                if fault.culprits.intersection(flagged_lines(checked, threshold)):
                    counts[threshold].update(f"{kind} {group}" for group in own_groups)
    return {threshold: found + totals for threshold, found in counts.items()}


def print_table(title: str, rows: dict[str, Counter[str]]) -> None:
    print(
        f"\n| {title} | Words | Checked | Flags | In 10,000 words | In 10,000 checked "
        "| Moved: all, long, checked | Pasted: all, long, checked |\n" + "|---" * 8 + "|"
    )
    for name, counts in rows.items():
        words, checked, flags = counts["words"], counts["checked words"], counts["flags"]
        cells = [name, f"{words:,}", f"{checked / words:.0%}", str(flags)]
        cells += [f"{10_000 * flags / max(total, 1):.1f}" for total in (words, checked)]
        for kind in ("moved", "pasted"):
            shares = (counts[f"{kind} {group}"] / max(counts[group], 1) for group in GROUPS)
            cells.append(", ".join(f"{share:.0%}" for share in shares))
        print("| " + " | ".join(cells) + " |")


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.manuals")
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--model", help="in place of the default one")
    parser.add_argument("--thresholds", nargs="+", type=float, default=THRESHOLDS, metavar="P")
    parser.add_argument("--words", type=int, default=SAMPLE_WORDS, help="to sample of each manual")
    flags = parser.parse_args()
    manuals = {str(folder): read_manual(folder) for folder in flags.folders}
    for name, blocks in manuals.items():
        if not complete_sentences(blocks):
            parser.error(f"{name} has no Markdown paragraph of two or more sentences")
    warnings.simplefilter("ignore", InputWarning)
    orderer, thresholds = load_model(flags.model), sorted({*flags.thresholds, findings.THRESHOLD})
    found = {name: measure(orderer, b, flags.words, thresholds) for name, b in manuals.items()}
    pooled = {str(t): sum((each[t] for each in found.values()), Counter()) for t in thresholds}
    default = pooled[str(findings.THRESHOLD)]
    print("Paragraphs with planted faults:", ", ".join(f"{default[g]:,} {g}" for g in GROUPS))
    print_table("Threshold", pooled)
    by_manual = {Path(name).name: each[findings.THRESHOLD] for name, each in found.items()}
    print_table(f"Manual, at {findings.THRESHOLD}", by_manual)


if __name__ == "__main__":
    main()
