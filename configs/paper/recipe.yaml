# The training recipe of Yang et al. (ICML 2021), with their Poly objective. It stacks on any of the nine subsets:
#   lightning-tpauc fit --config cifar10-lt-1 --config paper/recipe --data.source.root DIR
# Where the authors give a range, this takes one value from it.
trainer:
  max_epochs: 50
model:
  objective: poly
  warmup_objective: sqauc
  warmup_epochs: 20
  optimizer: sgd
  learning_rate: 0.001
  weight_decay: 0.00001
  schedule: exponential
data:
  batch_size: 128
  positives_per_batch: 12 # 1 to 10
  flip: true
  shift: 0
  rotation: 15
