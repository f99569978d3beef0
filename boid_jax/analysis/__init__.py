"""What a model does and why (`boid explain`), and how runs compare (`boid report`)."""
