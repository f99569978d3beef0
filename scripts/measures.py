"""How well an Orderer does each job, on paragraphs in their true order. Every draw is seeded."""

import collections
import random
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from boid_jax import Orderer
from boid_jax.data.documents import document_of
from boid_jax.data.sources import Example
from boid_jax.scoring import metrics
from scripts.corpora import Text

Figures = dict[str, Any]
_CALIBRATION_BINS = 10


def _shuffled(items: list[str], rng: random.Random) -> list[str]:
    """Return the items in a random order other than their own, unless they are all equal."""
    has_another_order = len(set(items)) > 1
    while True:
        shuffled = rng.sample(items, len(items))
        if shuffled != items or not has_another_order:
            return shuffled


def _coherences(orderer: Orderer, texts: list[Text]) -> list[float]:
    return [report.coherence for report in orderer.check_batch(texts)]


def order(orderer: Orderer, texts: list[Text]) -> Figures:
    """Shuffle each text, and score the order that the model gives it."""
    rng = random.Random(0)
    shuffles = [rng.sample(range(len(text)), len(text)) for text in texts]
    questions = []
    for text, shuffle in zip(texts, shuffles, strict=True):
        questions.append([text[position] for position in shuffle])
    results = orderer.order_batch(questions)
    outcomes = []
    for result, shuffle in zip(results, shuffles, strict=True):
        true_positions = [shuffle[index] for index in result.indices]
        outcomes.append(metrics.Outcome(true_positions, len(shuffle)))
    scores = metrics.score(outcomes)
    return {
        "paragraphs": len(texts),
        "tau": scores["tau"],
        "interval": scores["intervals"]["tau"],
        "right": scores["pmr"],
        "confidence": np.mean([result.confidence for result in results]),
    }


def insert(orderer: Orderer, texts: list[Text]) -> Figures:
    """Take a random sentence out of each text, and score how often the model puts it back."""
    rng = random.Random(0)
    is_right = []
    confidences = []
    for text in texts:
        place = rng.randrange(len(text))
        found = orderer.insert(text[:place] + text[place + 1 :], text[place])
        is_right.append(found.place == place)
        confidences.append(found.confidence)
    return {"right": np.mean(is_right), "confidence": np.mean(confidences)}


class Coherences(NamedTuple):
    """The model's `coherence` of some texts, in their true order and shuffled."""

    true: list[float]
    shuffled: list[float]

    def figures(self) -> Figures:
        """Score the coherence as the probability that a text is in its true order."""
        probabilities = np.array(self.true + self.shuffled)
        labels = np.repeat([1, 0], len(self.true))
        bins = np.minimum(_CALIBRATION_BINS * probabilities, _CALIBRATION_BINS - 1).astype(int)
        error_by_bin = np.bincount(bins, weights=probabilities - labels)
        return {
            "ranked": np.mean(np.greater(self.true, self.shuffled)),
            "auc": roc_auc_score(labels, probabilities),
            "calibration_error": np.abs(error_by_bin).sum() / len(probabilities),
        }


def coherence(orderer: Orderer, texts: list[Text]) -> Coherences:
    """Return the coherence of each text, and of one shuffle of each."""
    rng = random.Random(0)
    shuffled = [_shuffled(text, rng) for text in texts]
    return Coherences(_coherences(orderer, texts), _coherences(orderer, shuffled))


def intruders(
    orderer: Orderer, examples: list[Example], count: int, same_document: bool
) -> Figures:
    """Plant a foreign sentence in each of `count` paragraphs, and score how often it is found.

    The sentence is from another paragraph: of the same document, or else of another document.
    The baseline names the sentence that has the least TF-IDF overlap with the others.
    """
    rng = random.Random(0)
    texts = []
    places = []
    for host in examples[:count]:
        if pool := _foreign_sentences(host, examples, same_document):
            place = rng.randint(0, len(host.sentences))
            texts.append([*host.sentences[:place], rng.choice(pool), *host.sentences[place:]])
            places.append(place)
    found = [np.argmax(report.intruders) for report in orderer.check_batch(texts)]

    all_sentences = [sentence for example in examples for sentence in example.sentences]
    tf_idf = TfidfVectorizer().fit(all_sentences)
    baseline = [_least_overlapping(tf_idf, text) for text in texts]
    return {
        "paragraphs": len(texts),
        "right": np.mean(np.equal(found, places)),
        "tf_idf": np.mean(np.equal(baseline, places)),
    }


def _foreign_sentences(host: Example, examples: list[Example], same_document: bool) -> list[str]:
    """Return the sentences that `host` lacks, from its own document or else from the others."""
    pool = []
    for other in examples:
        shares_document = document_of(other.id) == document_of(host.id)
        if other.id != host.id and shares_document == same_document:
            pool += [sentence for sentence in other.sentences if sentence not in host.sentences]
    return pool


def _least_overlapping(tf_idf: TfidfVectorizer, text: Text) -> int:
    """Return the index of the sentence that is least similar to the text's other sentences."""
    vectors = tf_idf.transform(text)
    similarities = (vectors @ vectors.T).toarray()
    return int(np.argmin(similarities.sum(1) - similarities.diagonal()))


def salad(orderer: Orderer, texts: list[Text]) -> Figures:
    """Shuffle the words of every sentence, and score how often the coherence is under 0.5."""
    rng = random.Random(0)
    salads = []
    for text in texts:
        salads.append([" ".join(_shuffled(sentence.split(), rng)) for sentence in text])
    return {"under_half": np.mean(np.less(_coherences(orderer, salads), 0.5))}


def ratings(orderer: Orderer, summaries: list[dict[str, Any]]) -> Figures:
    """Return Spearman's correlation of `coherence` with people's ratings, averaged over articles.

    A summary with nothing to judge counts as 0.5.
    """
    scores = _coherences(orderer, [summary["text"] for summary in summaries])
    by_article = collections.defaultdict(list)
    for summary, score in zip(summaries, np.nan_to_num(scores, nan=0.5), strict=True):
        by_article[summary["doc"]].append((score, summary["coherence"]))
    correlations = [spearmanr(pairs).statistic for pairs in by_article.values()]
    return {
        "articles": len(correlations),
        "unjudged": int(np.isnan(scores).sum()),
        "spearman": np.mean(correlations),
        "standard_error": np.std(correlations) / len(correlations) ** 0.5,
    }
