# The three training curves: the weighted, the hard and the 0-1 risk of Poly on CIFAR-10-LT-1.
# They are logged as train_risk_*, and drawn into training-curves.png in the run's folder.
#   lightning-tpauc fit --config paper/curves --data.source.root DIR
extends: [cifar10-lt-1, paper/recipe]
trainer:
  callbacks:
    - class_path: lightning_tpauc.callbacks.RiskCurves
      init_args: {picture: training-curves.png}
