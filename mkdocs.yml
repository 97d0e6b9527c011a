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
  - Start: [index.md, install.md, choosing.md, glossary.md]
  - Tutorials:
      - In your LightningModule: tutorials/lightning.md
      - A screening study: tutorials/study.md
      - A spreadsheet: tutorials/spreadsheet.md
      - Many labels: tutorials/labels.md
      - Abstracts: tutorials/text.md
  - Measuring: [metric.md, evaluation.md, thresholds.md, service.md, statistics.md, score.md, dashboards.md]
  - Training: [objectives.md, data.md, labels.md, models.md, encoders.md, training.md, python.md, compare.md, devices.md]
  - Evidence: [results.md, performance.md, untried.md]
  - Background: [method.md, libauc.md, architecture.md]
  - Reference: [api.md, reference.md]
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
              - "!^calibration$"
              - "!^file_digests$"
              - "!^fitted_table$"
              - "!^texts$"
              - "!^unshared$"
              - "!^flat_inputs$"
              - "!^originals$"
              - "!^with_flaw$"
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
              - "!^suggest_embeddings$"
              - "!^suit$"
              - "!^tally$"
              - "!^any_positive$"
              - "!^check_same_samples$"
              - "!^expect_labels$"
              - "!^measured$"
              - "!^regions$"
              - "!^row_units$"
              - "!^shortage$"
