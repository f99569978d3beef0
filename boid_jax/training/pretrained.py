"""Pretrained BERTs and word vectors, from the Hugging Face hub or from local files. No torch."""

import json
import os
import re
from pathlib import Path

import numpy as np
import safetensors.flax
from jaxtyping import Float

from boid_jax import files
from boid_jax.config.spec import BertShape
from boid_jax.errors import UserError
from boid_jax.text.lines import read_lines
from boid_jax.text.tokenizer import PieceTokenizer

_EMBEDDINGS = {
    "words": "word_embeddings.weight",
    "positions": "position_embeddings.weight",
    "segments": "token_type_embeddings.weight",
    "norm/scale": "LayerNorm.weight",
    "norm/bias": "LayerNorm.bias",
}
_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attended": "attention.output.dense",
    "attended_norm": "attention.output.LayerNorm",
    "inner": "intermediate.dense",
    "outer": "output.dense",
    "outer_norm": "output.LayerNorm",
}


def _file(model: str, name: str) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / name).exists():
            raise UserError(f"{model}: the pretrained model has no {name}")
        return folder / name
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise UserError(f"{model}: no such file or folder, and not the name of a model on the hub")
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(model, name)
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(model, name)
        )
    except Exception as error:  # The hub's errors share no base class.
        raise UserError(
            f"{model}: no such file or folder, and cannot get its {name} from the Hugging Face hub "
            f"({type(error).__name__})"
        ) from error


def _tensors(model: str) -> dict[str, np.ndarray]:
    path = _file(model, "model.safetensors")
    try:
        stored = safetensors.flax.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path}: not a safetensors file ({error})") from error
    return {
        name.removeprefix("bert.")
        .replace(".gamma", ".weight")
        .replace(".beta", ".bias"): np.asarray(tensor, np.float32)
        for name, tensor in stored.items()
    }


def load_tokenizer(model: str) -> PieceTokenizer:
    return PieceTokenizer(json.loads(_file(model, "tokenizer.json").read_text("utf-8")))


def describe_bert(model: str, layers: int = 0) -> tuple[BertShape, PieceTokenizer]:
    """With `layers`, only that many of the lowest are kept."""
    config = files.read_json(files.resolve(_file(model, "config.json")))
    kind = (
        config.get("model_type"),
        config.get("hidden_act"),
        config.get("position_embedding_type", "absolute"),
    )
    if kind != ("bert", "gelu", "absolute"):
        raise UserError(
            f"{model}: its architecture is {kind[0]!r}; only BERT with GELU and absolute "
            "positions is supported"
        )
    tokenizer = load_tokenizer(model)
    if not {"[CLS]", "[SEP]"} <= set(tokenizer.vocabulary):
        raise UserError(f"{model}: its tokenizer is not BERT's, for it has no [CLS] and [SEP]")
    shape = BertShape(
        hidden_size=config["hidden_size"],
        layers=min(layers or config["num_hidden_layers"], config["num_hidden_layers"]),
        heads=config["num_attention_heads"],
        intermediate_size=config["intermediate_size"],
        positions=config["max_position_embeddings"],
        layer_norm_eps=config.get("layer_norm_eps", 1e-12),
        cls_id=tokenizer.vocabulary.index("[CLS]"),
        sep_id=tokenizer.vocabulary.index("[SEP]"),
    )
    return shape, tokenizer


def load_bert(model: str, layers: int) -> dict[str, np.ndarray]:
    """The weights by their paths in `models.bert.Bert`."""
    names = {ours: f"embeddings.{theirs}" for ours, theirs in _EMBEDDINGS.items()}
    for depth in range(layers):
        for ours, theirs in _LAYER.items():
            weight = "scale" if ours.endswith("norm") else "kernel"
            names[f"layer_{depth}/{ours}/{weight}"] = f"encoder.layer.{depth}.{theirs}.weight"
            names[f"layer_{depth}/{ours}/bias"] = f"encoder.layer.{depth}.{theirs}.bias"
    tensors = _tensors(model)
    if missing := set(names.values()) - set(tensors):
        raise UserError(f"{model}: its weights are not a whole BERT; {min(missing)} is missing")
    return {
        ours: tensors[name].T if ours.endswith("kernel") else tensors[name]
        for ours, name in names.items()
    }


def load_word_vectors(
    source: str, vocabulary: list[str], size: int
) -> dict[int, Float[np.ndarray, " size"]]:
    """Vectors by word id, from a GloVe or word2vec text file or from a model's embedding table.

    Wider vectors are reduced to `size` by PCA.
    """
    path = files.resolve(source)
    found = (
        _from_text(path, vocabulary)
        if path.exists() and not path.is_dir()
        else _from_table(source, vocabulary)
    )
    if not found:
        raise UserError(f"{source}: it has a vector for none of the corpus's words")
    vectors = np.stack(list(found.values()))
    if vectors.shape[1] < size:
        raise UserError(
            f"{source}: its vectors have {vectors.shape[1]} entries; set "
            "model.embedding_size to that"
        )
    if vectors.shape[1] > size:
        vectors -= vectors.mean(0)
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -size:]
        vectors *= 0.3 / max(vectors.std(), 1e-12)
    return dict(zip(found, vectors, strict=True))


def _from_text(path: os.PathLike[str], vocabulary: list[str]) -> dict[int, np.ndarray]:
    ids, found, width = {word: index for index, word in enumerate(vocabulary)}, {}, 0
    with files.resolve(path).open("rb") as stream:
        for number, text in read_lines(stream, str(path)):
            fields = text.rstrip().split(" ")
            if not text.strip() or (number == 1 and len(fields) == 2 and "".join(fields).isdigit()):
                continue  # word2vec's header
            width = width or len(fields) - 1
            word = " ".join(fields[:-width])
            try:
                if not word:
                    raise ValueError
                index = ids.get(word.lower())
                if index is not None and (word.islower() or index not in found):
                    found[index] = np.array(fields[-width:], np.float32)
            except ValueError as error:
                raise UserError(
                    f"{path}, line {number}: expected a word and {width or 'some'} numbers"
                ) from error
    return found


def _from_table(model: str, vocabulary: list[str]) -> dict[int, np.ndarray]:
    """A word's vector is the mean of its pieces'."""
    tables = [
        t
        for name, t in _tensors(model).items()
        if re.search(r"(word_embeddings|wte|embed_tokens)\.weight$", name)
    ]
    if not tables:
        raise UserError(f"{model}: found no table of word embeddings in it")
    tokenizer = load_tokenizer(model)
    pieces = enumerate(tokenizer.encode(vocabulary))
    return {
        index: tables[0][ids].mean(0)
        for index, ids in pieces
        if index > 1 and tokenizer.unknown not in ids
    }
