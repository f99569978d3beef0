"""Decoders. Each makes its projections of the sentences once, and returns pure step functions.

A model with two directions calls one decoder twice. Weights named after the direction are that
direction's own, and the rest are shared.
"""
