"""The CSV file of ``lightning-tpauc predict``."""

import re
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_tpauc._files import check_writable
from lightning_tpauc.callbacks._threshold import THRESHOLD_KEY
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.reporting._text import write_csv


def check_output(path: Path) -> None:
    """Refuse, before any work, a place where predictions cannot go or would replace something else."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".json"):
        raise ValueError(f"The scores are written as CSV, so end --out {path} with .csv.")
    check_writable(path)
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if not re.fullmatch(rb"id,label,score(,flagged)?(,group)?\s*", file.readline(100)):
                raise ValueError(f"--out {path} would overwrite a file that `predict` did not write. Choose another.")


class PredictionWriter(Callback):
    """Writes each sample's id, label if known, and logit, in the same order on any number of ranks.

    A checkpoint that has a threshold adds ``flagged``, and data that has groups adds ``group``.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = self.flagged = 0
        self.threshold: float | None = None
        self._scores: dict[int, float] = {}

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.threshold = (checkpoint.get(THRESHOLD_KEY) or {}).get("threshold")

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        loader: Any = trainer.predict_dataloaders
        self._scores.update(zip(loader.sampler.places(batch_idx).tolist(), outputs.tolist(), strict=True))

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = sorted(item for part in gather_objects(self._scores) for item in part.items())
        self.count = len(scores)
        if trainer.is_global_zero:
            data, places = trainer.predict_dataloaders.dataset, [place for place, _ in scores]  # type: ignore[union-attr]
            columns = {
                "id": data.ids[places].tolist(),
                "label": ["" if label < 0 else label for label in data.target[places].tolist()],
                "score": [score for _, score in scores],
            }
            if self.threshold is not None:
                columns["flagged"] = [int(score >= self.threshold) for _, score in scores]
                self.flagged = sum(columns["flagged"])
            if data.groups is not None:
                columns["group"] = data.groups[places].tolist()
            write_csv(self.path, list(columns), zip(*columns.values(), strict=True))
