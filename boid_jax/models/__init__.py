"""The encoders and decoders that a config can name, built on `boid_jax.nn`. They do no I/O.

To add a model, put a module in one of the three tables and name it in a config.
"""

from boid_jax.models.base import Part
from boid_jax.models.encoders.words import WordEncoder
from boid_jax.models.parts import DECODERS, PARAGRAPH_ENCODERS, SENTENCE_ENCODERS
from boid_jax.models.records import Encoded, Tokens
from boid_jax.nn import Decoder, Reading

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
