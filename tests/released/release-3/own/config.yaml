seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 3
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: null
  log_every_n_steps: 10
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: .
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: tests.support.own.Served
  init_args:
    scale: 2.0
data:
  class_path: tests.support.own.Splits
  init_args:
    batch_size: 100
checkpoint:
  monitor: val_tpauc_signed
  mode: max
  every_minutes: 10.0
  every_steps: null
wandb:
  project: null
  entity: null
  group: null
  offline: false
  log_checkpoint: false
on_collapse: warn
cuda_precision: null
deploy: null
by: null
aggregate: null
prevalence: null
confidence: 0.95
joint_guarantee: false
every_subgroup: false
folds: null
members:
- network
config_format: 1
