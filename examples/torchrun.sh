#!/usr/bin/env bash
# Run on each node, with its own number:  examples/torchrun.sh NODES NODE_RANK FIRST_NODE_ADDRESS GPUS DATA_DIR
# The nodes share the working folder. After an interruption, the same command resumes the run.
set -euo pipefail
nodes=$1 node_rank=$2 address=$3 gpus=$4 data=$5

exec torchrun --nnodes "$nodes" --node_rank "$node_rank" --nproc_per_node "$gpus" \
    --master_addr "$address" --master_port "${MASTER_PORT:-29500}" \
    -m lightning_tpauc fit --config cifar10-lt-1 --config ddp --data.source.root "$data" \
    --trainer.num_nodes "$nodes" --trainer.devices "$gpus" --run_name cifar10-lt-1-torchrun
