"""The CSV file of ``lightning-tpauc predict``."""

import re
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_tpauc._files import check_writable
from lightning_tpauc.module import threshold_of
from lightning_tpauc.reporting import write_csv, write_report
from lightning_tpauc.run._training import in_order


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
        self._batches: list[Tensor] = []

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.threshold = threshold_of(checkpoint)

    def on_predict_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self._batches.append(outputs.cpu())

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores, data = in_order(self._batches).tolist(), trainer.predict_dataloaders.dataset  # type: ignore[union-attr]
        self.count = len(scores)
        if not trainer.is_global_zero:
            return
        labels = ["" if label < 0 else label for label in data.target.tolist()]
        columns = {"id": data.ids[: self.count].tolist(), "label": labels[: self.count], "score": scores}
        if self.threshold is not None:
            columns["flagged"] = [int(score >= self.threshold) for score in scores]
            self.flagged = sum(columns["flagged"])
        if data.groups is not None:
            columns["group"] = data.groups[: self.count].tolist()
        write_csv(self.path, list(columns), zip(*columns.values(), strict=True))
        facts = {"Checkpoint": trainer.ckpt_path, "Samples scored": f"{self.count:,}", "Scores (logits)": self.path}
        write_report(Path(trainer.default_root_dir, "report.html"), Path(trainer.default_root_dir).name, facts)
