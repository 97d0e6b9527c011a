# Stacks on any preset: every GPU of the machine, with synchronised batch norm and mixed precision.
# --data.batch_size is for one GPU. float16 is for GPUs without bfloat16.
trainer:
  accelerator: gpu
  devices: auto
  strategy: ddp
  sync_batchnorm: true
  precision: 16-mixed
