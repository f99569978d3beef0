"""The limits of cgroups, in folders laid out as Linux lays them out."""

import types

import pytest

from boid_jax.runtime import memory

SLURM_1 = {
    "memory/slurm/job_7/memory.limit_in_bytes": "900",
    "memory/slurm/job_7/memory.stat": "total_cache 500\ntotal_rss 200",
    "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712",
}
SYSTEMD_2 = {
    "a.slice/memory.max": "900",
    "a.slice/memory.stat": "anon 300\nfile 500",
    "a.slice/b.scope/memory.max": "max",
    "other.slice/memory.max": "1",
}


@pytest.mark.parametrize(
    ("membership", "contents", "expected"),
    [
        ("5:cpu,cpuacct:/x\n4:memory:/slurm/job_7/step_0\n0::/", SLURM_1, 700),
        ("0::/a.slice/b.scope", SYSTEMD_2, 600),
        ("0::/", {"memory.max": "900", "memory.stat": "anon 100"}, 800),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": "900"}, 0),
        ("0::/", {"memory.max": "max"}, 5000),
        (None, {}, 5000),
    ],
    ids=["Slurm", "systemd", "a namespace", "no namespace", "no limit", "no Linux"],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, membership, contents, expected):
    for name, text in (contents | ({"cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MOUNTS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(available=5000))
    assert memory.available_bytes() == expected
