"""A user's own module and loaders, and a Trainer that writes nothing."""

import lightning.pytorch
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import TPAUCMixin
from tests.support.reference import scored

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def trainer(package=lightning.pytorch, **options):
    return package.Trainer(**QUIET | {"accelerator": "cpu", "max_epochs": 2} | options)


def loader(size=200, batch_size=50, **options):
    signal, target = scored(size, **{"shift": 2, "dtype": torch.float32} | options)
    return DataLoader(TensorDataset(signal[:, None], target), batch_size=batch_size)


def own_module(package=lightning.pytorch):
    class Own(TPAUCMixin, package.LightningModule):
        def __init__(self, **options):
            super().__init__()
            self.net = torch.nn.Linear(1, 1)
            torch.nn.init.ones_(self.net.weight)
            self.setup_tpauc(min_tpr=0.7, max_fpr=0.3, **{"objective": "tpauc"} | options)
            self.steps = []

        def training_step(self, batch):
            preds = self.net(batch[0])
            loss = self.tpauc_step(preds, batch[1])
            self.steps.append((self.tpauc_warming_up, preds.detach(), batch[1], loss.detach()))
            return loss

        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            return self.tpauc_step(self.net(batch[0]), batch[1])

        test_step = validation_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    return Own
