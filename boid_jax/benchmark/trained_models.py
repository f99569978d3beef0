"""Times trained models: the bundled encoders on real text, and any model from text to order."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.benchmark import measure, training, workload
from boid_jax.benchmark.measure import Row
from boid_jax.config.sections import train_spec
from boid_jax.config.values import DTYPES
from boid_jax.decode import precision
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.errors import UserError
from boid_jax.models import pairs, parts
from boid_jax.orderer import Orderer
from boid_jax.runtime.threads import parallel_map
from boid_jax.store.saved import SavedModel, load_model, locate
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.preprocessing import Sentence
from boid_jax.text.reader import read_paragraphs

Passes = dict[tuple[str, str], Callable[[], Any]]
"""Functions that each process the same paragraphs, by their precision and implementation."""

_PARAGRAPHS_IN_A_PASS = {"fast": 96, "default": 8}
_MIXED_COPIES_WITH_A_BACKBONE = 4  # of `workload.MIXED`, in one call of `order_batch`
_MIXED_COPIES_WITHOUT = 32
_WORD_START = "▁"  # SentencePiece's mark


def first_paragraphs(path: str) -> list[list[str]]:
    """Return a file's first paragraphs of two or more sentences, as many as a benchmark may use."""
    with files.resolve(path).open("rb") as stream:
        paragraphs = read_paragraphs(stream, path, ReadOptions())
        orderable = (each.sentences for each in paragraphs if len(each.sentences) > 1)
        found = list(itertools.islice(orderable, max(_PARAGRAPHS_IN_A_PASS.values())))
    if not found:
        raise UserError(f"{path}: no paragraph has two or more sentences")
    return found


def our_encoder_passes(model: SavedModel, paragraphs: list[list[str]]) -> Passes:
    """Return functions that each encode all the paragraphs, without searching for their orders.

    There is one for each dtype that this machine can run, under the key `(dtype, "boid_jax")`.
    """

    def encode(predictor: Predictor, paragraph: list[Sentence]) -> None:
        jax.block_until_ready(predictor.encode_one(Query(paragraph)).encoded)

    tokenised = [_tokenise(model, paragraph) for paragraph in paragraphs]
    passes: Passes = {}
    for dtype in _available_dtypes(DTYPES):
        encode_one = functools.partial(encode, Predictor.of(model, dtype))
        passes[dtype, "boid_jax"] = functools.partial(parallel_map, encode_one, tokenised)
    return passes


def time_encoders(
    paragraphs: list[list[str]],
    repeats: int,
    make_passes: Callable[[SavedModel, list[list[str]]], Passes] = our_encoder_passes,
) -> Iterator[Row]:
    """Time the encoders of the two bundled models, and yield a row for each dtype.

    `make_passes` gives the functions to time, by dtype and implementation. Beside its time, a row
    has the encoder's GFLOP/s, and the machine's best GFLOP/s on a matrix product.
    """
    for name, count in _PARAGRAPHS_IN_A_PASS.items():
        bundled_folder = locate(path=None, fast=(name == "fast"))
        model = load_model(bundled_folder)
        timed = paragraphs[:count]
        gflop_per_paragraph = np.mean([_backbone_gflop(model, paragraph) for paragraph in timed])
        for row in time_passes(name, make_passes(model, timed), len(timed), repeats):
            yield row | {
                "gflops": 1000 * gflop_per_paragraph / row["ms_per_paragraph"],
                "matmul_gflops": measure.matmul_gflops(row["dtype"]),
            }


def time_passes(encoder: str, passes: Passes, paragraph_count: int, repeats: int) -> Iterator[Row]:
    """Time functions that each process `paragraph_count` paragraphs, and yield a row for each.

    `passes` has the functions by dtype and implementation, and `encoder` is the name of the model
    that they run. They take turns, and the first round is a warm-up that does not count.
    """
    times = measure.seconds_in_turns(passes, 1 + repeats)
    for (dtype, implementation), seconds in times.items():
        ms_per_paragraph = [1000 * each / paragraph_count for each in seconds[1:]]
        row = {"encoder": encoder, "dtype": dtype, "implementation": implementation}
        yield row | measure.spread("ms_per_paragraph", ms_per_paragraph)


