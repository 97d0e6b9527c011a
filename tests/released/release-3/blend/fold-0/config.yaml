seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks:
  - class_path: lightning.pytorch.callbacks.EarlyStopping
    init_args:
      monitor: val_tpauc_wide
      min_delta: 0.0
      patience: 10
      verbose: false
      mode: max
      strict: true
      check_finite: true
      stopping_threshold: null
      divergence_threshold: null
      check_on_train_epoch_end: null
      log_rank_zero_only: false
  fast_dev_run: false
  max_epochs: 4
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
  num_sanity_val_steps: 0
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
  default_root_dir: blend
  enable_autolog_hparams: true
  model_registry: null
model:
  backbone: tabular
  min_tpr: 0.7
  max_fpr: 0.3
  objective: bce
  warmup_epochs: null
  warmup_share: 0.0
  warmup_objective: bce
  optimizer: adamw
  learning_rate: 0.01
  weight_decay: 0.01
  schedule: constant
  pretrained: false
  hidden_sizes:
  - 8
  - 8
  dropout: 0.1
  input_shape: null
  input_kinds: null
  image_size: null
  frozen_epochs: 0
  body_rate_factor: 1.0
  weight_averaging: 0.97
  labels: null
  left_out: null
  hub_config: null
data:
  source:
    class_path: lightning_tpauc.data.Table
    init_args:
      path: visits.csv
      label: outcome
      exclude: []
      categorical:
      - code
      group: patient
      split: null
      id: note
      header: null
      decimal: null
      fold: null
      time: null
      val_path: null
      test_path: null
      day_first: null
      encoding: null
      sheet: null
      tag_separator: null
      weight: null
      text: null
  positive_classes:
  - true
  positive_threshold: null
  negative_classes: []
  unmeasured_classes: []
  one_vs_rest: false
  imbalance: null
  imbalance_ratio: null
  val_share: 0.15
  test_share: 0.15
  seed: 0
  batch_size: 32
  positives_per_batch: null
  flip: false
  shift: 0
  rotation: 0.0
  num_workers: 0
  return_indices: false
  fold:
  - 0
  - 2
  encoder: null
checkpoint:
  monitor: val_tpauc_wide
  mode: max
  every_minutes: 10.0
  every_steps: null
wandb:
  project: null
  entity: null
  group: blend
  offline: false
  log_checkpoint: false
on_collapse: warn
cuda_precision: null
deploy: null
by: smoker
aggregate: null
prevalence: 0.1
confidence: 0.95
joint_guarantee: false
every_subgroup: false
folds: null
members:
- network
config_format: 1
