# Stacks on any preset: every GPU of the machine, with synchronised batch norm and mixed precision.
# --data.batch_size is for one GPU. For GPUs without bfloat16, use ddp-fp16.
trainer:
  accelerator: gpu
  devices: auto
  strategy: ddp
  sync_batchnorm: true
  precision: bf16-mixed
