"""Resuming from the checkpoints that a comparison of release 1 left, which had callbacks of their own."""

from collections.abc import Sequence
from pathlib import Path

import torch

from lightning_tpauc.callbacks import AtomicCheckpointIO, BestCheckpoint


def upgraded(path: Path, target: Path, bests: Sequence[BestCheckpoint]) -> Path:
    """Return ``path``, or if release 1 wrote it, ``target`` with the same in today's form."""
    files = AtomicCheckpointIO()
    checkpoint = files.load_checkpoint(path)
    if "random_state" not in checkpoint:
        return path
    states = checkpoint["callbacks"]
    old = states.pop("_BestEpochs")
    states["RegionValues"] = {"history": old["history"]}
    states["ResumableCheckpoint"] = {"random_states": [checkpoint.pop("random_state")]}
    for best, kept in zip(bests, old["best"], strict=False):
        if "weights" in kept:
            weights = checkpoint["state_dict"] | {f"network.{key}": value for key, value in kept["weights"].items()}
            files.save_checkpoint(checkpoint | {"state_dict": weights}, Path(best.dirpath or "", "best.ckpt"))
            value = torch.tensor(kept["value"], dtype=torch.float64)
            states[best.state_key] = {"best_model_score": value, "best_epoch": kept["epoch"]}
    files.save_checkpoint(checkpoint, target)
    return target
