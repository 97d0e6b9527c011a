# The three training curves: the weighted, the hard and the 0-1 risk of Poly on CIFAR-10-LT-1.
# They are logged as train_risk_*, and the run's report.html draws the same three on the validation split.
#   lightning-tpauc fit --config paper/curves --data.source.root DIR
extends: [cifar10-lt-1, paper/recipe]
