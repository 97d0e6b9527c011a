# Your images in class folders: a linear model on the features of a frozen DINOv2-small. It needs the extra
# `images`, and downloads 88 MB of weights on first use.
# Give --data.source.root DIR --data.positive_classes '[NAME]'.
folds: 5 # which choose the penalty and the threshold; the model is their mean
members: [linear]
model:
  backbone: linear # a pretrained network here, such as hf/microsoft/resnet-50, becomes the encoder
  min_tpr: 0.7
  max_fpr: 0.3
  objective: bce
data:
  source: lightning_tpauc.data.ImageFolder
  encoder: hf/facebook/dinov2-small
  batch_size: null
