# Concave against convex weightings on CIFAR-10-LT-1: Poly with the exponents 1 / (gamma - 1) of the paper's sweep.
#   lightning-tpauc compare --config paper/gamma-sweep --data.source.root DIR --out sweep
# All but BCE share one warm-up. To shorten it, add --seeds 1 --trainer.max_epochs 25.
extends: [cifar10-lt-1, paper/recipe]
regions: [[0.7, 0.3], [0.6, 0.4], [0.5, 0.5]]
seeds: 3
search: {}
folds: 1
against: concave 0.1
objectives:
  bce: {warmup_epochs: 0}
  concave 0.01:
    objective: {class_path: TPAUCLoss, init_args: {weighting: {class_path: PolynomialWeighting, init_args: {gamma: 101}}}}
  concave 0.1:
    objective: {class_path: TPAUCLoss, init_args: {weighting: {class_path: PolynomialWeighting, init_args: {gamma: 11}}}}
  linear 1:
    objective: {class_path: TPAUCLoss, init_args: {weighting: {class_path: PolynomialWeighting, init_args: {gamma: 2}}}}
  convex 3:
    objective: {class_path: TPAUCLoss, init_args: {weighting: {class_path: PolynomialWeighting, init_args: {gamma: 1.3333333333}}}}
  convex 5:
    objective: {class_path: TPAUCLoss, init_args: {weighting: {class_path: PolynomialWeighting, init_args: {gamma: 1.2}}}}
