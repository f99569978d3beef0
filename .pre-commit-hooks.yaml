- id: boid-check
  name: boid check
  description: Find sentences that are out of place in Markdown.
  entry: boid check
  language: python
  files: (?i)\.(md|markdown|mdown|mdx|qmd|rmd)$
  require_serial: true  # One process loads the model once, and uses every core.
