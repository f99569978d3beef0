"""The optional first stage of a run, which tunes a backbone on pairs of sentences."""
