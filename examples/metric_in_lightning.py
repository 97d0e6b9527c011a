"""A plain Lightning project that adds the metric in three lines, marked (1), (2) and (3)."""

import lightning as L
import torch
from sklearn.datasets import make_classification
from torch.utils.data import DataLoader, TensorDataset, random_split

from lightning_tpauc import TwoWayPartialAUC


class Screen(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = torch.nn.Linear(20, 1)
        self.tpauc = TwoWayPartialAUC(min_tpr=0.7, max_fpr=0.3)  # (1)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return torch.nn.functional.binary_cross_entropy_with_logits(self.net(x)[:, 0], y)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        x, y = batch
        self.tpauc.update(self.net(x), y)  # (2)
        self.log("val_tpauc", self.tpauc)  # (3)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.02)


def main() -> None:
    L.seed_everything(0)
    arrays = make_classification(4000, weights=[0.9], random_state=0)
    parts = random_split(TensorDataset(*(torch.tensor(array).float() for array in arrays)), [0.7, 0.3])
    trainer = L.Trainer(max_epochs=5, logger=False, enable_checkpointing=False)
    trainer.fit(Screen(), DataLoader(parts[0], 128, shuffle=True), DataLoader(parts[1], 128))
    print(f"val_tpauc: {trainer.callback_metrics['val_tpauc']:.3f}")


if __name__ == "__main__":
    main()
