# Your table, with a model that can be read: a curve for each number and a value for each category, added up.
# Give --data.source.path FILE --data.source.label COL --data.positive_classes '[LABEL]'.
folds: 5 # which choose the penalty and the threshold; the model is their mean
members: [additive] # [linear] makes every curve a straight line
trainer:
  devices: 1
model:
  backbone: linear # which reads numbers in their own units
  min_tpr: 0.7
  max_fpr: 0.3
  objective: band # or bce
data:
  source: lightning_tpauc.data.Table
  batch_size: null
