"""Groups runs into systems, which are a report's rows: one recipe, with a run for each seed."""

import collections
import dataclasses
import functools
import json
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from boid_jax.analysis import names
from boid_jax.analysis.runs import Run, gain, outcomes
from boid_jax.errors import UserError
from boid_jax.scoring import metrics
from boid_jax.scoring.predictions import paragraphs_of

log = logging.getLogger(__name__)
SIGNIFICANCE_LEVEL = 0.05
_DIFFERENCES_IN_A_MESSAGE = 3


@dataclasses.dataclass(frozen=True)
class System:
    """One recipe on one test set, with a run for each seed.

    Attributes:
        name: The row's name, which is unique within the test set.
        test_set: The name of the paragraphs that it was scored on.
        corpus: The test set's `data.name`. It is empty if the test set has only files of answers.
        runs: The runs, in the order of their seeds.
        paths: The runs' paths, and the paths of any copies of those runs that were given.
        baseline: The system on the same test set that it is tested against, which may be itself.
    """

    name: str
    test_set: str
    corpus: str
    runs: list[Run]
    paths: list[str]
    baseline: "System | None" = None

    @functools.cached_property
    def scores(self) -> dict[str, Any]:
        """Each score's mean over the seeds, with `intervals` and the number of `paragraphs`."""
        return metrics.score(*outcomes(self.runs))

    @functools.cached_property
    def deviations(self) -> dict[str, float]:
        """Each score's standard deviation over the seeds. With one seed, it is empty."""
        if len(self.runs) < 2:
            return {}
        # Each seed's table has a row of measurements for each paragraph.
        tables = [metrics.table(seed_outcomes) for seed_outcomes in outcomes(self.runs)]
        means = np.array([table.mean(axis=0) for table in tables])  # [seeds, measurements]
        scores = metrics.summarise(means)  # Each score has a value for each seed.
        return {name: float(np.std(by_seed, ddof=1)) for name, by_seed in scores.items()}

    @functools.cached_property
    def gains(self) -> dict[str, dict[str, Any]]:
        """Each score's gain over the baseline. It is empty for the baseline, or without one."""
        if self.baseline is None or self.baseline.name == self.name:
            return {}
        return gain(self.baseline.runs, self.runs)


def group(
    runs: Sequence[Run],
    given_names: Mapping[str, str] | None = None,
    may_differ: Collection[str] = (),
) -> list[System]:
    """Group runs into systems, each of which has the seeds of one configuration on one test set.

    The systems of a test set stay together, and otherwise come in the order of the runs.

    Args:
        runs: The runs, of any test sets.
        given_names: The name that the user has given to a run, by the run's path. The runs of one
            name form one system on each test set. The others are grouped by their settings.
        may_differ: The config keys, beside the seed, in which the runs of one name may differ.

    Raises:
        UserError: If two runs with one name and one test set differ by more than their seeds.
    """
    by_paragraphs = collections.defaultdict(list)
    for run in runs:
        by_paragraphs[paragraphs_of(run.predictions)].append(run)

    systems: list[System] = []
    for same_test_set in by_paragraphs.values():
        # A workdir records which corpus it was tested on. A bare file of predictions does not.
        workdirs = [run for run in same_test_set if not run.is_file]
        representative = workdirs[0] if workdirs else same_test_set[0]
        corpus = representative.config["data.name"]
        taken = [system.test_set for system in systems]
        test_set = names.unused_name(_test_set_name(representative), taken)

        for name, seed_runs in _runs_by_system_name(same_test_set, given_names or {}).items():
            for run in seed_runs[1:]:
                _check_can_be_averaged(name, seed_runs[0], run, may_differ)
            paths = [run.path for run in seed_runs]
            systems.append(System(name, test_set, corpus, _without_duplicates(seed_runs), paths))
    return systems


def _test_set_name(run: Run) -> str:
    """Return a name for the test set that a run was scored on, which is usually its corpus's."""
    if run.is_file:  # A bare file of predictions answers the "questions" of `boid shuffle`.
        return "questions"
    corpus = run.config["data.name"]
    # "trained_on" is set only if the training corpus was not the test corpus. The two may still
    # share a name, such as "custom", and the test set is then named after its path.
    if run.config.get("trained_on") == corpus:
        path = run.config["data.path"].removeprefix("download:")
        return PurePosixPath(path).stem or corpus
    return corpus


