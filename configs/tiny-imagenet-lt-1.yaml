# Tiny-ImageNet-200-LT-1: dogs against the rest, at 224 pixels. Give --data.source.root DIR.
cuda_precision: bf16-mixed
trainer:
  max_epochs: 50
  devices: 1
model:
  backbone: torchvision/resnet18
  image_size: 224
  learning_rate: 0.001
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
  source: lightning_tpauc.data.TinyImageNet
  positive_classes: [24, 25, 26, 27, 28, 29]
  batch_size: 128
  flip: true
  rotation: 15
  num_workers: 2
