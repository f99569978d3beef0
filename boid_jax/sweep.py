"""The entry point of `python -m boid_jax.sweep`."""

from boid_jax.train.sweep import main

if __name__ == "__main__":
    main()
