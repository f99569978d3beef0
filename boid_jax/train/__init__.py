"""Training: the step, the loop, its callbacks and its checkpoints."""
