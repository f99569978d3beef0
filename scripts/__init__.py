"""Tools for those who work on boid_jax. They are not installed."""
