# Stacks on any preset: --config digits --config wandb. Without a login the run is logged offline.
wandb:
  project: lightning-tpauc
