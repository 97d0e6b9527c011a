#!/usr/bin/env bash
# sbatch examples/slurm.sh DATA_DIR [RUN_NAME]
# Two minutes before the time limit SLURM sends SIGUSR1, on which the run saves itself and requeues its job. A run that
# is given a name is also resumed by a new job with that name.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

srun lightning-tpauc fit --config tiny-imagenet-lt-1 --config ddp --data.source.root "$1" --data.num_workers 7 \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" ${2:+--run_name "$2"}
