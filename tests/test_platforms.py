"""What Windows lacks, taken away here."""

from tests.support import python

ORDER = """
import sys
sys.modules["array_record"] = None
from boid_jax.cli import main
main(["order", "--fast", sys.argv[1]])
"""


def test_ordering_needs_neither_array_record_nor_a_utf8_locale(tmp_path):
    sentences = ["It beats Gödel’s baselines.", "We propose a new method."]
    (tmp_path / "text").write_text(" ".join(sentences), encoding="utf-8")
    strict = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    run = python(*strict, "-c", ORDER, tmp_path / "text")
    assert run.returncode == 0, run.stderr
    assert all(sentence in run.stdout for sentence in sentences)
    assert "boid_jax/" not in run.stderr
