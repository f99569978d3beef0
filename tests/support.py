"""Made-up corpora, tiny models and helpers that several tests share."""

import contextlib
import json
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import safetensors.numpy

from boid_jax.config.spec import BertShape, ModelSpec
from boid_jax.models import model
from boid_jax.models.records import Encoded
from boid_jax.runtime import backend, jit_cache

FIXTURES = Path(__file__).parent / "fixtures"
CUES = ["First", "Next", "Later", "Finally"]
NOUNS = "ant bee cat dog eel fox gnu hen ibis jay kiwi lark mole newt owl pig ram seal toad yak".split()  # noqa: E501, SIM905 # fmt: skip
TINY = {
    "model.embedding_size": 16,
    "model.encoder_size": 8,
    "model.hidden_size": 16,
    "model.heads": 2,
    "model.layers": 1,
    "model.max_tokens": 8,
    "data.min_count": 1,
    "train.batch_size": 8,
    "train.epochs": 4,
    "train.shapes": 1,
    "train.learning_rate": 0.02,
    "decode.beam_size": 2,
}
_OF_WORDS = ("model.embedding_size", "data.min_count")
_OF_ATTENTION = ("model.heads", "model.layers")
_NOT_READ = {
    **dict.fromkeys(("cbow_ptr", "cnn_ptr", "lstm_ptr", "vlstm_ptr"), _OF_ATTENTION),
    **dict.fromkeys(("rnn_decoder", "pairwise", "seq2seq"), _OF_ATTENTION),
    **dict.fromkeys(("berson_albert", "sim", "general"), _OF_WORDS),
    **dict.fromkeys(("berson", "slm", "best"), (*_OF_WORDS, "model.encoder_size")),
    "bert4so": (*_OF_WORDS, *_OF_ATTENTION, "model.encoder_size"),
}
"""The keys of `TINY` that a preset has no use for, and would refuse as flags."""


def story(rng, length=3):
    """Sentences whose first word tells their place."""
    cues = [*CUES[: length - 1], CUES[-1]]
    return [f"{cue} {' '.join(rng.sample(NOUNS, rng.randint(2, 5)))}." for cue in cues]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_corpus(folder, seed=0, sizes=(90, 21, 23)):
    rng = random.Random(seed)
    folder.mkdir(exist_ok=True)
    for split, count in zip(("train", "validation", "test"), sizes, strict=True):
        rows = [
            {"id": f"{split}{i}", "sentences": story(rng, rng.choice([2, 3, 3]))}
            for i in range(count)
        ]
        write_jsonl(folder / f"{split}.jsonl", rows)
    return folder


def flags(corpus, workdir, preset="attnet_boid", **overrides):
    """Flags for a tiny run. In an override's name, `__` stands for a dot."""
    not_read = _NOT_READ.get(preset.removesuffix("_boid"), ())
    settings = {key: value for key, value in TINY.items() if key not in not_read}
    settings["data.path"] = corpus
    settings |= {name.replace("__", "."): value for name, value in overrides.items()}
    given = [f"--config.{key}={value}" for key, value in settings.items()]
    return [f"--config=configs/custom.py:{preset}", f"--workdir={workdir}", *given]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=900, **options)


@contextlib.contextmanager
def compilations():
    """Collects JAX's reports of tracing, lowering and compiling."""
    events = []

    def listener(name, duration, **_):
        if "/compile/" in name:
            events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)


@contextlib.contextmanager
def as_on(device):
    """Makes our code choose as it does on another kind of device. No program outlives the block."""
    jit_cache._lookup.cache_clear()
    try:
        with mock.patch.object(backend, "current", lambda: device):
            yield
    finally:
        jit_cache._lookup.cache_clear()


def write_bert(folder, size=16):
    """A random two-layer BERT, in the files that the hub would give."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", *map(str.lower, CUES), *NOUNS]
    config = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "hidden_size": size,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 2 * size,
        "max_position_embeddings": 64,
    }
    tokenizer = {
        "version": "1.0",
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": None,
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: index for index, word in enumerate(words)},
        },
    }
    shapes = {
        "embeddings.word_embeddings.weight": (len(words), size),
        "embeddings.position_embeddings.weight": (64, size),
        "embeddings.token_type_embeddings.weight": (2, size),
    }
    layers = {"embeddings.LayerNorm": (size,)}
    for depth in range(2):
        prefix = f"encoder.layer.{depth}."
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            layers[f"{prefix}attention.{name}"] = (size, size)
        layers[f"{prefix}intermediate.dense"], layers[f"{prefix}output.dense"] = (
            (2 * size, size),
            (size, 2 * size),
        )
        layers[f"{prefix}attention.output.LayerNorm"] = layers[f"{prefix}output.LayerNorm"] = (
            size,
        )
    for name, shape in layers.items():
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, shape[:1]
    rng = np.random.default_rng(0)
    tensors = {
        name: (rng.normal(0, 0.15, shape) + name.endswith("LayerNorm.weight")).astype(np.float32)
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def tiny_spec(**changes):
    sizes = {
        "vocab_size": 30,
        "embedding_size": 6,
        "encoder_size": 4,
        "hidden_size": 8,
        "heads": 2,
        "layers": 1,
        "max_tokens": 6,
    }
    return ModelSpec(**sizes | changes)


def random_params(spec, seed=0, scale=0.7):
    """Weights large enough that no term of an equation is negligible."""
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(lambda: model.initialise(spec, jax.random.key(0)))
    params = {path: rng.normal(0, scale, x.shape).astype(np.float32) for path, x in shapes.items()}
    if model.STEMS in params:  # Each two words have one stem.
        params[model.STEMS] = np.arange(spec.vocab_size, dtype=np.float32) // 2
    return params


def random_paragraph(length, size, seed=0, width=8):
    """An encoded paragraph, whose padding holds noise."""
    rng = np.random.default_rng(seed)
    sentences, start = (
        rng.normal(size=shape).astype(np.float32) for shape in ((size, width), width)
    )
    return Encoded(sentences, sentences, np.arange(size) < length, start)


def random_tokens(length, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(4, 29, rng.integers(1, 7)).astype(np.int32) for _ in range(length)]


def frozen_spec(**changes):
    """The default model's architecture, around a tiny ALBERT."""
    albert = BertShape(8, 2, 2, 12, 80, 1e-12, 2, 3, 4, shared_layer=True, tanh_gelu=True)
    parts = {"sentence_encoder": "frozen_pairs", "paragraph_encoder": "none", "decoder": "summed"}
    return tiny_spec(**parts | {"pretrained": "tiny", "bert": albert} | changes)


def write_letters(path, count=120, seed=0):
    """Stories, a line each, that all end with the same disclaimer."""
    rng = random.Random(seed)
    footer = "This story was sent in by a reader and does not reflect the views of the editors."
    path.write_text("".join(" ".join([*story(rng, 4), footer]) + "\n" for _ in range(count)))
    return path
