"""Refuses to use JAX after a fork, which its threads do not survive: a call would hang."""

import os
import sys

_inherited_jax = False


def _after_fork() -> None:
    global _inherited_jax
    # JAX has no public way to ask this. If the private one moves, any import of JAX counts.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _inherited_jax = getattr(bridge, "backends_are_initialized", lambda: "jax" in sys.modules)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def check() -> None:
    """Raise a `RuntimeError` if this process was forked from one in which JAX was running."""
    if _inherited_jax:
        raise RuntimeError(
            "this process was forked after JAX had started, and JAX cannot run in it; fork before "
            'any use of JAX, or start workers with multiprocessing\'s "spawn" method'
        )
