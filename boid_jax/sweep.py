"""Train presets and seeds in turn, skipping what is finished: python -m boid_jax.sweep --help"""

from boid_jax.experiment.sweep import main

if __name__ == "__main__":
    main()
