"""Beam searches over a step function. Nothing here knows a Flax module."""
