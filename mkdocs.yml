# `make docs` copies the pages to build/pages, laid out as in the repository so that one link suits both.
site_name: poolkit
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
extra_css: [docs/reference/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            extensions: [docs/reference/fence_examples.py]
            line_length: 76
            members_order: alphabetical
            separate_signature: true
            show_root_toc_entry: false
            show_source: false

nav:
  - Home: README.md
  - Tutorials:
      - Training networks: docs/tutorial-networks.md
      - Filtering images and cubes: docs/tutorial-filters.md
  - Manual:
      - Switching on: docs/enable.md
      - Arguments and rules: docs/interface.md
      - PyTorch: docs/pytorch.md
      - Recipes: docs/recipes.md
      - JAX: docs/jax.md
      - TensorFlow: docs/tensorflow.md
      - ONNX: docs/onnx.md
      - SciPy: docs/science.md
      - xarray: docs/xarray.md
      - Pyramids and Dask: docs/dask.md
      - GPUs: docs/gpu.md
  - Reference:
      - poolkit: docs/reference/poolkit.md
      - poolkit.ndimage: docs/reference/ndimage.md
      - poolkit.torch: docs/reference/torch.md
      - poolkit.xarray: docs/reference/xarray.md
      - poolkit.jax, tf and onnx: docs/reference/frameworks.md
  - Measurements:
      - Performance: docs/performance.md
      - Network layers: docs/benchmarks/cpu-float32.md
      - Random calls: docs/benchmarks/sweep.md
  - Project:
      - Contributing: CONTRIBUTING.md
      - Architecture: docs/architecture.md
      - Changelog: CHANGELOG.md

# Reports that a benchmark writes for another device or dtype.
not_in_nav: /docs/benchmarks/