def time_model(config: ConfigDict, model: SavedModel) -> Row:
    """Return one row with a model's speed at ordering and at training.

    The text is made of random words, since the choice of words does not affect the time.
    """
    rng = np.random.default_rng(config.seed)
    repeats = config.benchmark.repeats
    words = _whole_words(model.tokenizer.vocabulary)
    orderer = Orderer(model)

    def random_sentence() -> str:
        return " ".join(words[i] for i in rng.integers(len(words), size=training.WORDS))

    def random_paragraph(length: int = training.SENTENCES) -> list[str]:
        return [random_sentence() for _ in range(length)]

    def paragraphs_per_second() -> float:
        copies = _MIXED_COPIES_WITH_A_BACKBONE if model.spec.bert else _MIXED_COPIES_WITHOUT
        lengths = list(workload.MIXED) * copies
        paragraphs = [random_paragraph(length) for length in lengths]
        return len(paragraphs) / measure.seconds(orderer.order_batch, paragraphs)

    def latency_ms() -> float:
        return 1000 * measure.seconds(orderer.order, random_paragraph())

    def backbone_gflops(orderer_in_dtype: Orderer) -> float:
        paragraph = random_paragraph()
        gflop = _backbone_gflop(model, paragraph)
        return gflop / measure.seconds(orderer_in_dtype.order, paragraph)

    measurements: dict[str, Callable[[], float]] = {
        "ordering_paragraphs_per_second": paragraphs_per_second,
        "ordering_latency_ms": latency_ms,
    }
    if model.spec.bert:
        for dtype in _available_dtypes(("float32", "bfloat16", model.spec.dtype)):
            gflops_in_dtype = functools.partial(backbone_gflops, Orderer(model, dtype))
            measurements[f"one_paragraph_gflops_{dtype}"] = gflops_in_dtype
            measurements[f"matmul_gflops_{dtype}"] = functools.partial(measure.matmul_gflops, dtype)

    row: Row = {}
    for name, measure_once in measurements.items():
        measure_once()  # to warm up
        row |= measure.spread(name, [measure_once() for _ in range(repeats)])
    (training_row,) = training.time_steps(model.spec, model.params, train_spec(config), repeats)
    for key in ("paragraphs_per_second", "paragraphs_per_second_quartiles"):
        row[f"training_{key}"] = training_row[key]
    return row


def _whole_words(vocabulary: Sequence[str]) -> list[str]:
    """Return the tokens that are all letters and can stand alone as words."""
    # SentencePiece puts a prefix on each token that starts a word. In a vocabulary without that
    # prefix, any token may be a word.
    word_starts = [token[1:] for token in vocabulary if token.startswith(_WORD_START)]
    candidates = word_starts or vocabulary
    return [token for token in candidates if token.isalpha()]


def _available_dtypes(dtypes: Sequence[str]) -> list[str]:
    """Replace each dtype that this machine cannot run with its fallback, and drop any repeats."""
    return list(dict.fromkeys(map(precision.available, dtypes)))


def _tokenise(model: SavedModel, paragraph: list[str]) -> list[Sentence]:
    """Return each sentence's tokens, cut to the model's limit."""
    tokens = model.preprocessor.tokenise(paragraph)
    return list(map(model.preprocessor.truncate, tokens, paragraph))


def backbone_inputs(model: SavedModel, paragraph: list[str]) -> list[list[int]]:
    """Return the sequences of token ids that a model's backbone encodes for a paragraph.

    A model that reads pairs of sentences has a sequence for each pair. Any other has one sequence.
    """
    shape = model.spec.bert
    assert shape is not None
    sentences = _tokenise(model, paragraph)
    if parts.uses_pair_features(model.spec):
        chosen = pairs.gather(sentences, pairs.choose(sentences))
        middle = [shape.sep_id] * shape.separators
        return [[shape.cls_id, *a, *middle, *b, shape.sep_id] for a, b in chosen]
    sequence = []
    for sentence in sentences:
        sequence += [shape.cls_id, *sentence]
    return [sequence]


def _backbone_gflop(model: SavedModel, paragraph: list[str]) -> float:
    """Return the work, in GFLOP, of multiplying a paragraph's tokens by the backbone's weights.

    Padding and the attention between tokens do not count.
    """
    shape = model.spec.bert
    assert shape is not None
    projection = shape.hidden_size**2  # A layer has four: query, key, value and output.
    feed_forward = 2 * shape.hidden_size * shape.intermediate_size
    layer = 4 * projection + feed_forward
    # A model that encodes sentence pairs reads the last layer's output only at [CLS]. For the other
    # tokens, that layer computes just the keys and values.
    last_layer = 2 * projection if parts.uses_pair_features(model.spec) else layer
    weights = (shape.layers - 1) * layer + last_layer
    tokens = sum(map(len, backbone_inputs(model, paragraph)))
    return 2 * tokens * weights / 1e9  # a multiplication and an addition for each weight
