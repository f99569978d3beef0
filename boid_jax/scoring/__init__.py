"""Metrics, questions, answers, prediction files and paired tests. No JAX."""
