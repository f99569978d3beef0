"""A config and a workdir around training: modes, stages, checkpoints, sweeps."""
