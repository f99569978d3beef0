"""Metrics, prediction files and paired tests. No JAX."""
