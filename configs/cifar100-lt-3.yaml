# CIFAR-100-LT-3: large omnivores and herbivores against the rest. Give --data.source.root DIR.
# Class 32 is the flatfish, and the elephant is 31, but 32 is what the authors list and what their count matches.
cuda_precision: bf16-mixed
trainer:
  max_epochs: 50
  devices: 1
model:
  backbone: resnet20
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
  source: lightning_tpauc.data.CIFAR100
  positive_classes: [15, 19, 21, 32, 38]
  batch_size: 128
  flip: true
  shift: 4
