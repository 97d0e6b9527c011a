# Stacks on a CIFAR preset: three times as long, with stronger augmentation and decay.
trainer:
  max_epochs: 150
model:
  learning_rate: 0.006
  weight_decay: 0.1
data:
  rotation: 15
