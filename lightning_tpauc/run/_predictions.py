"""The CSV file of ``lightning-tpauc predict``."""

import re
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_tpauc._files import check_writable
from lightning_tpauc.evaluation import Guarantee, threshold_text
from lightning_tpauc.module import Deploy, guarantee_of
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

    def __init__(self, path: Path, deploy: Deploy | None) -> None:
        self.path, self._deploy = path, deploy
        self.count = self.flagged = 0
        self.guarantee, self.rule = Guarantee(), ""
        self._batches: list[Tensor] = []

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.guarantee = guarantee_of(checkpoint, self._deploy)

    def on_predict_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self._batches.append(outputs.cpu())

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores, data = in_order(self._batches).tolist(), trainer.predict_dataloaders.dataset  # type: ignore[union-attr]
        self.count = len(scores)
        if not trainer.is_global_zero:
            return
        labels = ["" if label < 0 else label for label in data.target.tolist()]
        names = {role: values[: self.count].tolist() for role, values in data.names().items()}
        columns = {"id": names.pop("id"), "label": labels[: self.count], "score": scores}
        if (threshold := self.guarantee.threshold) is not None:
            self.rule = f"score >= {threshold_text(threshold, torch.tensor(scores, dtype=torch.float64))}"
            columns["flagged"] = [int(score >= threshold) for score in scores]
            self.flagged = sum(columns["flagged"])
        columns |= names
        write_csv(self.path, list(columns), zip(*columns.values(), strict=True))
        facts = {"Checkpoint": trainer.ckpt_path, "Samples scored": f"{self.count:,}", "Scores (logits)": self.path}
        write_report(Path(trainer.default_root_dir, "report.html"), Path(trainer.default_root_dir).name, facts)
