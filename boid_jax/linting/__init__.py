"""What `boid check` needs besides the model: files, settings, running prose and findings."""
