import jax
import numpy as np
import pytest

from boid_jax.inference import traces
from boid_jax.models import DECODERS
from boid_jax.search.beam import NBest

X = np.arange(3, dtype=np.float32)


@pytest.fixture
def scale(tmp_path, monkeypatch):
    """Multiplies in a new program each time, and says whether Python had to trace it."""
    monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path))

    def run(factor, x=X):
        traced = []

        def body(inputs):
            traced.append(True)
            return NBest(inputs["x"] * factor, None)

        with traces.kept():
            found = jax.jit(lambda x: traces.call(body, ("scale", factor), {"x": x}))(x)
        np.testing.assert_array_equal(found.orders, x * factor)
        return bool(traced)

    return run


def test_a_trace_serves_only_its_own_settings_shapes_and_source(scale, monkeypatch):
    assert [scale(2), scale(2), scale(3), scale(2, X[:2])] == [True, False, True, True]
    monkeypatch.setattr(traces, "_code", lambda: ["edited"])
    assert scale(2)


@pytest.mark.parametrize("length", [0, 5, 100])
def test_a_damaged_trace_is_replaced(scale, tmp_path, length):
    scale(2)
    (path,) = tmp_path.glob("traced/*")
    path.write_bytes(path.read_bytes()[:length])
    assert [scale(2), scale(2)] == [True, False]


def test_a_cache_that_cannot_be_written_is_passed_over(scale, tmp_path):
    (tmp_path / "traced").touch()
    assert [scale(2), scale(2)] == [True, True]


def test_nothing_is_kept_beside_a_users_part_whose_source_may_change(scale, monkeypatch):
    class Mine(DECODERS["lstm"]):
        pass

    monkeypatch.setitem(DECODERS, "mine", Mine)
    assert [scale(2), scale(2)] == [True, True]
