from boid_jax.cli import main

main()
