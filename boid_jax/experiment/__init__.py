"""A run of `python -m boid_jax.main`: its plan, its workdir, its data and its modes."""
