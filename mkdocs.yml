site_name: boid_jax
site_description: Put shuffled sentences back in order.
site_dir: build/site
strict: true
theme:
  name: readthedocs
hooks: [scripts/site_pages.py]
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_attribute_values: false
            filters: ["!^_"]
nav:
  - Home: README.md
  - Tutorials:
      - docs/flax.md
      - docs/benchmark.md
      - docs/guide.md
      - docs/adapting.md
  - How to:
      - docs/ordering.md
      - docs/checking.md
      - docs/training.md
      - docs/extending.md
      - docs/search.md
      - docs/scaling.md
  - Results:
      - boid_jax/bundled/README.md
      - boid_jax/bundled/fast/README.md
      - docs/results.md
      - results/README.md
      - docs/performance.md
  - Reference:
      - docs/api.md
      - docs/files.md
      - docs/data.md
      - docs/configuration.md
      - docs/models.md
      - CHANGELOG.md
  - Development:
      - docs/architecture.md
      - docs/testing.md
