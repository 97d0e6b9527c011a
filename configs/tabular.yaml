# Your table, with a network made for tables.
# Give --data.source.path FILE --data.source.label COL --data.positive_classes '[LABEL]'.
folds: 5 # the model is their ensemble; 1 trains a single network
checkpoint:
  monitor: val_tpauc_wide # in a region twice as wide, which is steadier
trainer:
  max_epochs: 50
  devices: 1
  num_sanity_val_steps: 0
  callbacks:
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args: {monitor: val_tpauc_wide, mode: max, patience: 10}
model:
  backbone: tabular
  dropout: 0.1
  learning_rate: 0.01
  weight_decay: 0.01
  schedule: constant
  weight_averaging: 0.97
  min_tpr: 0.7
  max_fpr: 0.3
  objective: bce
data:
  source: lightning_tpauc.data.Table
  batch_size: null # follows the number of rows, so that small and large tables both get enough steps
