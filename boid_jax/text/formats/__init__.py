"""A module for each kind of file. Each gives passages, which the reader divides into sentences."""
