"""`PointerDecoder`: a pointer network over any Flax RNN cell, alone or under BOID."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.nn.coupling import Coupling
from boid_jax.nn.layers import masked_mean
from boid_jax.nn.pointer import Decoder, Pointer
from boid_jax.search import Orders, Task

_WAYS = {"both": ("forward", "backward"), "forward": ("forward",), "backward": ("backward",)}
_State = tuple[PyTree, Float[Array, " d"]]  # the cell's carry and its output


class PointerDecoder(nn.Module):
    """Turns a set of item vectors into a distribution over their orders.

    The cell reads a summary of the set, and then each item as it is placed (eqs. 4 and 9 of Bai et
    al.). Its output points at the next item.

    Attributes:
        cell: Any Flax RNN cell whose output is as wide as the items. Each direction gets a copy
            with its own weights.
        direction: "forward" places the first item first, and "backward" the last. "both" does both.
        interactive: Whether two directions read each other's history. That is BOID.

    Examples:
        >>> import flax.linen as nn
        >>> import jax
        >>> from boid_jax.nn import PointerDecoder
        >>> items = jax.random.normal(jax.random.key(0), (5, 8))
        >>> decoder = PointerDecoder(nn.GRUCell(8))
        >>> params = jax.jit(decoder.init)(jax.random.key(1), items)
        >>> decoder.apply(params, items).top_k(3).orders.shape
        (3, 5)
    """

    cell: nn.RNNCellBase
    direction: str = "both"
    interactive: bool = True

    @nn.compact
    def __call__(
        self,
        items: Float[Array, "n d"],
        mask: Bool[Array, " n"] | None = None,
        *,
        start: Float[Array, " d"] | None = None,
        precedes: Bool[Array, "n n"] | None = None,
    ) -> Orders:
        """Bind the decoder to one set of items.

        Args:
            items: A vector for each item, from any encoder, `[n, d]`.
            mask: Which rows are real items, `[n]`. They must come first. By default, all are.
            start: The summary that the cell reads first, `[d]`. By default, the items' mean.
            precedes: Whether item i must come before item j, `[n, n]`. Other orders then have no
                probability.

        Returns:
            The distribution, with `loss`, `log_prob`, `top_k` and `sample`.

        Raises:
            ValueError: If `direction` is unknown, or the shapes or the cell's width do not fit.
        """
        if self.direction not in _WAYS:
            raise ValueError(f"direction is {self.direction!r}; choose from {', '.join(_WAYS)}")
        mask = jnp.ones(len(items), bool) if mask is None else jnp.asarray(mask, bool)
        if items.ndim != 2 or mask.shape != items.shape[:1]:
            raise ValueError(
                f"the items and the mask have shapes {items.shape} and {mask.shape}, and must have "
                "[n, d] and [n]; use jax.vmap for a batch"
            )
        items = jnp.where(mask[:, None], items, 0)
        start = masked_mean(items, mask) if start is None else start
        decoders = [self._decoder(way, items, start) for way in _WAYS[self.direction]]
        pointer = Pointer(name="pointer")
        if self.direction == "both" and self.interactive:
            forward, backward = decoders
            directions = Coupling(pointer, name="coupling")(forward, backward, items, mask)
        else:
            directions = [pointer(decoder, items) for decoder in decoders]
        task = Task(len(items), mask.sum(), precedes)
        return Orders(directions, task, backward=self.direction == "backward")

    @nn.nowrap
    def _decoder(self, way: str, items: Float[Array, "n d"], start: Float[Array, " d"]) -> Decoder:
        """Take the cell's first step, which creates its weights. Return it as pure functions."""
        cell = self.cell.copy(name=way)
        state = cell(cell.initialize_carry(jax.random.key(0), start.shape), start)
        return Decoder(state, Partial(_advance, *cell.unbind(), items), _output)


def _advance(
    cell: nn.RNNCellBase,
    variables: PyTree,
    items: Float[Array, "n d"],
    state: _State,
    placed: Int[Array, ""],
) -> _State:
    return cell.apply(variables, state[0], items[placed])  # type: ignore[return-value]


def _output(state: _State) -> Float[Array, " d"]:
    return state[1]
