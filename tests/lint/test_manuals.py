"""The script that measures the linter counts what it says that it counts."""

from boid_jax import Report
from scripts import manuals


class KnowsTopics:
    """Takes a sentence for an intruder if no other in its paragraph has its first word."""

    def check(self, sentences):
        topics = [sentence.split()[0] for sentence in sentences]
        return Report(1.0, [0.9 * (topics.count(topic) == 1) for topic in topics], [])


def test_faults_in_unchecked_paragraphs_count_as_missed(tmp_path):
    (tmp_path / "x.md").write_text(
        "Kilns heat slowly. Kilns cool slowly. Kilns need power.\n\n"
        "Single sentences count too.\n\n"
        "# See also\n\nFoxes hunt alone. Foxes sleep late."
    )
    counts = manuals.measure(KnowsTopics(), manuals.read_manual(tmp_path), 100, [0.5, 0.95])
    totals = {"words": 19, "checked words": 9, "all": 2, "long": 1, "checked": 1}
    assert counts[0.95] == totals
    assert counts[0.5] == totals | {"pasted all": 1, "pasted long": 1, "pasted checked": 1}
