"""A user's part is checked as ours are, and a weight is known by the module that holds it."""

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from boid_jax.config.spec import BertShape
from boid_jax.errors import UserError
from boid_jax.models import (
    DECODERS,
    SENTENCE_ENCODERS,
    Encoded,
    Part,
    Tokens,
    model,
    objective,
    parts,
)
from boid_jax.models.encoders.bert import BertEncoder
from boid_jax.models.records import TokensWithPairs
from boid_jax.models.weights import for_search, inventory
from tests.support import random_params, tiny_spec

BERT = {"pretrained": "some", "bert": BertShape(8, 1, 2, 8, 32, 1e-12, 2, 3)}
BOID = {"direction": "both", "partner": "gold"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decoder": "relational"}, "gives relations, such as bert_pairs or bert_one_pass"),
        ({"sentence_encoder": "bert_pairs"}, "needs model.pretrained"),
        ({"paragraph_encoder": "topic"}, "needs model.topics above 0"),
        ({"heads": 3}, r"model.heads \(3\) to divide"),
        ({"decoder": "pairwise", "stop": True}, "no stop action"),
        ({"decoder": "ranking", **BOID}, "BOID needs a pointer"),
    ],
)
def test_parts_are_refused_by_what_they_declare_whatever_their_names(changes, message, monkeypatch):
    with pytest.raises(UserError, match=message):
        parts.check(tiny_spec(**changes))
    for role, table in parts.TABLES.items():
        monkeypatch.setitem(table, "mine", parts.chosen(tiny_spec(**changes), role))
    with pytest.raises(UserError, match=message):
        parts.check(tiny_spec(**changes | dict.fromkeys(parts.TABLES, "mine")))


@pytest.mark.parametrize("name", SENTENCE_ENCODERS)
def test_an_encoder_gives_what_it_declares(name):
    spec = tiny_spec(sentence_encoder=name, paragraph_encoder="none", **BERT)
    tokens = Tokens(jnp.zeros(4, int), jnp.ones(2, int))
    if parts.uses_pair_features(spec):
        tokens = TokensWithPairs(*tokens, jnp.zeros((1, 2), int), jnp.zeros((1, 6 * 8)))
    found = jax.eval_shape(lambda w: model.encode(spec, w, tokens), inventory(spec).shapes)
    declared = {"sentences", "keys", "mask", "start", *SENTENCE_ENCODERS[name].gives}
    assert set(found.filled) == declared


def test_a_part_that_declares_nothing_is_judged_by_what_it_returns(monkeypatch):
    class Related(SENTENCE_ENCODERS["cbow"]):
        def __call__(self, tokens, nudge=0.0):
            pairs = jnp.ones((len(tokens.sizes),) * 2, bool)
            found = super().__call__(tokens, nudge)
            return found._replace(relations=pairs[..., None] * 1.0, pairs=pairs)

    class Unrelated(Related):
        def __call__(self, tokens, nudge=0.0):
            return super().__call__(tokens, nudge)._replace(relations=None)

    class Misspelt(DECODERS["lstm"]):
        needs = ("relation",)

    monkeypatch.setitem(SENTENCE_ENCODERS, "related", Related)
    monkeypatch.setitem(SENTENCE_ENCODERS, "unrelated", Unrelated)
    monkeypatch.setitem(DECODERS, "misspelt", Misspelt)
    spec = tiny_spec(sentence_encoder="related", decoder="relational")
    parts.check(spec)
    assert "decoder/relations/kernel" in inventory(spec).shapes
    with pytest.raises(UserError, match="needs an encoder that gives relations"):
        inventory(tiny_spec(sentence_encoder="unrelated", decoder="relational"))
    with pytest.raises(UserError, match="needs 'relation', which is none of"):
        parts.check(tiny_spec(decoder="misspelt"))


def test_a_backbone_is_known_by_its_class_and_not_by_its_name(monkeypatch):
    class Renamed(BertEncoder):
        @nn.compact
        def __call__(self, tokens, nudge=0.0):
            backbone = self.make_bert("trunk")
            places = jnp.zeros_like(tokens.ids)
            x = backbone(backbone.embed(tokens.ids), places, places, lambda _: jnp.zeros((1, 1)))
            vectors = nn.Dense(self.spec.hidden_size, name="bert")(x[tokens.starts])
            return Encoded(vectors, vectors, tokens.sizes > 0)

    monkeypatch.setitem(SENTENCE_ENCODERS, "renamed", Renamed)
    ours, theirs = (
        inventory(tiny_spec(sentence_encoder=name, **BERT)) for name in ("bert_pairs", "renamed")
    )
    assert set(ours.pretrained) == {path for path in ours.shapes if "/bert/" in path}
    assert theirs.pretrained == {
        f"sentence_encoder/trunk/{name}": name for name in ours.pretrained.values()
    }


def test_the_search_takes_no_weight_of_an_encoder():
    params = random_params(tiny_spec(topics=2, stop=True))
    assert {path.split("/")[0] for path in for_search(params)} == {"decoder", "pointer", "stop"}


def test_flax_refuses_two_weights_of_one_name_and_a_weight_of_another_shape():
    class Twice(Part):
        @nn.compact
        def __call__(self, names):
            return [self.matrix(name, 2, 3) for name in names]

    with pytest.raises(flax.errors.NameInUseError):
        Twice(None).init(jax.random.key(0), "ww")
    with pytest.raises(flax.errors.ScopeParamShapeError):
        Twice(None).apply({"params": {"w": jnp.zeros((5, 7))}}, "w")


def test_a_part_adds_a_loss_in_training_only(monkeypatch):
    class Shrunk(DECODERS["lstm"]):
        def __call__(self, paragraph, direction):
            self.add_loss(0.5 * (paragraph.start**2).sum())
            return super().__call__(paragraph, direction)

    monkeypatch.setitem(DECODERS, "shrunk", Shrunk)
    plain, shrunk = tiny_spec(**BOID), tiny_spec(decoder="shrunk", **BOID)
    params, tokens = random_params(shrunk), Tokens(jnp.arange(5), jnp.array([2, 3]))
    loss = jax.jit(objective.loss, static_argnums=0)
    without, added = (loss(spec, params, tokens, jnp.arange(2)) for spec in (plain, shrunk))
    paragraph = jax.jit(model.encode, static_argnums=0)(shrunk, params, tokens)
    assert added - without == pytest.approx(float(paragraph.start @ paragraph.start), rel=1e-4)
    jax.eval_shape(lambda: model.orders(shrunk, params, paragraph).top_k(2))
