"""Put shuffled sentences back in order.

>>> from boid_jax import Orderer
>>> Orderer.load().order(["It works well.", "We propose a method."]).indices
[1, 0]
"""

from typing import TYPE_CHECKING, Any

from boid_jax import fork  # noqa: F401  It must be watching before the process forks.

if TYPE_CHECKING:
    from boid_jax.orderer import (
        Alternative,
        InputWarning,
        Insertion,
        Move,
        Orderer,
        Report,
        Result,
    )

__version__ = "0.5.0"
__all__ = ["Alternative", "InputWarning", "Insertion", "Move", "Orderer", "Report", "Result"]


def __getattr__(name: str) -> Any:
    """Import JAX only when it is needed, so that `boid --help` is instant."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from boid_jax import orderer

    return getattr(orderer, name)
