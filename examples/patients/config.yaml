seed_everything: 0
trainer:
  accelerator: cpu
  devices: 2
  strategy: ddp
  max_epochs: 4
  log_every_n_steps: 5
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args: {project: patients, offline: true}
  callbacks:
    - class_path: lightning_tpauc.callbacks.BestCheckpoint
      init_args: {dirpath: run/checkpoints}
    - class_path: lightning_tpauc.callbacks.TPAUCReport
      init_args: {html_path: run/report.html}
model:
  min_tpr: 0.8
  max_fpr: 0.2
