"""Fits TGCM's topic model, with scikit-learn's LDA."""

import numpy as np
from jaxtyping import Float
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from boid_jax.data.arrays import Split

_MAX_PARAGRAPHS = 20_000
_MIN_TOTAL = 1e-300  # This avoids a division by zero.


def fit_topics(
    split: Split, vocabulary: list[str], topics: int, seed: int
) -> Float[np.ndarray, "words topics"]:
    """Fit LDA to a sample of a split's paragraphs, and return each word's weight in each topic.

    A weight is exp E[log p(word | topic)]. Each word's weights are then scaled to sum to 1, which
    does not change the topics that are inferred for a text. Stop words, punctuation and numbers
    get zeros.
    """
    sample = np.random.default_rng(seed).permutation(len(split))[:_MAX_PARAGRAPHS]
    paragraphs = [np.concatenate(split[index]) for index in sample]
    is_content = np.array(
        [word.isalpha() and word not in ENGLISH_STOP_WORDS for word in vocabulary]
    )

    # Each token of a content word adds 1 to the count at [its paragraph, its word].
    word_of_token = np.concatenate(paragraphs)
    token_counts = [len(paragraph) for paragraph in paragraphs]
    paragraph_of_token = np.repeat(np.arange(len(paragraphs)), token_counts)
    one_if_content = is_content[word_of_token].astype(float)
    counts = sparse.csr_matrix(
        (one_if_content, (paragraph_of_token, word_of_token)),
        shape=(len(paragraphs), len(vocabulary)),
    )
    counts.eliminate_zeros()

    lda = LatentDirichletAllocation(topics, random_state=seed).fit(counts)
    weights = lda.exp_dirichlet_component_.T  # [word, topic]
    totals = np.maximum(weights.sum(axis=1, keepdims=True), _MIN_TOTAL)
    return (is_content[:, None] * weights / totals).astype(np.float32)
