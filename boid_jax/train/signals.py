"""Lets a run save its state before SIGTERM or Ctrl-C ends it."""

import signal
import threading

from boid_jax.train import hosts
from boid_jax.train.callbacks import Callback


class Signals(Callback):
    """Turns either signal into a request to stop. A second Ctrl-C acts at once."""

    def started(self, step: int, last_step: int) -> None:
        self._caught: list[int] = []
        allowed = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if allowed else ()
        self._previous = {number: signal.signal(number, self._note) for number in numbers}

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT and number in self._caught:
            raise KeyboardInterrupt
        self._caught.append(number)

    def should_stop(self) -> bool:
        return bool(self._caught)

    def finished(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def caught(self) -> int:
        """The signal that any host has caught, or 0."""
        return max(hosts.gather(max(self._caught, default=0)))
