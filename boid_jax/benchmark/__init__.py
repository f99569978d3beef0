"""Decoder throughput, against baselines on the same weights."""
