"""The `boid` command, and what it is made of: the linter, explanations and reports."""
