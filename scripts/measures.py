"""How well an Orderer does each job, on paragraphs in their true order. Every draw is seeded."""

import collections
import random
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from boid_jax import Orderer
from boid_jax.data.documents import document_of, number_of
from boid_jax.data.sources import Example
from boid_jax.scoring import metrics

Figures = dict[str, Any]


def _shuffled(sentences: list[str], rng: random.Random) -> list[str]:
    """Never the true order, unless all the sentences are equal."""
    while (found := rng.sample(sentences, len(sentences))) == sentences and len(set(found)) > 1:
        pass
    return found


def order(orderer: Orderer, texts: list[list[str]]) -> Figures:
    rng = random.Random(0)
    places = [rng.sample(range(len(text)), len(text)) for text in texts]
    results = orderer.order_batch([[t[i] for i in p] for t, p in zip(texts, places, strict=True)])
    outcomes = [
        metrics.Outcome([own[i] for i in result.indices], len(own))
        for own, result in zip(places, results, strict=True)
    ]
    scores = metrics.score(outcomes)
    return {
        "paragraphs": len(texts),
        "tau": scores["tau"],
        "interval": scores["intervals"]["tau"],
        "right": scores["pmr"],
        "confidence": np.mean([result.confidence for result in results]),
    }


def insert(orderer: Orderer, texts: list[list[str]]) -> Figures:
    rng, right, confidences = random.Random(0), [], []
    for text in texts:
        place = rng.randrange(len(text))
        found = orderer.insert(text[:place] + text[place + 1 :], text[place])
        right.append(found.place == place)
        confidences.append(found.confidence)
    return {"right": np.mean(right), "confidence": np.mean(confidences)}


class Coherence(NamedTuple):
    true: list[float]
    shuffled: list[float]

    def figures(self) -> Figures:
        labels, values = np.repeat([1, 0], len(self.true)), np.array(self.true + self.shuffled)
        bins = np.minimum(10 * values, 9).astype(int)
        return {
            "ranked": np.mean(np.greater(self.true, self.shuffled)),
            "auc": roc_auc_score(labels, values),
            "calibration_error": np.abs(np.bincount(bins, values - labels)).sum() / len(values),
        }


def coherence(orderer: Orderer, texts: list[list[str]]) -> Coherence:
    rng = random.Random(0)
    both = texts, [_shuffled(text, rng) for text in texts]
    return Coherence(*([report.coherence for report in orderer.check_batch(t)] for t in both))


def intruders(orderer: Orderer, examples: list[Example], count: int, same: bool) -> Figures:
    """A sentence of another paragraph goes in at random: of the `same` document, or of another."""
    rng, texts, places = random.Random(0), [], []
    for key, text in examples[:count]:
        pool = [
            sentence
            for other in examples
            if other.id != key and (document_of(other.id) == document_of(key)) == same
            for sentence in other.sentences
            if sentence not in text
        ]
        if pool:
            places.append(rng.randint(0, len(text)))
            texts.append([*text[: places[-1]], rng.choice(pool), *text[places[-1] :]])
    found = [np.argmax(report.intruders) for report in orderer.check_batch(texts)]
    weigh = TfidfVectorizer().fit([s for example in examples for s in example.sentences])
    overlaps = [(v @ v.T).toarray() for v in map(weigh.transform, texts)]
    baseline = [np.argmin(each.sum(1) - each.diagonal()) for each in overlaps]
    return {
        "paragraphs": len(texts),
        "right": np.mean(np.equal(found, places)),
        "tf_idf": np.mean(np.equal(baseline, places)),
    }


def salad(orderer: Orderer, texts: list[list[str]]) -> Figures:
    """Every sentence has its words shuffled."""
    rng = random.Random(0)
    salads = [[" ".join(_shuffled(each.split(), rng)) for each in text] for text in texts]
    scores = [report.coherence for report in orderer.check_batch(salads)]
    return {"under_half": np.mean(np.less(scores, 0.5))}


def ratings(orderer: Orderer, summaries: list[dict[str, Any]]) -> Figures:
    """Spearman's correlation of `coherence` with people's ratings, averaged over the articles.

    A summary with nothing to judge counts as 0.5.
    """
    scores = [report.coherence for report in orderer.check_batch([s["text"] for s in summaries])]
    by_article = collections.defaultdict(list)
    for summary, score in zip(summaries, np.nan_to_num(scores, nan=0.5), strict=True):
        by_article[summary["doc"]].append((score, summary["coherence"]))
    correlations = [spearmanr(rows).statistic for rows in by_article.values()]
    return {
        "articles": len(correlations),
        "unjudged": int(np.isnan(scores).sum()),
        "spearman": np.mean(correlations),
        "standard_error": np.std(correlations) / len(correlations) ** 0.5,
    }


def unbroken_runs(examples: list[Example]) -> list[list[list[str]]]:
    """Runs of paragraphs that follow each other in a document, with none missing."""
    runs: list[list[list[str]]] = []
    expected = None
    for key, sentences in examples:
        if (document_of(key), number_of(key)) != expected:
            runs.append([])
        runs[-1].append(sentences)
        expected = document_of(key), number_of(key) + 1
    return runs
