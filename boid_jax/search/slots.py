"""`Slots`: where the caller's items lie in the arrays that the searches work on.

The searches want the real items first, behind the stop action if there is one. The caller may have
padding anywhere, and writes the stop as -1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, Shaped

from boid_jax.search.meshes import take
from boid_jax.search.protocol import STOP_SLOT, Task

NO_ITEM = -1
"""What an order holds after it has stopped, and what a sample holds if it met a dead end."""
_NO_SLOT = -1


class Slots(NamedTuple):
    """Translates between the caller's n items and the slots of a `Task`.

    Attributes:
        items: The item in each slot: the real ones, and then the padding, both ascending. The
            stop action's slot is not listed.
        stop: Whether the stop action has a slot ahead of them.
    """

    items: Int[Array, " n"]
    stop: bool

    @classmethod
    def of_mask(cls, mask: Bool[Array, " n"], stop: bool) -> "Slots":
        """Return the slots that put the real items, where `mask` is true, ahead of the padding."""
        return cls(jnp.argsort(~mask, stable=True).astype(jnp.int32), stop)

    def task(self, mask: Bool[Array, " n"], precedes: Bool[Array, "n n"] | None) -> Task:
        """Return the `Task` of ordering the real items, which `mask` marks, in these slots.

        The task's `size` counts all the slots, and its `length` those that are not padding.
        `precedes[i, j]` says that item i must come before item j.
        """
        size = len(self.items) + 1 if self.stop else len(self.items)
        item_count = mask.sum()
        has_stop_action = self.stop & mask.any()  # A set with no items has no stop action either.
        stop_action_count = has_stop_action.astype(item_count.dtype)
        length = item_count + stop_action_count
        slot_precedes = None if precedes is None else self.pairs(precedes)
        return Task(size, length, slot_precedes, self.stop)

    def rows(
        self, by_item: Shaped[Array, "n ..."], at_stop: ArrayLike | None
    ) -> Shaped[Array, "..."]:
        """Return a row for each slot, given one for each item and one for the stop action."""
        rows = take(by_item, self.items)
        if not self.stop:
            return rows
        return jnp.concatenate([jnp.asarray(at_stop, rows.dtype)[None], rows])

    def pairs(self, by_items: Shaped[Array, "n n"]) -> Shaped[Array, "slots slots"]:
        """Turn a table over pairs of items into one over pairs of slots.

        The stop action, if there is one, gets a first row and a first column of zeros.
        """
        rows_moved = take(by_items, self.items)
        both_moved = take(rows_moved.T, self.items).T
        stop_slot_count = 1 if self.stop else 0
        return jnp.pad(both_moved, (stop_slot_count, 0))  # (before, after), on both axes

    def item_in(self, slot: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """Return the item in a slot. For the stop action's slot, it is the first real item."""
        return take(self.items, jnp.maximum(slot - self.stop, 0))

    def to_items(self, orders: Int[Array, "*rows slots"]) -> Int[Array, "*rows n"]:
        """Turn orders of slots into orders of items, which hold -1 from the stop action on."""
        items = self.item_in(orders)
        if not self.stop:
            return items
        has_stopped = jnp.cumsum(orders == STOP_SLOT, axis=-1) > 0
        # There is one slot more than there are items, and the last entry is always -1.
        return jnp.where(has_stopped, NO_ITEM, items)[..., :-1]

    def to_slots(self, order: Int[Array, " n"]) -> Int[Array, " slots"]:
        """Turn an order of items into one of slots. An invalid index becomes `_NO_SLOT`.

        With a stop action, the -1s that end the order become that action's slot. One more is
        appended, so that an order of all n items stops too.
        """
        first_item_slot = 1 if self.stop else 0
        matches = order[:, None] == self.items  # [step, index into self.items]
        is_valid = matches.any(1)
        slots = jnp.where(is_valid, matches.argmax(1) + first_item_slot, _NO_SLOT)
        if not self.stop:
            return slots
        is_item = order != NO_ITEM
        items_from_here = jnp.cumsum(is_item[::-1])[::-1]
        slots = jnp.where(items_from_here == 0, STOP_SLOT, slots)
        return jnp.pad(slots, (0, 1), constant_values=STOP_SLOT)


def check_pairs(name: str, table: Shaped[Array, "..."], count: int) -> None:
    """Raise a ValueError unless a table has a row and a column for each item."""
    if table.shape != (count, count):
        raise ValueError(
            f"{name} has shape {table.shape}, and must have {(count, count)}: a row and a column "
            "for each item"
        )
