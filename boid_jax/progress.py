"""How long a job has left: a bar on a terminal, and a line of the log each minute elsewhere."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)
_BAR_LAYOUT = "{desc}: {percentage:.0f}% |{bar}| {remaining} left"
# In seconds.
_BAR_AFTER = 3.0
_LINE_AFTER = 10.0
_LINE_EVERY = 60.0
Item = TypeVar("Item")


def progress(items: Collection[Item], label: str, always: bool = False) -> Iterator[Item]:
    """Yield the items, and show how long the rest will take.

    A terminal gets a bar, and any other output gets a log line now and then. A job that ends within
    a few seconds shows nothing.

    Args:
        items: The job's steps.
        label: The job's name.
        always: Whether to draw the bar even when standard error is no terminal.
    """
    bar = tqdm(
        items,
        label,
        leave=False,
        disable=False if always else None,  # With None, tqdm draws only on a terminal.
        delay=_BAR_AFTER,
        bar_format=_BAR_LAYOUT,
        smoothing=0,  # The time left comes from the mean speed since the start.
    )
    began = time.monotonic()
    next_line_at = _LINE_AFTER
    for done, item in enumerate(bar):
        if bar.disable and done > 0:
            spent = time.monotonic() - began
            if spent > next_line_at:
                left = tqdm.format_interval(spent * (len(items) - done) / done)
                log.info("%s: %.0f%%, %s left", label, 100 * done / len(items), left)
                next_line_at = spent + _LINE_EVERY
        yield item
