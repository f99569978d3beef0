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
  - The papers' models:
      - docs/training.md
      - docs/reports.md
      - docs/data.md
      - docs/configuration.md
      - docs/models.md
      - docs/scaling.md
      - docs/results.md
      - results/README.md
  - The Flax core:
      - docs/flax.md
      - docs/examples.md
      - docs/search.md
      - docs/extending.md
  - The benchmark:
      - docs/benchmark.md
      - docs/performance.md
  - Your own text:
      - docs/guide.md
      - docs/ordering.md
      - docs/checking.md
      - docs/adapting.md
      - docs/files.md
      - boid_jax/bundled/README.md
      - boid_jax/bundled/fast/README.md
  - Reference:
      - docs/api.md
      - CHANGELOG.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/testing.md
