"""Turns a corpus's files into training batches.

`sources` reads the files as paragraphs in three splits, `corpus` tokenises those once into the
flat `arrays`, and `batches` or `packed_batches` cuts the arrays into a batch for each step.
"""
