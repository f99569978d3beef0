"""The presets' LSTM pointer, alone and under BOID, against the equations as printed."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest

from boid_jax.decode import ranking
from boid_jax.models import model
from tests.equations import Paper
from tests.support import random_paragraph, random_params, tiny_spec

BOID = tiny_spec(direction="both", partner="gold")
_OPTIONS = ("reduction", "hard", "partners", "compact")


@functools.partial(jax.jit, static_argnums=(0, 4), static_argnames=_OPTIONS)
def _search(spec, params, paragraph, precedes, beam_size, **options):
    return model.orders(spec, params, paragraph).beams(beam_size, precedes, **options)


@functools.partial(jax.jit, static_argnums=(0, 4))
def follow(spec, params, paragraph, order, gold):
    history = "gold" if gold else "predicted"
    return model.orders(spec, params, paragraph).teacher_force(order, history=history)


@functools.partial(jax.jit, static_argnums=0)
def loss_of(spec, params, paragraph, order, key=None):
    history = "gold" if key is None else "sampled"
    return model.orders(spec, params, paragraph).loss(order, history=history, key=key)


def search(
    spec,
    params,
    paragraph,
    beam_size,
    reduction="marginal",
    precedes=None,
    hard=False,
    partners=0,
    compact=True,
):
    options = dict(zip(_OPTIONS, (reduction, hard, partners, compact), strict=True))
    found = jax.device_get(_search(spec, params, paragraph, precedes, beam_size, **options))
    return [
        ranking.live(*beam, paragraph.mask.sum(), spec.stop) for beam in zip(*found, strict=True)
    ]


def assert_same(found, expected):
    assert [order for order, _ in found] == [order for order, _ in expected]
    np.testing.assert_allclose([s for _, s in found], [s for _, s in expected], atol=2e-4)


@pytest.mark.parametrize(
    ("size", "beam_size", "reduction"),
    [(6, 1, "marginal"), (5, 8, "marginal"), (5, 8, "max"), (10, 3, "marginal")],
)
@pytest.mark.parametrize("compact", [True, False])
def test_k_squared_search_is_algorithm_1(size, beam_size, reduction, compact):
    for length in (1, 2, 3, size - 1, size):
        params, paragraph = random_params(BOID, length), random_paragraph(length, size, length)
        expected = Paper(params, paragraph).search(beam_size, reduction)
        for found, wanted in zip(
            search(BOID, params, paragraph, beam_size, reduction, compact=compact),
            expected,
            strict=True,
        ):
            assert_same(found, wanted)


@pytest.mark.parametrize(("partners", "compact"), [(1, True), (2, False), (9, True)])
def test_partners_are_the_best_of_the_other_beam(partners, compact):
    params, paragraph = random_params(BOID), random_paragraph(5, 5)
    paper = Paper(params, paragraph)
    expected = paper.search(6, "marginal", partners)
    assert (expected == paper.search(6, "marginal")) == (partners >= 6)
    found = search(BOID, params, paragraph, 6, partners=partners, compact=compact)
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


def test_a_compact_search_takes_a_batch_of_mixed_lengths():
    params, paragraphs = random_params(BOID), [random_paragraph(n, 6, n) for n in (2, 5, 3)]
    batch = jax.tree.map(lambda *parts: np.stack(parts), *paragraphs)
    found = jax.jit(jax.vmap(lambda p: _search(BOID, params, p, None, 3, compact=True)))(batch)
    for paragraph, orders, scores in zip(paragraphs, *found, strict=True):
        for way, expected in enumerate(Paper(params, paragraph).search(3, "marginal")):
            assert_same(
                ranking.live(orders[way], scores[way], paragraph.mask.sum(), False), expected
            )


@pytest.mark.parametrize("gold", [True, False])
@pytest.mark.parametrize("length", [2, 4, 6])
def test_teacher_forcing_follows_the_equations(length, gold):
    params, paragraph = random_params(BOID), random_paragraph(length, 6)
    paper, order = Paper(params, paragraph), tuple(np.random.default_rng(1).permutation(length))
    head, tail = (order, order) if gold else (beam[0][0] for beam in paper.search(1, "max"))
    found = follow(BOID, params, paragraph, np.array([*order, *range(length, 6)]), gold)
    expected = [
        paper.steps("forward", order, tail[::-1]),
        paper.steps("backward", order[::-1], head),
    ]
    np.testing.assert_allclose(found.log_probs[:, :length], expected, atol=1e-4)
    assert not found.log_probs[:, length:].any()
    gates = [paper.step("forward", order[:i], tail[::-1])[1] for i in range(length)]
    np.testing.assert_allclose(found.gates[0, :length], gates, atol=1e-4)


def test_loss_is_equation_19():
    params, paragraph, order = random_params(BOID), random_paragraph(4, 5), (2, 0, 3, 1)
    paper = Paper(params, paragraph)
    total = sum(
        paper.steps("forward", order, order[::-1]) + paper.steps("backward", order[::-1], order)
    )
    loss = loss_of(BOID, params, paragraph, np.array([*order, 4]))
    assert loss == pytest.approx(-total / 4, abs=1e-4)


@pytest.mark.parametrize("compact", [True, False])
def test_a_masked_partner_stops_short_of_the_place_to_fill(compact):
    spec = dataclasses.replace(BOID, partner="masked")
    params, paragraph, order = random_params(spec), random_paragraph(5, 6), (2, 0, 4, 3, 1)
    paper = Paper(params, paragraph, masked=True)
    found = search(spec, params, paragraph, 3, compact=compact)
    for beam, expected in zip(found, paper.search(3, "marginal"), strict=True):
        assert_same(beam, expected)
    # The equations get a partner's history cut off before the answer, so they cannot read it.
    total = sum(
        paper.step(way, own[:i], own[:i:-1])[0][own[i]]
        for way, own in (("forward", order), ("backward", order[::-1]))
        for i in range(5)
    )
    loss = loss_of(spec, params, paragraph, np.array([*order, 5]))
    assert loss == pytest.approx(-total / 5, abs=1e-4)


def test_a_sampled_partner_is_drawn_from_the_models_own_probabilities():
    spec = dataclasses.replace(BOID, partner="sampled")
    params, paragraph, order = random_params(spec), random_paragraph(4, 4), (2, 0, 3, 1)
    paper, values, chances = Paper(params, paragraph), [], []
    # Only a partner's first two sentences bear on a step that has a choice.
    for head, tail in itertools.product(itertools.permutations(range(4), 2), repeat=2):
        sides = [("forward", order, head, tail), ("backward", order[::-1], tail, head)]
        steps = [paper.step(w, own[:i], b)[0][own[i]] for w, own, _, b in sides for i in range(3)]
        draws = [paper.step(w, a[:i], b)[0][a[i]] for w, _, a, b in sides for i in range(2)]
        values.append(-sum(steps) / 4)
        chances.append(np.exp(sum(draws)))
    draw = jax.vmap(functools.partial(loss_of, spec), (None, None, None, 0))
    keys = jax.random.split(jax.random.key(0), 8000)
    losses = np.asarray(jax.jit(draw)(params, paragraph, np.array(order), keys))
    gaps = abs(losses[:, None] - values)
    assert gaps.min(1).max() < 1e-5 < np.std(values)
    shares, rising = np.bincount(gaps.argmin(1), minlength=144) / 8000, np.argsort(values)
    np.testing.assert_allclose(
        shares[rising].cumsum(), np.cumsum(np.take(chances, rising)), atol=0.03
    )


def ranked_by_enumeration(paper, way):
    step = 1 if way == "forward" else -1
    scored = [
        (o, sum(paper.steps(way, o[::step]))) for o in itertools.permutations(range(paper.length))
    ]
    return sorted(scored, key=lambda item: -item[1])


@pytest.mark.parametrize("way", ["forward", "backward"])
def test_wide_beam_equals_brute_force(way):
    spec = tiny_spec(direction=way)
    params, paragraph = random_params(spec), random_paragraph(4, 5)
    assert_same(
        search(spec, params, paragraph, 24)[0], ranked_by_enumeration(Paper(params, paragraph), way)
    )


@pytest.mark.parametrize("size", [3, 4])
def test_beam_64_on_three_sentences_gives_six_orders(size):
    for beam in search(BOID, random_params(BOID), random_paragraph(3, size), 64):
        assert sorted(order for order, _ in beam) == list(itertools.permutations(range(3)))


def test_constraints_keep_exactly_the_allowed_orders_and_their_scores():
    spec, precedes = tiny_spec(direction="both"), np.zeros((5, 5), bool)
    params, paragraph = random_params(spec), random_paragraph(4, 5)
    precedes[3, 1] = precedes[1, 0] = True
    for way, beam in zip(
        spec.directions, search(spec, params, paragraph, 24, precedes=precedes), strict=True
    ):
        ranked = ranked_by_enumeration(Paper(params, paragraph), way)
        assert_same(beam, [(o, s) for o, s in ranked if o.index(3) < o.index(1) < o.index(0)])


def test_constraints_never_lead_a_narrow_beam_into_a_dead_end():
    params = random_params(BOID)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        places = rng.permutation(6)
        precedes = (places[:, None] < places) & (rng.random((6, 6)) < 0.5)
        for (found,) in search(BOID, params, random_paragraph(6, 6, seed), 1, precedes=precedes):
            assert all(
                found.order.index(i) < found.order.index(j) for i, j in np.argwhere(precedes)
            )


@pytest.mark.parametrize("way", ["forward", "backward"])
def test_stop_action_ranges_over_all_partial_orders(way):
    spec = tiny_spec(stop=True, direction=way)
    params, paragraph = random_params(spec), random_paragraph(4, 5)  # The stop and 3 sentences.
    (beam,) = search(spec, params, paragraph, 30, compact=way == "forward")
    partial = [order for count in (1, 2, 3) for order in itertools.permutations(range(3), count)]
    assert sorted(order for order, _ in beam) == sorted(partial)
    paper = Paper(params, paragraph)
    assert sum(np.exp(score) for _, score in beam) == pytest.approx(1, abs=1e-4)
    # The printed equations give some of the first step's probability to the stop action.
    not_stopping = np.log1p(-np.exp(paper.step(way, (), ())[0][0]))
    for order, score in beam:
        slots = (*(i + 1 for i in order[:: 1 if way == "forward" else -1]), 0)
        assert score + not_stopping == pytest.approx(
            sum(paper.step(way, slots[:i], ())[0][s] for i, s in enumerate(slots)), abs=1e-4
        )
        forced = follow(spec, params, paragraph, np.array(ranking.to_slots(order, 4, True)), False)
        assert score == pytest.approx(float(forced.log_probs.sum()), abs=1e-4)


@pytest.mark.parametrize("length", [2, 5, 6])
def test_hard_decoding_takes_turns_from_both_ends(length):
    spec = tiny_spec(direction="both")
    params, paragraph = random_params(spec), random_paragraph(length, 6)
    paper, ends = Paper(params, paragraph), {"forward": [], "backward": []}
    for way in itertools.islice(itertools.cycle(ends), length):
        options = paper.step(way, ends[way], ())[0]
        ends[way].append(max(set(options) - {*ends["forward"], *ends["backward"]}, key=options.get))
    ((found,),) = search(spec, params, paragraph, 1, hard=True)
    assert found.order == (*ends["forward"], *ends["backward"][::-1])
