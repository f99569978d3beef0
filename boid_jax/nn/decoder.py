"""`PointerDecoder`: a pointer network over any Flax RNN cell, alone or under BOID."""

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jaxtyping import Array, ArrayLike, Bool, Float

from boid_jax.nn.biases import Rule, with_pair_logits, with_rule
from boid_jax.nn.cells import cell_decoder, check_cell
from boid_jax.nn.coupling import Coupling
from boid_jax.nn.layers import masked_mean
from boid_jax.nn.pointer import Pointer
from boid_jax.search import Orders
from boid_jax.search.slots import Slots, check_pairs

_DIRECTIONS = {"both": ("forward", "backward"), "forward": ("forward",), "backward": ("backward",)}


class PointerDecoder(nn.Module):
    """Turns a set of item vectors into a distribution over their orders.

    The cell reads a summary of the set, and then each item as it is placed (eqs. 4 and 9 of Bai et
    al.). Its output points at the next item.

    Attributes:
        cell: Any Linen RNN cell whose output is as wide as the items. Each direction gets a copy
            with its own weights. It may use dropout or another random stream, and gets a new key
            at each step.
        direction: "forward" places the first item first, and "backward" the last. "both" does both.
        interactive: Whether two directions read each other's history. That is BOID.
        stop: Whether the decoder may stop once it has chosen at least one item. An order then lists
            the chosen items, and is filled up with -1. This needs a single direction.
        dtype: The type in which the pointer computes. By default, that of the items and the weights
            together. The cell has a `dtype` of its own.
        param_dtype: The type of the weights, apart from the cell's.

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
    stop: bool = False
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(
        self,
        items: Float[Array, "n d"],
        mask: Bool[ArrayLike, " n"] | None = None,
        *,
        start: Float[Array, " d"] | None = None,
        precedes: Bool[ArrayLike, "n n"] | None = None,
        pair_logits: Float[ArrayLike, "n n"] | None = None,
        rule: Rule | None = None,
    ) -> Orders:
        """Bind the decoder to one set of items.

        Args:
            items: A vector for each item, from any encoder, `[n, d]`.
            mask: Which rows are real items, `[n]`, in any pattern. By default, all are.
            start: The summary that the cell reads first, `[d]`. By default, the items' mean.
            precedes: Whether item i must come before item j, `[n, n]`. Other orders then have no
                probability. With `stop`, a forward decoder can choose j only once it has chosen i,
                and a backward one can choose i only once it has chosen j.
            pair_logits: What to add to the logit of j directly after i in reading order, `[n, n]`.
                `-inf` forbids that step.
            rule: Says which items may come next. This needs a single direction.

        Returns:
            The distribution, with `loss`, `log_prob`, `top_k` and `sample`.

        Raises:
            TypeError: If the cell is no Linen RNN cell.
            ValueError: If `direction` is unknown or does not go with `stop` or `rule`, or if the
                shapes or the cell's width do not fit.
        """
        self._check_options(rule)
        mask = _checked_mask(items, mask)
        if precedes is not None:
            precedes = jnp.asarray(precedes, bool)
            check_pairs("precedes", precedes, len(items))
        if pair_logits is not None:
            pair_logits = jnp.asarray(pair_logits, float)
            check_pairs("pair_logits", pair_logits, len(items))
        items = jnp.where(mask[:, None], items, 0.0)
        start = masked_mean(items, mask) if start is None else start

        # The searches work on slots: the stop action, the real items, and then the padding.
        slots = Slots.of_mask(mask, self.stop)
        task = slots.task(mask, precedes)
        stop_vector = None
        if self.stop:
            stop_vector = self.param(
                "stop", nn.initializers.normal(0.1), items.shape[1:], self.param_dtype
            )
        items = slots.rows(items, at_stop=stop_vector)
        if pair_logits is not None:
            pair_logits = slots.pairs(jnp.where(mask[:, None] & mask, pair_logits, 0))

        decoders = []
        for direction_name in _DIRECTIONS[self.direction]:
            decoder = cell_decoder(self.cell.copy(name=direction_name), items, start)
            if pair_logits is not None:
                table = pair_logits if direction_name == "forward" else pair_logits.T
                decoder = with_pair_logits(decoder, table)
            if rule is not None:
                decoder = with_rule(decoder, rule, slots)
            decoders.append(decoder)

        pointer = Pointer(dtype=self.dtype, param_dtype=self.param_dtype, name="pointer")
        if self.direction == "both" and self.interactive:
            forward, backward = decoders
            is_real = jnp.arange(task.size) < task.length
            directions = Coupling(pointer, name="coupling")(forward, backward, items, is_real)
        else:
            directions = [pointer(decoder, items) for decoder in decoders]
        return Orders(directions, task, backward=self.direction == "backward", slots=slots)

    @nn.nowrap
    def _check_options(self, rule: Rule | None) -> None:
        check_cell(self.cell)
        if self.direction not in _DIRECTIONS:
            choices = ", ".join(_DIRECTIONS)
            raise ValueError(f"direction is {self.direction!r}; choose from {choices}")
        if self.direction == "both" and (self.stop or rule is not None):
            option = "stop=True" if self.stop else "a rule"
            raise ValueError(f"{option} works in one direction only; set direction='forward'")


def _checked_mask(
    items: Float[Array, "n d"], mask: Bool[ArrayLike, " n"] | None
) -> Bool[Array, " n"]:
    """Return the mask as an array, all true by default. Raise a ValueError for a wrong shape."""
    mask = jnp.ones(items.shape[:1], bool) if mask is None else jnp.asarray(mask, bool)
    if items.ndim != 2 or mask.shape != items.shape[:1]:
        raise ValueError(
            f"the items and the mask have shapes {items.shape} and {mask.shape}, and must have "
            "[n, d] and [n]; use jax.vmap for a batch"
        )
    if not len(items):
        raise ValueError("the items have no rows; pad an empty set to one row, and mask it")
    return mask
