"""The examples in the docstrings run, and every public field is described."""

import dataclasses
import doctest
import importlib
import inspect

import pytest

PUBLIC = (
    "boid_jax",
    "boid_jax.nn",
    "boid_jax.models",
    "boid_jax.search",
    "boid_jax.config",
    "boid_jax.benchmark",
)
EXPORTS = [
    getattr(module, name)
    for module in map(importlib.import_module, PUBLIC)
    for name in module.__all__
]
CALLABLES = list(filter(callable, EXPORTS))


@pytest.mark.parametrize("export", CALLABLES, ids=lambda export: export.__name__)
def test_examples_run_and_fields_and_arguments_are_described(export):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(export):
        runner.run(example)
    assert runner.failures == 0

    names = list(getattr(export, "_fields", ()))
    if dataclasses.is_dataclass(export):
        names = list(inspect.get_annotations(export).keys() - {"parent", "name"})
    if inspect.isfunction(export):
        names = list(inspect.signature(export).parameters)
    documentation = "".join(base.__doc__ or "" for base in getattr(export, "__mro__", [export]))
    assert [name for name in names if f"{name}:" not in documentation] == []
