import os

from boid_jax.runtime import compilation_cache
from tests.support import python

COMPILE = """
import jax
from boid_jax.runtime.compilation_cache import use_compilation_cache
use_compilation_cache()
print(jax.jit(lambda x: x + 1)(1))
"""


def test_a_damaged_program_is_compiled_again(tmp_path):
    env = os.environ | {"BOID_JAX_CACHE": str(tmp_path)}
    python("-c", COMPILE, env=env, check=True)
    (entry,) = tmp_path.glob("compiled/*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    assert python("-c", COMPILE, env=env, check=True).stdout == "2\n"


def test_the_longest_unused_programs_go_once_the_limit_is_passed(tmp_path, monkeypatch):
    content = b"program"
    used = {"a-cache": 40, "b-cache": 20, "c-cache": 10, "d-cache": 30}
    for name, time in used.items():
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (time, 1))
    monkeypatch.setattr(compilation_cache, "LIMIT", 2 * len(content))
    compilation_cache.trim(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"a-cache", "d-cache"}
