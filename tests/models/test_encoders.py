import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from boid_jax.config.spec import BertShape, DecodeSpec
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.models import model, objective
from boid_jax.models.decoders import RelationalDecoder
from boid_jax.models.encoders.baselines import Topics
from boid_jax.models.records import Tokens, pack
from boid_jax.nn.additive import additive
from boid_jax.search.protocol import Position
from tests.support import random_paragraph, random_params, random_tokens, tiny_spec

BERT = BertShape(8, 2, 2, 16, 64, 1e-12, cls_id=2, sep_id=3)
BOID = {"direction": "both", "partner": "gold"}
RELATIONAL = {
    "bert": BERT,
    "decoder": "relational",
    "paragraph_encoder": "keyed_attention",
    "pair_loss": 1.0,
}


def one(sentences, size, width):
    return jax.tree.map(lambda x: x[0], pack([sentences], size, width))


def last_state(words, w, way):
    h = c = np.zeros(len(w[f"{way}_recurrent"]))
    for x in words:
        i, o, f, u = np.split(
            x @ w[f"{way}_input/kernel"] + w[f"{way}_input/bias"] + h @ w[f"{way}_recurrent"], 4
        )
        c = c * expit(f + 1) + np.tanh(u) * expit(i)
        h = expit(o) * np.tanh(c)
    return h


def convolved(words, w, width):
    padded = np.pad(words, ((0, width), (0, 0)))
    windows = np.stack([padded[k : k + width].ravel() for k in range(len(words))])
    return np.tanh(windows @ w[f"filter_{width}/kernel"] + w[f"filter_{width}/bias"]).max(0)


POOLS = {
    "cbow": (6, lambda x, w: x.mean(0)),
    "cnn": (12, lambda x, w: np.concatenate([convolved(x, w, width) for width in (3, 4, 5)])),
    "lstm": (4, lambda x, w: last_state(x, w, "forward")),
    "bilstm": (
        8,
        lambda x, w: np.concatenate(
            [last_state(x, w, "forward"), last_state(x[::-1], w, "backward")]
        ),
    ),
}


@pytest.mark.parametrize("name", POOLS)
def test_word_encoders_read_each_sentence_alone_as_the_papers_say(name):
    size, pool = POOLS[name]
    spec, sentences = tiny_spec(sentence_encoder=name, hidden_size=size), random_tokens(4)
    params = random_params(spec)
    w = {path.removeprefix("sentence_encoder/"): value for path, value in params.items()}
    tokens = one(sentences, 5, sum(map(len, sentences)))
    found = jax.jit(model.encode, static_argnums=0)(spec, params, tokens).sentences
    np.testing.assert_allclose(
        found[:4], [pool(w["words"][ids], w) for ids in sentences], atol=1e-5
    )


def test_relatedness_compares_each_sentences_words_with_the_others():
    spec, sentences = tiny_spec(sentence_encoder="cbow", hidden_size=6), random_tokens(4)
    related = dataclasses.replace(spec, relatedness=True)
    params = random_params(related)
    words = [np.float64(params["sentence_encoder/words"][ids]) for ids in sentences]

    def dense(name, x):
        prefix = f"sentence_encoder/relatedness/{name}/"
        return x @ params[prefix + "kernel"] + params[prefix + "bias"]

    weights = [softmax(dense("weights", dense("traits", x).clip(0)), 0).T for x in words]
    topics = np.stack([normalize(w @ x) for w, x in zip(weights, words, strict=True)])
    rows = []
    for i, own in enumerate(words):
        closest = cosine_similarity(own, np.concatenate(words[:i] + words[i + 1 :])).max(1).clip(0)
        rest = np.delete(topics, i, 0).sum(0)
        rows.append([*weights[i] @ closest**2, *cosine_similarity(topics[i], rest).diagonal()])
    sizes = np.log1p([[len(x)] for x in words]) / 4
    expected = dense("vectors", 4 * np.hstack([rows, rows - np.mean(rows, 0), sizes]))

    encode, tokens = jax.jit(model.encode, static_argnums=0), one(sentences, 6, 30)
    added = encode(related, params, tokens).sentences - encode(spec, params, tokens).sentences
    np.testing.assert_allclose(added[:4], expected, atol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        BOID,
        {**BOID, "partner": "predicted"},
        {"sentence_encoder": "cnn", "paragraph_encoder": "lstm", "stop": True, "relatedness": True},
        {"paragraph_encoder": "topic", "decoder": "topic", "topics": 3},
        {**RELATIONAL, "sentence_encoder": "bert_pairs", "remat": True, "pretrained_dropout": 0.1},
        {**RELATIONAL, "sentence_encoder": "bert_one_pass", "dtype": "bfloat16"},
        {"dtype": "bfloat16"},
        {"sentence_encoder": "cohesion", "paragraph_encoder": "cohesion", "decoder": "paired"},
    ],
    ids=[
        "gold",
        "predicted",
        "stop",
        "tgcm",
        "berson",
        "one_pass_bfloat16",
        "bfloat16",
        "cohesion",
    ],
)
def test_gradients_are_finite_with_no_one_or_two_sentences(changes):
    spec = tiny_spec(word_dropout=0.1, **changes)

    @jax.jit
    @jax.value_and_grad
    def gradient(params, tokens, order):
        return objective.loss(spec, params, tokens, order, key=jax.random.key(0))

    params = {
        path: abs(x) if "topic_words" in path else x for path, x in random_params(spec).items()
    }
    for length in (0, 1, 2):
        order = np.array([1, 0, 2, 3] if length + spec.stop > 1 else [0, 1, 2, 3])[: 3 + spec.stop]
        loss, grads = gradient(params, one(random_tokens(length), 3, 14), order)
        assert all(np.isfinite(x).all() for x in grads.values())
        assert (loss > 0) == any(x.any() for x in grads.values()) == (length > 1)


