# `mkdocs build --strict` builds the manual into build/site. It needs no network, and nor does reading the result.
site_name: ecoc-keras
site_description: Keras image classifiers with error-correcting output codes
site_dir: build/site
use_directory_urls: false  # Links then work when the site is opened from a folder.
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false  # The theme would otherwise fetch its fonts from the web.
  features:
    - navigation.sections
    - navigation.footer
    - content.code.copy

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - attr_list
  - tables
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              # Functions that take **options describe arguments that their signatures don't list.
              warn_unknown_params: false
              warn_missing_types: false
            docstring_section_style: list
            extensions: [docs/reference/fence_examples.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - What an output code is: index.md
  - Tutorials:
      - For researchers: tutorial-research.md
      - For your own photographs: tutorial-photos.md
  - Data:
      - Data sets and files: data.md
      - Splits: splits.md
  - Models:
      - Codes and networks: method.md
      - Choosing a code: codes.md
      - Training: training.md
      - Photographs: photos.md
      - Probabilities: probabilities.md
      - Robust training: robust-models.md
      - Models trained elsewhere: own-models.md
      - Export: export.md
  - Measuring:
      - Evaluation: evaluation.md
      - Attacks: attacks.md
      - Certification: certification.md
      - Faults in the weights: weight-faults.md
      - Tables and figures: tables-and-figures.md
      - Differences from the paper: paper-differences.md
  - Larger work:
      - Experiments: experiments.md
      - Parallel work and GPUs: parallel.md
      - Run folders: runs.md
      - Using Python: python.md
      - Adding your own parts: extending.md
  - Results:
      - The paper's tables: results/index.md
      - Which findings hold: results/findings.md
      - Why PGD is misled: results/hidden-gradients.md
      - Robust models: results/robust-models.md
      - When to use a code: results/when-to-use-a-code.md
      - Probability quality: results/probabilities.md
      - Reproducing the results: results/reproducing.md
      - Benchmarks: benchmarks.md
  - Reference:
      - The commands at a glance: commands.md
      - Command reference: reference/commands.md
      - Python reference: reference/python.md
      - Glossary: glossary.md
