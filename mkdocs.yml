site_name: lightning-tpauc
site_description: The two-way partial AUC for PyTorch Lightning
strict: true
use_directory_urls: false # so that the site also opens from a folder
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
theme: {name: readthedocs, highlightjs: false} # which would load a script from the network
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true, pygments_style: friendly}
  - toc: {permalink: true}
nav:
  - Start: index.md
  - Tutorials:
      - In your LightningModule: tutorials/lightning.md
      - A spreadsheet: tutorials/spreadsheet.md
      - A screening study: tutorials/study.md
      - Abstracts: tutorials/text.md
      - Many labels: tutorials/labels.md
  - How to:
      - how-to/choose.md
      - how-to/lightning.md
      - how-to/evaluate.md
      - how-to/threshold.md
      - how-to/tables.md
      - how-to/images-and-text.md
      - how-to/labels.md
      - how-to/runs.md
      - how-to/report.md
      - how-to/serve.md
      - how-to/compare.md
      - how-to/devices.md
  - Explanations:
      - explanation/guarantee.md
      - explanation/intervals.md
      - explanation/method.md
      - explanation/results.md
      - explanation/performance.md
  - Reference:
      - reference/metric.md
      - reference/models.md
      - reference/data.md
      - reference/outputs.md
      - reference/api.md
      - reference/glossary.md
      - reference/untried.md
      - reference/architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 100
            members_order: source
            inherited_members: true
            docstring_options: {warn_missing_types: false}
            filters:
              - "!^_"
              # What the packages share with each other, and is not public.
              - "!^all_samples$"
              - "!^flaw$"
              - "!^file_digests$"
              - "!^fitted_table$"
              - "!^texts$"
              - "!^unshared$"
              - "!^flat_inputs$"
              - "!^originals$"
              - "!^(settle|seen|tested|split_strictly|reading|copies|contents|region_of|worst_first)$"
              - "!^batches$"
              - "!^can_span$"
              - "!^check_splits$"
              - "!^checked_folds$"
              - "!^deploying$"
              - "!^fold_names$"
              - "!^for_fold$"
              - "!^frozen_body$"
              - "!^hold_out_fold$"
              - "!^holds_training_data$"
              - "!^input_reader$"
              - "!^inspect$"
              - "!^is_spanning$"
              - "!^judge$"
              - "!^latest_batch$"
              - "!^move$"
              - "!^num_batches$"
              - "!^of_samples$"
              - "!^plan$"
              - "!^positive_names$"
              - "!^predictor$"
              - "!^relation_to_checkpoint$"
              - "!^row_scores$"
              - "!^rows$"
              - "!^rules$"
              - "!^sample_name$"
              - "!^samples$"
              - "!^span$"
              - "!^suit$"
              - "!^tally$"
              - "!^any_positive$"
              - "!^check_same_samples$"
              - "!^expect_labels$"
              - "!^measured$"
              - "!^regions$"
              - "!^row_units$"
              - "!^shortage$"
