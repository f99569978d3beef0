"""Refuses to use JAX after a fork, which its threads do not survive: a call would hang."""

import os
import sys

_inherited_jax = False


def _after_fork() -> None:
    """Note, in a forked child, whether JAX was running in the parent."""
    global _inherited_jax
    # Only a private function of JAX can tell. Where that is missing, any import of JAX counts.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if has_started := getattr(bridge, "backends_are_initialized", None):
        _inherited_jax = has_started()
    else:
        _inherited_jax = "jax" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def refuse_if_forked() -> None:
    """Raise a `RuntimeError` if this process was forked from one in which JAX was running."""
    if _inherited_jax:
        raise RuntimeError(
            "this process was forked after JAX had started, and JAX cannot run in it; fork before "
            'any use of JAX, or start workers with multiprocessing\'s "spawn" method'
        )
