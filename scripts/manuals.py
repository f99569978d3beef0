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
from boid_jax.lint import documents, findings
from boid_jax.lint.blocks import Block, blocks_of, prose_pieces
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
    """Draw paragraphs of two or more sentences, until they have `words` words in all.

    A paragraph may be drawn whether or not the linter would check it.
    """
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
    """Return the block with these sentences, one a line, so that a finding's line is an index."""
    return block._replace(sentences=sentences, lines=list(range(len(sentences))))


def move_a_sentence(block: Block) -> Fault:
    """Move a random sentence of a paragraph to another place in the paragraph."""
    sentences = list(block.sentences)
    source, place = random.Random(f"move {sentences}").sample(range(len(sentences)), 2)
    sentences.insert(place, sentences.pop(source))
    # Of two neighbours that changed places, either may be named.
    culprits = {source, place} if abs(source - place) == 1 else {place}
    return Fault(with_sentences(block, sentences), culprits)


def paste_a_sentence(block: Block, pool: list[str]) -> Fault:
    """Put a random sentence of `pool` at a random place in a paragraph."""
    sentences = list(block.sentences)
    rng = random.Random(f"paste {sentences}")
    place = rng.randint(0, len(sentences))
    foreign = [sentence for sentence in pool if sentence not in sentences]
    sentences.insert(place, rng.choice(foreign))
    return Fault(with_sentences(block, sentences), {place})


def complete_sentences(blocks: list[Block]) -> list[str]:
    """Return the sentences that end in a stop, from paragraphs of two or more sentences."""
    several = (block.sentences for block in blocks if len(block.sentences) > 1)
    return [sentence for sentences in several for sentence in sentences if ends_sentence(sentence)]


def load_model(path: str | None) -> Orderer:
    """Load a model that keeps its pairs' features on disk, so that no pair is encoded twice."""
    orderer = Orderer.load(path)
    orderer.predictor = Predictor.of(orderer.model, cache=DiskCache())
    return orderer


def check(orderer: Orderer, block: Block) -> Checked:
    """Return the model's report on each piece of a paragraph that the linter would check."""
    return [(piece, orderer.check(piece.sentences)) for piece in prose_pieces(block)]


def flagged_lines(checked: Checked, threshold: float) -> list[int]:
    """Return the lines that the linter flags at a threshold."""
    found = (findings.judge(piece, report, threshold) for piece, report in checked)
    return [finding.line for finding in found if finding]


def words_represented(drawn: list[Block], blocks: list[Block]) -> int:
    """Return how many of a manual's words a sample of its paragraphs stands for.

    Paragraphs of one sentence are never drawn or flagged. The sample gets its share of them too.
    """
    all_words = sum(count_words(block.sentences) for block in blocks)
    candidates = [block for block in blocks if len(block.sentences) > 1]
    candidate_words = sum(count_words(block.sentences) for block in candidates)
    drawn_words = sum(count_words(block.sentences) for block in drawn)
    return round(all_words * drawn_words / max(candidate_words, 1))


def groups_of(block: Block, checked: Checked) -> list[str]:
    """Return those of `GROUPS` that a paragraph belongs to."""
    groups = ["all"]
    if len(block.sentences) > 2:
        groups.append("long")
    if checked:
        groups.append("checked")
    return groups


def measure(
    orderer: Orderer, blocks: list[Block], words: int, thresholds: list[float]
) -> dict[float, Counter[str]]:
    """Check a sample of about `words` words of one manual, as it is and with planted faults.

    Returns:
        For each threshold, the counts of "words", "checked words" and false "flags", of the
        paragraphs in each of `GROUPS`, and of the faults found in each, such as "moved long".
    """
    drawn = sample(blocks, words)
    pool = complete_sentences(blocks)
    totals = Counter(words=words_represented(drawn, blocks))
    counts: dict[float, Counter[str]] = {threshold: Counter() for threshold in thresholds}
    for block in progress(drawn, "checking"):
        unchanged = check(orderer, with_sentences(block, block.sentences))
        checked_lines = {line for piece, _ in unchanged for line in piece.lines}
        totals["checked words"] += count_words([block.sentences[line] for line in checked_lines])
        groups = groups_of(block, unchanged)
        totals.update(groups)
        for threshold in thresholds:
            counts[threshold]["flags"] += len(flagged_lines(unchanged, threshold))

        faults = {"moved": move_a_sentence(block), "pasted": paste_a_sentence(block, pool)}
        for kind, fault in faults.items():
            checked = check(orderer, fault.block)
            for threshold in thresholds:
                if fault.culprits.intersection(flagged_lines(checked, threshold)):
                    counts[threshold].update(f"{kind} {group}" for group in groups)
    return {threshold: found + totals for threshold, found in counts.items()}


def print_table(title: str, rows: dict[str, Counter[str]]) -> None:
    """Print a Markdown table, with a row for each of `measure`'s counters."""
    header = [title, "Words", "Checked", "Flags", "In 10,000 words", "In 10,000 checked"]
    header += ["Moved: all, long, checked", "Pasted: all, long, checked"]
    print("\n| " + " | ".join(header) + " |")
    print("|---" * len(header) + "|")
    for name, counts in rows.items():
        words, checked, flags = counts["words"], counts["checked words"], counts["flags"]
        cells = [name, f"{words:,}", f"{checked / words:.0%}", str(flags)]
        cells += [f"{10_000 * flags / max(total, 1):.1f}" for total in (words, checked)]
        for kind in ("moved", "pasted"):
            recalls = (counts[f"{kind} {group}"] / max(counts[group], 1) for group in GROUPS)
            cells.append(", ".join(f"{recall:.0%}" for recall in recalls))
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
    orderer = load_model(flags.model)
    default = findings.THRESHOLD
    thresholds = sorted({*flags.thresholds, default})
    pooled = {str(threshold): Counter[str]() for threshold in thresholds}
    by_manual = {}
    for name, blocks in manuals.items():
        by_threshold = measure(orderer, blocks, flags.words, thresholds)
        by_manual[Path(name).name] = by_threshold[default]
        for threshold, counts in by_threshold.items():
            pooled[str(threshold)] += counts

    planted = [f"{pooled[str(default)][group]:,} {group}" for group in GROUPS]
    print("Paragraphs with planted faults:", ", ".join(planted))
    print_table("Threshold", pooled)
    print_table(f"Manual, at {default}", by_manual)


if __name__ == "__main__":
    main()
