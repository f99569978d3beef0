import concurrent.futures
import itertools
import json
import os
import shutil
import signal

import jax
import numpy as np
import pytest

from boid_jax import InputWarning, Orderer, files
from boid_jax.config.spec import DecodeSpec
from boid_jax.decode import calibration
from boid_jax.decode.queries import tokenise
from boid_jax.store.saved import SavedModel, load_model, save_model
from boid_jax.text.tokenizer import WordTokenizer
from tests.support import FIXTURES, compilations, python, random_params, tiny_spec

STORY = ["First  cat dog.", "Next eel fox.", "Finally OWL pig. "]
MIXED = [STORY[2], STORY[0], STORY[1]]


@pytest.fixture(scope="module")
def orderer(trained):
    return Orderer.load(trained / "model")


def test_the_users_own_strings_come_back(orderer):
    result = orderer.order(MIXED)
    assert (result.indices, result.sentences, result.alternatives) == ([1, 2, 0], STORY, [])
    assert 0.5 < result.confidence <= 1
    assert orderer.order("Finally owl. First cat.").sentences == ["First cat.", "Finally owl."]
    assert orderer.order(iter(MIXED)) == result


def test_labels_come_back_with_their_sentences(orderer):
    result = orderer.order("A. Finally owl. B. First cat.", alternatives=1)
    assert (result.labels, result.sentences) == (["B.", "A."], ["First cat.", "Finally owl."])
    assert result.alternatives[0].labels == ["A.", "B."]
    assert orderer.order(MIXED).labels == ["", "", ""]
    found = orderer.insert("A. First cat. B. Finally owl.", "Next eel.", places=[1])
    assert found.labels == ["A.", "", "B."]


def test_none_one_twins_and_blanks(orderer):
    assert (orderer.order([]).indices, orderer.order("").sentences) == ([], [])
    assert (orderer.order(["Alone"]).sentences, orderer.order(["Alone"]).confidence) == (
        ["Alone"],
        1,
    )
    twins = orderer.order([STORY[2], STORY[0], STORY[2]], alternatives=5)
    assert sorted(twins.indices) == [0, 1, 2]
    assert len(twins.alternatives) == 2
    assert sorted(orderer.order(["", *STORY[:2]]).indices) == [0, 1, 2]


def test_blank_sentences_come_last_and_change_nothing_else(orderer):
    plain, found = orderer.order(MIXED), orderer.order([" ", *MIXED[:2], "", MIXED[2]])
    assert (found.sentences, found.confidence) == ([*STORY, " ", ""], plain.confidence)
    assert orderer.score(["", *STORY]) == orderer.score(STORY)
    assert orderer.order(["", "Alone.", "\n"]).indices == [1, 0, 2]


def test_constraints_bind_blank_sentences_too(orderer):
    text = [*STORY, "", " "]
    assert orderer.order(text, last=2).indices == [0, 1, 3, 4, 2]
    assert orderer.order(text, first=4).indices == [4, 0, 1, 2, 3]
    places = np.argsort(orderer.order(text, before=[(2, 4), (4, 3), (3, 0)]).indices)
    assert places[2] < places[4] < places[3] < places[0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (None, r"a missing value \(None\)"),
        (float("nan"), r"a missing value \(nan\)"),
        ({"text": "First cat."}, "of type dict; pass the one field"),
        (type("DataFrame", (list,), {"columns": ["text"]})(["text"]), "of type DataFrame"),
        (["First cat.", None], "number 1 is a missing value"),
        (b"First cat.", "of type bytes"),
    ],
)
def test_a_row_that_is_no_paragraph_is_named(orderer, row, cause):
    for job in (orderer.order_batch, orderer.evaluate, orderer.fit):
        with pytest.raises(TypeError, match=f"paragraph 1: .*{cause}"):
            job([STORY, row])
    with pytest.raises(TypeError, match="pass the one field"):
        orderer.order_batch({"text": [STORY]})


def test_a_ligature_is_read_as_its_letters(orderer):
    found = orderer.order([STORY[2], "ﬁrst cat."])
    assert found.sentences[0] == "ﬁrst cat."
    assert found.confidence == orderer.order([STORY[2], "first cat."]).confidence


