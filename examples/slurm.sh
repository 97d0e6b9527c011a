#!/usr/bin/env bash
# sbatch examples/slurm.sh DATA_DIR
# SLURM sends SIGTERM before it stops a job, and the run saves itself. A requeued job has the same id, so it resumes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail

srun lightning-tpauc fit --config tiny-imagenet-lt-1 --config ddp --data.source.root "$1" --data.num_workers 7 \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" --run_name "job-$SLURM_JOB_ID"
