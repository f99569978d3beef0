"""The Python API: `Orderer`, the jobs that it does, and the results that it returns."""

from boid_jax.orderer.api import Orderer
from boid_jax.orderer.inputs import InputWarning
from boid_jax.orderer.results import Alternative, Insertion, Move, Report, Result

__all__ = ["Alternative", "InputWarning", "Insertion", "Move", "Orderer", "Report", "Result"]
