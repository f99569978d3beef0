from boid_jax.tools.cli import main

main()
