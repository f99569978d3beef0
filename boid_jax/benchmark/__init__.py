"""Timings of the decoders, the encoders and training, beside other implementations."""

from boid_jax.benchmark.decoders import time_decoders

__all__ = ["time_decoders"]
