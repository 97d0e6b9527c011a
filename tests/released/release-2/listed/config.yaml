seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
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
  backbone: linear
  min_tpr: 0.5
  max_fpr: 0.5
  objective:
    class_path: lightning_tpauc.TPAUCLoss
    init_args:
      weighting:
        class_path: lightning_tpauc.PolynomialWeighting
        init_args:
          gamma: 3.0
      surrogate: square
      margin: 1.0
      detach_weights: true
      normalize_weights: true
      from_logits: true
      ignore_index: null
      validate_args: true
      sync_dist: true
  warmup_epochs: null
  warmup_share: null
  warmup_objective: bce
  optimizer: adamw
  learning_rate: 0.0005
  weight_decay: 0.05
  schedule: linear
  pretrained: false
  hidden_sizes:
  - 128
  - 128
  dropout: 0.0
  input_shape: null
  input_kinds: null
  image_size: null
  frozen_epochs: 0
  body_rate_factor: 1.0
  weight_averaging: null
data:
  source:
    class_path: lightning_tpauc.data.ImageTable
    init_args:
      path: scans/list.csv
      image: file
      label: finding
      root: null
      group: patient
      split: null
      header: null
      image_size: 16
      fold: null
      encoding: null
  positive_classes:
  - b
  positive_threshold: null
  imbalance: null
  imbalance_ratio: null
  val_share: 0.15
  test_share: 0.15
  seed: 0
  batch_size: 16
  positives_per_batch: null
  flip: true
  shift: 0
  rotation: 15.0
  num_workers: 0
  return_indices: false
  fold: null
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
cuda_precision: bf16-mixed
deploy: null
by: null
aggregate: null
prevalence: null
confidence: 0.95
folds: null
config_format: 1