@pytest.mark.parametrize(("version", "last_words"), [(1, ["next", "dog"]), (2, ["owl", "."])])
def test_a_long_passage_is_cut_by_the_rule_of_the_models_format(version, last_words, tmp_path):
    path = shutil.copytree(FIXTURES / "format-1/model", tmp_path / "old") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": version}))
    Orderer.load(path.parent).save(tmp_path / "again")
    model = Orderer.load(tmp_path / "again").model
    passage = "First cat. " + "Next dog. " * 9 + "Finally owl."
    sentence = "First cat " + "dog " * 20 + "owl."
    tokens = tokenise(model, [passage, sentence]).tokens
    passage, sentence = ([model.tokenizer.vocabulary[i] for i in x] for x in tokens)
    assert (len(passage), passage[:2], passage[-2:]) == (8, ["first", "cat"], last_words)
    assert sentence == ["first", "cat", *["dog"] * 6]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("loads_again", [False, True])
def test_a_forked_process_gets_an_error_and_does_not_hang(orderer, trained, loads_again):
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            (Orderer.load(trained) if loads_again else orderer).order(MIXED)
        except RuntimeError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


FORK = """
import os, signal, sys
import jax.numpy as jnp
from boid_jax import Orderer

for _ in range(2):
    if not os.fork():
        signal.alarm(100)
        try:
            result = Orderer.load(sys.argv[1]).order(["Finally owl.", "First cat."])
            print(result.indices, flush=True)
        except RuntimeError:
            print("refused", flush=True)
        os._exit(0)
    os.wait()
    jnp.ones(3).block_until_ready()
"""


def test_a_fork_works_until_the_parent_uses_jax_in_any_way(trained):
    assert python("-c", FORK, trained).stdout == "[1, 0]\nrefused\n"


def test_64_bit_mode_changes_nothing(orderer):
    expected = orderer.order(MIXED, first=1), orderer.score(MIXED)
    with jax.enable_x64(True):
        assert (orderer.order(MIXED, first=1), orderer.score(MIXED)) == expected


def test_confidence_is_never_zero():
    chances = calibration.confidence((0, 0.5, 0.9, -0.1), [-45, -300, -5000], [21, 128, 128])
    assert (chances > 0).all()
    assert chances[0] == pytest.approx(np.exp(-45 * 1.4 - 0.1 * np.log(21 / 5)))


def test_alternatives_are_the_other_orders(orderer):
    result = orderer.order(MIXED, alternatives=5)
    every = [result, *result.alternatives]
    assert sorted(tuple(each.indices) for each in every) == list(itertools.permutations(range(3)))
    assert sum(each.confidence for each in every) <= 1 + 1e-6
    chances = [each.confidence for each in result.alternatives]
    assert chances == sorted(set(chances), reverse=True)


def test_scores_of_all_orders_sum_to_one(orderer):
    scores = {order: orderer.score(order) for order in itertools.permutations(STORY)}
    assert sum(scores.values()) == pytest.approx(1, abs=1e-4)
    assert max(scores, key=scores.get) == tuple(STORY)


def test_constraints_overrule_the_model(orderer):
    assert orderer.order(STORY, first=2).indices[0] == 2
    assert orderer.order(STORY, last=0).indices[-1] == 0
    assert orderer.order(STORY, before=[(2, 1), (1, 0)]).indices == [2, 1, 0]
    each = orderer.order_batch(
        [STORY, [], STORY], first=[1, None, None], before=[[(2, 0)], None, []]
    )
    assert [result.indices for result in each] == [[1, 2, 0], [], [0, 1, 2]]
    assert [r.indices for r in orderer.order_batch([STORY] * 2, last=0, before=[(2, 1)])] == [
        [2, 1, 0]
    ] * 2


@pytest.mark.parametrize(
    "constraints",
    [
        {"first": 0, "last": 0},
        {"first": 3},
        {"last": -1},
        {"first": 1.0},
        {"before": [(1, 1)]},
        {"before": (0, 1)},
        {"first": 0, "before": [(1, 0)]},
        {"before": [(0, 1), (1, 2), (2, 0)]},
        {"beam_size": 0},
    ],
)
def test_impossible_requests_raise(orderer, constraints):
    with pytest.raises(ValueError, match="constraints|index|pairs|beam"):
        orderer.order(STORY, **constraints)


def test_batches_and_threads_agree_with_single_calls(orderer):
    paragraphs = [list(order) for n in (1, 2, 3) for order in itertools.permutations(STORY, n)] * 3
    expected = [orderer.order(each).indices for each in paragraphs]
    assert [result.indices for result in orderer.order_batch(paragraphs)] == expected
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert [result.indices for result in pool.map(orderer.order, paragraphs)] == expected


