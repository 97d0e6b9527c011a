# Your table. Give --data.source.path FILE --data.source.label COL --data.positive_classes '[LABEL]'.
trainer:
  max_epochs: 30
  devices: 1
model:
  backbone: linear
  learning_rate: 0.01
  weight_decay: 0.01
  min_tpr: 0.7
  max_fpr: 0.3
  # After a BCE warm-up of a fifth of the run: the paper's Poly, with the two options that keep it from collapsing.
  objective:
    class_path: lightning_tpauc.TPAUCLoss
    init_args:
      weighting: {class_path: lightning_tpauc.PolynomialWeighting, init_args: {gamma: 3}}
      detach_weights: true
      normalize_weights: true
data:
  source: lightning_tpauc.data.Table
  batch_size: 128
