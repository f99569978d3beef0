"""Corpora to TFDS data sets, those to token arrays, and those to batches."""
