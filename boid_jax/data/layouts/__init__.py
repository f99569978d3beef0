"""Which file of a corpus is which split."""
