"""The SLURM job that this process may be a part of."""

import os
import subprocess

from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn


def slurm_job() -> str | None:
    """Return the job's id as ``scontrol`` takes it. It stays the same when the job is requeued."""
    if "SLURM_ARRAY_TASK_ID" in os.environ and "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def was_requeued() -> bool:
    """Say whether this job has run before."""
    return slurm_job() is not None and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def requeue() -> None:
    """Put the job back into the queue."""
    try:
        subprocess.run(["scontrol", "requeue", str(slurm_job())], check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        rank_zero_warn(f"Could not requeue the job: {error}. Submit it again with the command that resumes it.")
    else:
        rank_zero_info(f"Job {slurm_job()} is back in the queue.")
