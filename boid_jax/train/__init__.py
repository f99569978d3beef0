"""Training: the step and the loop, and the config and workdir of an experiment around them."""
