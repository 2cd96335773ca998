site_name: Kernmill
theme: readthedocs
nav:
  - index.md
  - terms.md
  - Tutorials: [tutorials/churn.md, tutorials/prices.md, tutorials/claims.md, tutorials/tagging.md, tutorials/from-svc.md]
  - Data: [input.md, files.md, columns.md, labels.md]
  - Models: [methods.md, gp.md, numbers.md, amounts.md, forecasts.md, tuning.md, assumptions.md, decisions.md, output.md, explain.md]
  - In production: [python.md, serving.md, clusters.md, scheduling.md, online.md, reliability.md]
  - Reference: [options.md, api.md, model-format.md, development.md]
  - Measurements: [performance.md, kmdr-slides.md, sml-paper.md]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # the estimators' parameters come from the option declarations
            docstring_options: {warnings: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_source: false
