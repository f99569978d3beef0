"""Put shuffled sentences back in order."""

__version__ = "0.1.0"
