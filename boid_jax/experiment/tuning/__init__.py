"""The optional first stage of a run, which tunes a backbone on pairs of sentences.

`stage` has what the plan of a run needs, and `task` what the trainer needs.
"""
