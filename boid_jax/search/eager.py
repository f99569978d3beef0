"""Compiles a function that is called outside `jax.jit`, once for each shape of its arguments."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from jaxtyping import Array, PyTree

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Every new closure in a direction makes a new program, and XLA cannot hold very many.
_MAX_PROGRAMS = 32


class Skeleton(NamedTuple):
    """A tree without its arrays: the part that `jax.jit` must treat as static.

    Attributes:
        structure: The tree's structure.
        leaves: Each static leaf, and None in the place of each array.
    """

    structure: Any
    leaves: tuple[Hashable, ...]

    def filled(self, arrays: Sequence[Any]) -> PyTree:
        """Return the whole tree, with these arrays in the empty places."""
        remaining = iter(arrays)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)


def split_static(tree: PyTree, is_static: Callable[[Any], bool]) -> tuple[list[Any], Skeleton]:
    """Split a tree into the leaves that are not static, and a `Skeleton` with all the rest."""
    leaves, structure = jax.tree.flatten(tree)
    arrays = [leaf for leaf in leaves if not is_static(leaf)]
    static = tuple(leaf if is_static(leaf) else None for leaf in leaves)
    return arrays, Skeleton(structure, static)


def compiled_when_eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Jit a function, with every leaf of its arguments static unless it is an array.

    Inside `jax.jit` the function is simply called, so that no cache keeps the outer trace alive.
    """

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if _is_inside_jit():
            return function(*arguments, **options)
        arrays, skeleton = split_static((arguments, options), _is_no_array)
        try:
            hash(skeleton)
        except TypeError:  # For example, a cell has an array as an attribute.
            return function(*arguments, **options)
        return _program(function, skeleton)(arrays)

    return call


def has_callers_functions(tree: PyTree) -> bool:
    """Whether a tree holds a function from outside this package, which may read any variable."""
    return any(map(_is_callers_function, jax.tree.leaves(tree)))


def _is_callers_function(leaf: Any) -> bool:
    if inspect.isfunction(leaf):
        return not (leaf.__module__ or "").startswith("boid_jax.")
    return inspect.ismethod(leaf) or isinstance(leaf, functools.partial)


@functools.lru_cache(_MAX_PROGRAMS)
def _program(
    function: Callable[..., PyTree], skeleton: Skeleton
) -> Callable[[list[Array]], PyTree]:
    """Return `function`, jitted over the arrays that the skeleton of its arguments lacks."""

    def of_arrays(arrays: list[Array]) -> PyTree:
        arguments, options = skeleton.filled(arrays)
        return function(*arguments, **options)

    of_arrays.__name__ = function.__name__.strip("_")
    return jax.jit(of_arrays)


def _is_no_array(leaf: Any) -> bool:
    return not isinstance(leaf, jax.Array | np.ndarray)


def _is_inside_jit() -> bool:
    """Whether `jit` is tracing. Only then is a constant traced, and not under `vmap` or `grad`."""
    return isinstance(jax.lax.iota(np.int32, 1), jax.core.Tracer)
