"""Fits TGCM's topic model, with scikit-learn's LDA."""

import numpy as np
from jaxtyping import Float
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from boid_jax.data.arrays import Split

_MAX_PARAGRAPHS = 20_000


def fit_topics(
    split: Split, vocabulary: list[str], topics: int, seed: int
) -> Float[np.ndarray, "words topics"]:
    """Exp E[log p(word | topic)], each row scaled to sum to 1, which inference does not notice."""
    chosen = np.random.default_rng(seed).permutation(len(split))[:_MAX_PARAGRAPHS]
    documents = [np.concatenate(split[index]) for index in chosen]
    words = np.concatenate(documents)
    rows = np.repeat(np.arange(len(documents)), list(map(len, documents)))
    content = np.array([word.isalpha() and word not in ENGLISH_STOP_WORDS for word in vocabulary])
    counts = sparse.csr_matrix(
        (content[words].astype(float), (rows, words)), (len(documents), len(vocabulary))
    )
    counts.eliminate_zeros()
    table = (
        LatentDirichletAllocation(topics, random_state=seed).fit(counts).exp_dirichlet_component_.T
    )
    return (content[:, None] * table / np.maximum(table.sum(1, keepdims=True), 1e-300)).astype(
        np.float32
    )
