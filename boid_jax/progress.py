"""How long a job has left: a bar on a terminal, and a line of the log each minute elsewhere."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)
_BAR_AFTER, _LINE_AFTER, _LINE_EVERY = 3.0, 10.0, 60.0  # seconds
Item = TypeVar("Item")


def progress(items: Collection[Item], label: str, always: bool = False) -> Iterator[Item]:
    """A job of a few seconds shows nothing. `always` draws the bar off a terminal too."""
    layout = "{desc}: {percentage:.0f}% |{bar}| {remaining} left"
    quiet = False if always else None
    bar = tqdm(
        items, label, leave=False, disable=quiet, delay=_BAR_AFTER, bar_format=layout, smoothing=0
    )
    began, due = time.monotonic(), _LINE_AFTER
    for done, item in enumerate(bar):
        if bar.disable and done and (spent := time.monotonic() - began) > due:
            left = tqdm.format_interval(spent * (len(items) - done) / done)
            log.info("%s: %.0f%%, %s left", label, 100 * done / len(items), left)
            due = spent + _LINE_EVERY
        yield item
