# Your images in class folders, on a pretrained network. It downloads 47 MB of ImageNet weights on first use.
# Give --data.source.root DIR --data.positive_classes '[NAME]'.
cuda_precision: bf16-mixed
trainer:
  max_epochs: 20
  devices: 1
model:
  backbone: timm/resnet18.a1_in1k
  pretrained: true
  frozen_epochs: all # so that, without augmentation, each image passes through the body once
  body_rate_factor: 0.1 # once it is not frozen
  learning_rate: 0.003
  min_tpr: 0.7
  max_fpr: 0.3
  objective: bce
  warmup_share: 0.0
data:
  source: lightning_tpauc.data.ImageFolder
  batch_size: null