def test_batch_neighbours_and_input_order_do_not_change_attnet():
    spec, sentences = tiny_spec(**BOID), random_tokens(4)
    predict = Predictor(spec, random_params(spec), DecodeSpec(3), dtype="float32").predict
    (alone,) = predict([Query(sentences)])
    among = predict([Query(random_tokens(4, 1)), Query(sentences), Query(random_tokens(4, 2))])[1]
    (turned,) = predict([Query(sentences[::-1])])
    orders, scores = zip(*alone.candidates, strict=True)
    assert [c.order for c in among.candidates] == list(orders)
    assert [tuple(3 - i for i in c.order) for c in turned.candidates] == list(orders)
    for other in (among, turned):
        np.testing.assert_allclose([c.score for c in other.candidates], scores, atol=1e-4)


def test_factored_tanh_is_tanh_over_its_whole_range():
    rng = np.random.default_rng(0)
    keys = rng.uniform(-39, 39, (5, 12)).astype(np.float32)
    queries = np.concatenate([-keys + rng.normal(size=(5, 12)), 1e4 * np.ones((1, 12))]).astype(
        np.float32
    )
    queries[:5], vector = queries[:5].clip(-40, 40), rng.normal(size=12).astype(np.float32)
    expected = np.tanh(queries[:, None] + keys) @ vector
    np.testing.assert_allclose(
        additive(queries[:5], keys, vector, shared=True), expected[:5], atol=1e-4
    )
    assert np.isfinite(additive(queries, keys, vector, shared=True)).all()


def test_relational_keys_follow_berson():
    rng, spec = np.random.default_rng(0), tiny_spec()
    pairs = ~np.eye(6, dtype=bool) & (np.arange(6) < 5) & (np.arange(6) < 5)[:, None]
    r = (rng.normal(size=(6, 6, 3)) * pairs[..., None]).astype(np.float32)
    paragraph = random_paragraph(5, 6)._replace(relations=r, pairs=pairs)
    decoder, variables = RelationalDecoder(spec).init_with_output(
        jax.random.key(0), paragraph, "forward"
    )
    state = functools.reduce(decoder.advance, np.array([4, 1]), decoder.start)
    unplaced = np.array([0, 2, 3])
    found = decoder.read(state, Position(2, unplaced, np.isin(np.arange(6), unplaced))).keys
    projection = np.concatenate(np.split(variables["params"]["relations"]["kernel"], 4, axis=1))
    parts = [
        np.concatenate([r[1, j], r[4, j], r[j, unplaced].sum(0) / 5, r[unplaced, j].sum(0) / 5])
        for j in unplaced
    ]
    np.testing.assert_allclose(found, parts @ projection, atol=1e-5)


def test_topics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    documents = [rng.integers(10 * (i % 3), 10 * (i % 3) + 12, 20) % 30 for i in range(60)]
    counts = np.stack([np.bincount(ids, minlength=30) for ids in documents])
    lda = LatentDirichletAllocation(3, random_state=0).fit(counts)
    tokens = Tokens(np.concatenate(documents[:3]), np.full(3, 20))
    found = Topics(tiny_spec(topics=3)).apply(
        {"params": {"topic_words": lda.exp_dirichlet_component_.T}}, tokens
    )
    np.testing.assert_allclose(
        found / found.sum(1, keepdims=True), lda.transform(counts[:3]), atol=5e-3
    )


def test_pairwise_score_is_the_sum_over_all_pairs():
    spec = tiny_spec(decoder="pairwise")
    params, paragraph, order = random_params(spec), random_paragraph(4, 4), [2, 0, 3, 1]
    first, second = np.split(
        paragraph.keys @ params["decoder/pair/kernel"] + params["decoder/pair/bias"], 2, 1
    )
    logits = np.tanh(first[:, None] + second) @ params["decoder/classifier"]
    expected = sum(
        np.log(expit(logits[i, j] - logits[j, i]))
        for k, i in enumerate(order)
        for j in order[k + 1 :]
    )
    assert float(model.orders(spec, params, paragraph).log_prob(np.array(order))) == pytest.approx(
        expected, abs=1e-4
    )
