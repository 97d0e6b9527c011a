# Your images in class folders. Give --data.source.root DIR --data.positive_classes '[NAME]'.
# It trains from scratch. Small sets need a pretrained network, which the preset `finetune` has.
cuda_precision: bf16-mixed
trainer:
  max_epochs: 10
  devices: 1
model:
  backbone: torchvision/resnet18
  learning_rate: 0.0005
  min_tpr: 0.7
  max_fpr: 0.3
  objective: band
  auxiliary_classes: true # a second head learns the class folders, if there are more than two
data:
  source: lightning_tpauc.data.ImageFolder
  batch_size: 32
  flip: true
  rotation: 15