@pytest.mark.parametrize("model", ["trained", "trained_general"])
def test_after_a_warm_up_nothing_is_traced_or_compiled(model, request):
    orderer, text = (
        Orderer.load(request.getfixturevalue(model), beam_size=1),
        [*STORY, "Later hen."],
    )
    orderer.warm_up(4, constraints=True)
    with compilations() as events:
        assert len(orderer.order(text).indices) == len(orderer.order(text, last=0).indices) == 4
        assert orderer.score(text) < orderer.insert(STORY, "Later hen.").confidence
        assert not events
        orderer.order(text, beam_size=7)
        assert events


def test_limits_and_warnings(orderer):
    with pytest.raises(ValueError, match="129 sentences, and the limit is 128"):
        orderer.order(["First cat."] * 129)
    long = "First " + "cat " * 50
    with pytest.warns(InputWarning, match="1 sentence.* cut short"):
        assert orderer.order([STORY[2], long]).sentences == [long, STORY[2]]
    with pytest.warns(InputWarning, match="cannot read"):
        assert orderer.order(["Сначала кот.", "Потом пёс."]).unreadable


def test_it_works_where_the_cache_cannot_be_written(trained, tmp_path):
    (tmp_path / "file").touch()
    code = f"import boid_jax; print(boid_jax.Orderer.load({str(trained)!r}).order({MIXED}).indices)"
    run = python("-c", code, env=os.environ | {"BOID_JAX_CACHE": str(tmp_path / "file/cache")})
    assert (run.stdout, run.stderr) == ("[1, 2, 0]\n", "")


def test_a_missing_damaged_or_newer_model_is_refused(trained, tmp_path):
    with pytest.raises(ValueError, match="no saved model"):
        Orderer.load(tmp_path)
    folder = shutil.copytree(trained / "model", tmp_path / "copy")
    (folder / "weights.safetensors").write_bytes(b"")
    with pytest.raises(ValueError, match="weights.safetensors: the file is damaged"):
        Orderer.load(folder)
    (folder / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99.*upgrade"):
        Orderer.load(folder)


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        ("model", "hidden_size", "16", "model.hidden_size is '16', and must be of type int"),
        ("model", "hidden_size", 32, "its settings need .* of shape"),
        ("model", "layers", 2, "which is missing"),
        ("model", "heads", 0, "model.heads is 0"),
        ("model", "direction", "up", "model.direction is 'up'"),
        ("model", "bert", [1], "not a boid_jax model"),
        ("decode", "beam_size", None, "decode.beam_size is None"),
        ("calibration", 0, "a", "not a boid_jax model"),
        ("calibration", 0, float("nan"), "must be four numbers"),
    ],
)
def test_a_wrong_value_in_model_json_is_named(trained, tmp_path, section, key, value, cause):
    path = shutil.copytree(trained / "model", tmp_path / "copy") / "model.json"
    description = json.loads(path.read_text())
    description[section][key] = value
    path.write_text(json.dumps(description))
    with pytest.raises(ValueError, match=f"model.json: .*{cause}"):
        Orderer.load(path.parent)


def test_a_kill_at_any_moment_of_a_save_leaves_one_whole_model(tmp_path, monkeypatch):
    spec, folder = tiny_spec(), files.resolve(tmp_path)
    old, new = (
        SavedModel(spec, random_params(spec, i), WordTokenizer([word]), DecodeSpec(), (i, 1, 0, 0))
        for i, word in enumerate("ab")
    )
    save_model(folder, old)
    replace, seen = os.replace, []

    def look_then_replace(*paths):
        found = load_model(folder)
        expected = new if found.calibration[0] else old
        np.testing.assert_equal(found.params, expected.params)
        assert found.tokenizer.vocabulary == expected.tokenizer.vocabulary
        seen.append(expected is new)
        replace(*paths)

    monkeypatch.setattr(os, "replace", look_then_replace)
    save_model(folder, new)
    assert seen == [False, False, False, True, True]
    assert sorted(os.listdir(folder)) == ["model.json", "tokenizer.json", "weights.safetensors"]


def test_eight_bit_weights_are_small_and_close(tmp_path):
    spec = tiny_spec(hidden_size=64)
    model = SavedModel(
        spec, random_params(spec), WordTokenizer(["a", "b"]), DecodeSpec(), (0, 1, 0, 0)
    )
    save_model(files.resolve(tmp_path), model, quantise=True)
    assert (tmp_path / "weights.safetensors").stat().st_size < 2 * sum(
        x.size for x in model.params.values()
    )
    for path, value in load_model(tmp_path).params.items():
        np.testing.assert_allclose(value, model.params[path], atol=abs(value).max() / 250)
