"""Beam searches for any permutation problem, over a step function. See docs/search.md."""

from boid_jax.search.beam import NBest, beam_search
from boid_jax.search.protocol import DEAD, Direction, History, Position, Scores, Task

__all__ = ["DEAD", "Direction", "History", "NBest", "Position", "Scores", "Task", "beam_search"]
