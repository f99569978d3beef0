import gc
import importlib.metadata
import os
import tempfile
from pathlib import Path

import pytest

# Set before JAX starts, and inherited by the processes that tests start.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
# The tests' programs are tiny, so compiling them costs more than running them.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
if importlib.metadata.version("jaxlib").startswith("0.10."):
    # This compiles in less than half the time. Later versions have dropped the flag.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
gc.set_threshold(100_000)  # Tracing makes very many objects, and sweeping them often is slow.
if "BOID_JAX_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="boid_jax_tests")
    os.environ["BOID_JAX_TEST_CACHE"] = _cache.name
os.environ["BOID_JAX_CACHE"] = os.environ["BOID_JAX_TEST_CACHE"]

from tests import support  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache():
    from boid_jax.runtime.compilation_cache import use_compilation_cache

    use_compilation_cache()


@pytest.fixture(autouse=True)
def _room_for_programs():
    """XLA crashes once the tests' own programs hold all the memory mappings that Linux allows."""
    import jax

    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return support.write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return support.write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, corpus):
    """The workdir of a finished run of attnet_boid. Tests must not change it."""
    from boid_jax.main import main

    workdir = tmp_path_factory.mktemp("trained")
    main(support.flags(corpus, workdir))
    return workdir


@pytest.fixture(scope="session")
def trained_general(tmp_path_factory, tiny_bert):
    """The workdir of the default model's recipe, with both stages, on two made-up corpora."""
    from boid_jax.main import main

    data, workdir = tmp_path_factory.mktemp("mixture"), tmp_path_factory.mktemp("general")
    for seed, name in enumerate("ab"):
        support.write_corpus(data / name, seed)
    settings = {"data__mixture": "a:60,b:30", "data__max_held_out": 10, "train__epochs": 8}
    settings |= {"model__pretrained": tiny_bert, "data__drop_overlap": False}
    main(["--config=configs/general.py", *support.flags(data, workdir, "general", **settings)[1:]])
    return workdir
