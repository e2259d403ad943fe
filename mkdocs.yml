site_name: skytree
site_description: Source extraction for astronomical surveys, on tiled max-trees
strict: true
use_directory_urls: false # so that the built site also opens from a folder
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme: { name: readthedocs, highlightjs: false } # which would load from the network
extra_css: [site.css]
markdown_extensions: [tables, fenced_code, { toc: { permalink: true } }]
hooks: [docs/commands_hook.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., pipeline]
          options:
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Quick start: index.md
  - How to:
      - Extract from an array: arrays.md
      - Check a result: inspecting.md
      - Give or export a PSF: psf.md
      - Run a survey: surveys.md
      - Measure colours and given positions: bands.md
      - Calibrate positions and magnitudes: calibration.md
      - Follow objects across tiles and epochs: objects.md
      - Make light curves: light-curves.md
      - Measure completeness and bias: selection.md
      - Search a spectral cube: cubes.md
      - Use a GPU: gpu.md
      - Move from SExtractor: from-sextractor.md
  - Reference:
      - Python: python.md
      - Commands: commands.md
      - Config keys: config.md
      - Columns and flags: catalog.md
      - Input files: input.md
      - Artefacts and the mask: artefacts.md
      - The run folder: run-folder.md
      - The tree library: tree-library.md
  - Method: science.md
  - Benchmarks: benchmarks.md
  - Architecture: architecture.md
