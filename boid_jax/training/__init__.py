"""From a config to a trained model: the step, the loop, checkpoints and the workdir."""
