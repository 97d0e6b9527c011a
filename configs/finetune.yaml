# Your images in class folders, on a pretrained network. It downloads 47 MB of ImageNet weights on first use.
# Give --data.source.root DIR --data.positive_classes '[NAME]'.
cuda_precision: bf16-mixed
trainer:
  max_epochs: 10
  devices: 1
model:
  backbone: timm/resnet18.a1_in1k
  pretrained: true
  frozen_epochs: 1 # in which the new head settles; `all` never trains the body
  body_rate_factor: 0.1
  learning_rate: 0.003
  min_tpr: 0.7
  max_fpr: 0.3
  objective: band
  auxiliary_classes: true # a second head learns the class folders, if there are more than two
data:
  source: lightning_tpauc.data.ImageFolder
  batch_size: 32
  flip: true
