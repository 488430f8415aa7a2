site_name: streamlib
use_directory_urls: false  # so that the built site opens from disk
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
validation: {anchors: warn, omitted_files: warn}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [tools/docs_extension.py]
            docstring_section_style: list
            heading_level: 1
            merge_init_into_class: true
            members_order: source
            filters: ["!^_", "^__len__$"]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - concepts.md
  - Recipes:
      - recipes/dataloader.md
      - recipes/pytorch.md
      - recipes/trainers.md
      - recipes/ranks.md
      - recipes/resume.md
      - recipes/own-data.md
      - recipes/nested.md
      - recipes/tables.md
      - recipes/text.md
      - recipes/language-models.md
      - recipes/images.md
      - recipes/detection.md
      - recipes/shuffling.md
      - recipes/remote.md
      - recipes/mixing.md
      - recipes/bad-samples.md
      - recipes/profiling.md
      - recipes/caching.md
      - recipes/ray.md
      - mindspore.md
      - recipes/mindspore-paddle.md
      - recipes/slots.md
  - File formats:
      - formats/files.md
      - formats/csv.md
      - formats/text.md
      - formats/parquet.md
      - formats/arrow.md
      - formats/tfrecord.md
      - formats/mindrecord.md
      - formats/webdataset.md
      - formats/slots.md
  - troubleshooting.md
  - guarantees.md
  - compatibility.md
  - performance.md
  - Reference:
      - streamlib: reference/streamlib.md
      - reference/iterators.md
      - streamlib.config: reference/config.md
      - streamlib.dtype: reference/dtype.md
      - streamlib.transforms: reference/transforms.md
      - streamlib.text: reference/text.md
      - streamlib.vision: reference/vision.md
      - streamlib.slots: reference/slots.md
      - streamlib.mindrecord: reference/mindrecord.md
  - architecture.md
