# Your table, with a linear model; `tabular` is the stronger preset.
# Give --data.source.path FILE --data.source.label COL --data.positive_classes '[LABEL]'.
trainer:
  max_epochs: 20
  devices: 1
model:
  backbone: linear
  learning_rate: 0.1
  weight_decay: 0.0
  min_tpr: 0.7
  max_fpr: 0.3
  # After a BCE warm-up of a fifth of the run: level with `band` on tables, in docs/explanation/results.md.
  objective: scaled-sigmoid+bce
data:
  source: lightning_tpauc.data.Table
  batch_size: null # follows the number of rows, so that small and large tables both get enough steps
