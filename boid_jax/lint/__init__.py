"""What `boid check` and `boid insert` need to work on whole documents, besides the model."""
