# `make docs` builds this. docs/hooks.py adds the home page and the API reference.
site_name: mxgluon
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open from a folder
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /examples/*.md

theme:
  name: readthedocs
  highlightjs: false # It would load from another host. Pygments colours the code instead.
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - codehilite: { guess_lang: false, noclasses: true, nobackground: true }
  - attr_list
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - getting-started.md
      - examples.md
      - pytorch.md
      - migration.md
  - Train:
      - hybridize.md
      - transformers.md
      - data.md
      - files.md
      - mixed-precision.md
      - sparse.md
      - cuda.md
      - distributed.md
  - Deploy:
      - onnx.md
      - quantization.md
  - Measure:
      - performance.md
      - profiling.md
      - visualizing.md
  - Extend:
      - extensions.md
      - partitioning.md
      - architecture.md
  - Reference:
      - reference.md
      - operators.md
      - compatibility.md
