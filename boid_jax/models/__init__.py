"""Encoders, decoders and BOID's coupling. Each is written for one paragraph, and does no I/O.

To add a model, put a module in one of the three tables and name it in a config.
"""

from boid_jax.models.encoders.words import WordEncoder
from boid_jax.models.layers import Part
from boid_jax.models.parts import DECODERS, PARAGRAPH_ENCODERS, SENTENCE_ENCODERS
from boid_jax.models.records import Decoder, Encoded, Reading, Tokens

__all__ = [
    "DECODERS",
    "PARAGRAPH_ENCODERS",
    "SENTENCE_ENCODERS",
    "Decoder",
    "Encoded",
    "Part",
    "Reading",
    "Tokens",
    "WordEncoder",
]
