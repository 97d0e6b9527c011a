"""The CSV file of ``lightning-tpauc predict``."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.reporting._text import write_csv


class PredictionWriter(Callback):
    """Writes each sample's id, label if known, and logit, in the same order on any number of ranks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self._scores: dict[int, float] = {}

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
            loader: Any = trainer.predict_dataloaders
            ids, target = loader.dataset.ids.tolist(), loader.dataset.target.tolist()
            rows = ((ids[place], "" if target[place] < 0 else target[place], score) for place, score in scores)
            write_csv(self.path, ("id", "label", "score"), rows)
