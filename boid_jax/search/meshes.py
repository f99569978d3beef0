"""Indexing and scans that also work where an array's type says how it is sharded.

That is so under `jax.set_mesh` with explicit axes, which `jax.make_mesh` gives by default, and
inside `jax.shard_map`. There, JAX cannot index a table that a batch shares by indices that are
sharded with the batch, and a scan's carry cannot start as a constant and then vary by device.
Anywhere else, these functions are the plain operations.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PyTree, Shaped

Step = Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]
"""A scan's body: `step(carry, inputs)` returns the next carry and the step's outputs."""


def take(table: Shaped[Array, "n ..."], rows: Int[ArrayLike, "..."]) -> Shaped[Array, "..."]:
    """Return `table[rows]`, with no bounds check. The indices must lie from 0 to n - 1."""
    sharding = None
    if _has_explicit_axes():  # The result is sharded like the indices, and then like a row.
        sharding = jax.P(*_partition_spec(rows), *_partition_spec(table)[1:])
    return table.at[rows].get(
        mode="promise_in_bounds", wrap_negative_indices=False, out_sharding=sharding
    )


def scan(step: Step, start: PyTree, inputs: Array | tuple, reverse: bool = False) -> tuple:
    """Run `jax.lax.scan`, also on a mesh where a constant carry comes to vary by device."""
    step, start = _with_steady_types(step, start, inputs)
    return jax.lax.scan(step, start, inputs, reverse=reverse)


def repeat(
    step: Callable[[PyTree, Int[Array, ""]], PyTree],
    start: PyTree,
    count: Int[Array, ""],
    max_count: int,
) -> PyTree:
    """Apply `step(state, index)` `count` times, and return the final state.

    This is a scan of `max_count` steps that skips the spare ones, so unlike a `while_loop` it has a
    gradient. `count` must be the same for a whole batch and on every device: see `largest`.
    """

    def scan_step(state: PyTree, index: Int[Array, ""]) -> tuple[PyTree, None]:
        return step(state, index), None

    def skip(state: PyTree, _: Int[Array, ""]) -> tuple[PyTree, None]:
        return state, None

    indices = jnp.arange(max_count)
    steady_step, start = _with_steady_types(scan_step, start, indices)

    def step_or_skip(state: PyTree, index: Int[Array, ""]) -> tuple[PyTree, None]:
        return jax.lax.cond(index < count, steady_step, skip, state, index)

    final_state, _ = jax.lax.scan(step_or_skip, start, indices)
    return final_state


def largest(value: Int[Array, ""]) -> Int[Array, ""]:
    """Return the largest value of all the examples under `vmap`, and all devices of a `shard_map`.

    The result has no batch axis, so a `cond` on it runs only one branch, even under `vmap`. All the
    devices also take the same branch. Otherwise they would wait for each other forever, when they
    sum the gradient of a shared weight.
    """
    value = _largest_in_batch(value)
    axes = tuple(sorted(_varying_axes(value)))
    return jax.lax.pmax(value, axes) if axes else value


@jax.custom_batching.custom_vmap
def _largest_in_batch(value: Int[Array, ""]) -> Int[Array, ""]:
    """Return the value unchanged, or under `vmap` its maximum over the batch."""
    return value


@_largest_in_batch.def_vmap
def _largest_under_vmap(
    batch_size: int, is_batched: list[bool], values: Int[Array, " batch"]
) -> tuple[Int[Array, ""], bool]:
    """Reduce one `vmap`'s axis by its maximum. False tells JAX that the result is not batched."""
    return _largest_in_batch(values.max()), False  # The call handles any `vmap` further out.


def call_with_own_tables(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Return `function(*arguments)`, for a user's function that may index arrays it closes over.

    On a mesh with explicit axes, JAX cannot index an array that a whole batch shares by indices
    that are sharded with the batch. So there, each example gets its own copy of those arrays.
    """
    if not _has_explicit_axes():
        return function(*arguments)
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    # Tracing brings out the arrays that the function closes over, its tables, as `consts`.
    tables, leaves = _on_the_mesh((traced.consts, jax.tree.leaves(arguments)))
    # The flag's value is irrelevant: `leaf != leaf` is just a way to get bools from any dtype. The
    # flag depends on every argument, so it has all their batch axes, and `where(flag, x, x)` gives
    # those axes to x.
    flag = jnp.array([jnp.any(leaf != leaf) for leaf in leaves], bool).any()
    tables, leaves = jax.tree.map(lambda x: jnp.where(flag, x, x), (tables, leaves))
    results = jax.core.eval_jaxpr(traced.jaxpr, tables, *leaves)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _with_steady_types(step: Step, start: PyTree, inputs: PyTree) -> tuple[Step, PyTree]:
    """Return a scan's body and its first carry, such that the carry's type never changes.

    On a mesh, an array's type says along which mesh axes it differs from device to device. A scan
    refuses a step that adds such an axis to its carry, so the carry gets them all from the start.
    """
    if _has_explicit_axes():
        start = _on_the_mesh(start)
    if not _checks_varying_axes():
        return step, start
    # One trial step shows along which axes the carry will vary. Only its types are used. Summing
    # over the steps gives the type of one step's inputs, even if there is no step to index.
    trial_inputs = jax.tree.map(lambda x: x.sum(0).astype(x.dtype), inputs)
    trial_carry, _ = step(start, trial_inputs)
    axes = _varying_axes((start, trial_carry))

    def steady_step(carry: PyTree, step_inputs: PyTree) -> tuple[PyTree, PyTree]:
        carry, outputs = step(carry, step_inputs)
        return _varying_over(carry, axes), outputs

    return steady_step, _varying_over(start, axes)


def _has_explicit_axes() -> bool:
    return bool(jax.sharding.get_abstract_mesh().explicit_axes)


def _partition_spec(array: ArrayLike) -> tuple:
    """Return the mesh axis over which each of an array's axes is sharded, or None for it."""
    return tuple(jax.typeof(array).sharding.spec)


def _on_the_mesh(tree: PyTree) -> PyTree:
    """Return the same values, sharded as before, in types that name the current mesh.

    A constant's type names no mesh, and `vmap` cannot give such an array a sharded axis.
    """
    return jax.tree.map(
        lambda leaf: jax.sharding.reshard(leaf, jax.P(*_partition_spec(leaf))), tree
    )


def _checks_varying_axes() -> bool:
    """Whether this runs in a `shard_map` with `check_vma` on. Under `pmap`, that check is off."""
    manual_axes = jax.sharding.get_abstract_mesh().manual_axes
    if not manual_axes:
        return False
    # A device's index always differs between devices, but its type says so only under the check.
    device_index = jax.lax.axis_index(manual_axes[0])
    return bool(_varying_axes(device_index))


def _varying_axes(tree: PyTree) -> set[str]:
    """Return the mesh axes along which some leaf differs from device to device."""
    types = map(jax.typeof, jax.tree.leaves(tree))
    return {axis for leaf_type in types for axis in leaf_type.manual_axis_type.varying}


def _varying_over(tree: PyTree, axes: set[str]) -> PyTree:
    """Return the same values, in types that vary along these axes."""

    def cast(leaf: Array) -> Array:
        missing = tuple(sorted(axes - _varying_axes(leaf)))
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(cast, tree)