def _runs_by_system_name(runs: list[Run], given_names: Mapping[str, str]) -> dict[str, list[Run]]:
    """Group the runs of one test set by the name of the system that each belongs to.

    `given_names` has the user's name for a run, by the run's path. The other runs are grouped if
    they have the same settings and training text, and a name is made for each such group.
    """
    by_recipe = collections.defaultdict(list)
    for run in runs:
        if run.path not in given_names:
            recipe = json.dumps([run.settings, run.training_text.digest], sort_keys=True)
            by_recipe[recipe].append(run)
    unnamed = list(by_recipe.values())
    first_runs = [seed_runs[0] for seed_runs in unnamed]
    made_names = names.row_names(first_runs, taken=given_names.values())

    name_by_path = dict(given_names)
    for seed_runs, name in zip(unnamed, made_names, strict=True):
        name_by_path |= {run.path: name for run in seed_runs}

    by_name = collections.defaultdict(list)
    for run in runs:
        by_name[name_by_path[run.path]].append(run)
    return by_name


def _check_can_be_averaged(name: str, first: Run, run: Run, may_differ: Collection[str]) -> None:
    """Refuse to average two runs that differ by more than their seeds and the keys `may_differ`."""
    if first.is_file and run.is_file:  # Nothing is known of their settings.
        return
    if first.is_file or run.is_file:
        raise UserError(f"{name}: {first.path} and {run.path} mix a workdir and a file in one row")
    differences = names.differences(run, first)
    keys = [key for key in differences if key not in may_differ]
    if not keys:
        return
    shown = [differences[key] for key in keys[:_DIFFERENCES_IN_A_MESSAGE]]
    if len(keys) > len(shown):
        shown.append(f"and {len(keys) - len(shown)} more")
    raise UserError(
        f"{name}: {run.path} differs from {first.path} by more than its seed ({'; '.join(shown)}). "
        f"Give each a name of its own or, to average them, pass --may-differ {keys[0]}"
    )


def _without_duplicates(runs: list[Run]) -> list[Run]:
    """Return the runs sorted by seed, without any that repeats another's seed and predictions.

    Runs that share a seed but differ in their predictions are all kept, with a warning.
    """
    kept: list[Run] = []
    for run in sorted(runs, key=lambda run: run.config["seed"]):
        same_seed = [other for other in kept if other.config["seed"] == run.config["seed"]]
        if any(other.predictions == run.predictions for other in same_seed):
            continue
        if same_seed and not run.is_file:  # A bare file of predictions always has the seed 0.
            message = "warning: %s and %s have the same seed, but are counted as two seeds"
            log.warning(message, same_seed[0].path, run.path)
        kept.append(run)
    return kept


def with_baseline(systems: list[System], name_or_path: str) -> list[System]:
    """Return the systems, each with the baseline of its test set.

    Args:
        systems: The systems, from `group`.
        name_or_path: The baseline's name, which may occur on several test sets, or a run's path.
    """
    matches = [system for system in systems if system.name == name_or_path]
    if not matches:
        matches = [system for system in systems if name_or_path in system.paths]
    if not matches:
        known = ", ".join(dict.fromkeys(repr(system.name) for system in systems))
        raise UserError(f"--baseline {name_or_path}: expected a run's path, or one of {known}")

    baselines = {system.test_set: system for system in matches}
    for test_set in by_test_set(systems):
        if test_set not in baselines:
            log.warning("warning: the baseline was not scored on the paragraphs of %r", test_set)
    return [
        dataclasses.replace(system, baseline=baselines.get(system.test_set)) for system in systems
    ]


def by_test_set(systems: Sequence[System]) -> dict[str, list[System]]:
    """Return the systems of each test set, by the test set's name."""
    found = collections.defaultdict(list)
    for system in systems:
        found[system.test_set].append(system)
    return dict(found)
