"""Your own LightningModule and DataLoaders, trained on the objective and drawn into figures/report.html."""

import lightning as L
import torch
from sklearn.datasets import make_classification
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import TPAUCMixin
from lightning_tpauc.callbacks import CollapseGuard, TPAUCReport
from lightning_tpauc.data import StratifiedSampler


class Screen(TPAUCMixin, L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = torch.nn.Linear(20, 1)
        self.setup_tpauc(min_tpr=0.7, max_fpr=0.3, objective="band")

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return self.tpauc_step(self.net(x), y)

    validation_step = training_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.02)


def main() -> None:
    L.seed_everything(0)
    x, y = (
        torch.tensor(array).float() for array in make_classification(4000, weights=[0.95], flip_y=0, random_state=0)
    )
    train = DataLoader(TensorDataset(x[:2800], y[:2800]), 128, sampler=StratifiedSampler(y[:2800], 128))
    callbacks = [CollapseGuard(), TPAUCReport("figures/report.html")]
    trainer = L.Trainer(max_epochs=5, callbacks=callbacks, logger=False, enable_checkpointing=False)
    trainer.fit(Screen(), train, DataLoader(TensorDataset(x[2800:], y[2800:]), 128))
    print(f"val_tpauc: {trainer.callback_metrics['val_tpauc']:.3f}")


if __name__ == "__main__":
    main()
