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
    """Jit a function. The arrays in its arguments are traced, and all other leaves are static.

    Inside an outer `jax.jit` the function is simply called, since caching a program there would
    keep the outer trace alive. It is also simply called if a static leaf cannot be hashed.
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
    """Whether some leaf of a tree is a function that the user wrote, and not this package."""
    return any(map(_is_callers_function, jax.tree.leaves(tree)))


def _is_callers_function(leaf: Any) -> bool:
    """Whether a leaf is a function from outside this package. Any method or `partial` counts."""
    if inspect.isfunction(leaf):
        return not (leaf.__module__ or "").startswith("boid_jax.")
    return inspect.ismethod(leaf) or isinstance(leaf, functools.partial)


@functools.lru_cache(_MAX_PROGRAMS)
def _program(
    function: Callable[..., PyTree], skeleton: Skeleton
) -> Callable[[list[Array]], PyTree]:
    """Return a jitted version of `function`, which takes only the arrays among its arguments.

    `skeleton` holds all the rest of `(arguments, options)`, which is static.
    """

    def of_arrays(arrays: list[Array]) -> PyTree:
        arguments, options = skeleton.filled(arrays)
        return function(*arguments, **options)

    of_arrays.__name__ = function.__name__.strip("_")  # JAX names the program after this.
    return jax.jit(of_arrays)


def _is_no_array(leaf: Any) -> bool:
    return not isinstance(leaf, jax.Array | np.ndarray)


def _is_inside_jit() -> bool:
    """Whether `jax.jit` is tracing. It turns even a new constant into a tracer.

    `vmap` and `grad` do not, so they alone do not count.
    """
    return isinstance(jax.lax.iota(np.int32, 1), jax.core.Tracer)
