# A wandb sweep over the objective, its γ and its warm-up. Change the preset to sweep other data.
#   wandb sweep --project lightning-tpauc examples/sweep.yaml
#   wandb agent SWEEP_ID
method: grid
metric:
  name: val_tpauc_signed  # the summary holds the best value after the warm-up
  goal: maximize
parameters:
  model.objective.surrogate:
    values: [square, exponential, logistic]
  model.objective.weighting.gamma:
    values: [3, 5, 11]
  model.warmup_share:
    values: [0, 0.2]
command:
  - ${env}
  - lightning-tpauc
  - fit
  - --config=digits
  - --config=wandb
  - ${args}
