"""Users' own modules, data and sources, which a config can name by their class paths."""

import lightning.pytorch as pl
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from lightning_tpauc import TPAUCMixin
from lightning_tpauc.data import Catalog, Source


def samples(size=600, seed=0):
    generator = torch.Generator().manual_seed(seed)
    target = (torch.arange(size) % 4 == 0).long()
    return torch.randn(size, 4, generator=generator) + target[:, None], target


class Screen(TPAUCMixin, pl.LightningModule):
    """It has no `forward`, and saves no hyperparameters."""

    def __init__(self, width: int = 8, rate: float = 0.05, activation=nn.Tanh):
        super().__init__()
        self.net, self.rate = nn.Sequential(nn.Linear(4, width), activation(), nn.Linear(width, 1)), rate
        self.setup_tpauc(min_tpr=0.6, max_fpr=0.4, objective="band")

    def training_step(self, batch):
        return self.tpauc_step(self.net(batch[0]), batch[1])

    validation_step = test_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)


class Scaled(Screen):
    """Its scores depend on a hyperparameter, which it saves."""

    def __init__(self, scale: float = 1.0):
        super().__init__()
        self.save_hyperparameters()

    def forward(self, inputs):
        return self.net(inputs) * self.hparams.scale

    def training_step(self, batch):
        return self.tpauc_step(self(batch[0]), batch[1])

    validation_step = test_step = training_step


class Served(Scaled):
    """Stored runs in tests/released name it."""


class Shaped(Screen):
    """It is as wide as its data."""

    def __init__(self, input_shape: list[int] | None = None):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(input_shape)), 1))


class Tokens(Screen):
    """It takes dicts, one of whose tensors holds whole numbers."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 4)

    def forward(self, values, words):
        return self.net(values + self.words(words).mean(1))

    def training_step(self, batch, batch_idx):
        labels = batch.pop("label")
        return self.tpauc_step(self(**batch), labels)

    validation_step = test_step = training_step


class Dicts(Dataset):
    def __init__(self, size=600, seed=0):
        self.values, self.target = samples(size, seed)
        self.words = torch.randint(5, (size, 3), generator=torch.Generator().manual_seed(seed))

    def __len__(self):
        return len(self.target)

    def __getitem__(self, row):
        return {"values": self.values[row], "words": self.words[row], "label": self.target[row]}


class Splits(pl.LightningDataModule):
    def __init__(self, batch_size: int = 100):
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self):
        return DataLoader(TensorDataset(*samples()), self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(TensorDataset(*samples(400, 1)), self.batch_size)

    def test_dataloader(self):
        return DataLoader(TensorDataset(*samples(400, 2)), self.batch_size)

    predict_dataloader = test_dataloader


class Shifting(Splits):
    """It learns a shift in training, keeps that in its state, and applies it in a hook."""

    def setup(self, stage):
        self.shift = 3.0 if stage == "fit" else 0.0

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return [batch[0] + self.shift, *batch[1:]]

    def state_dict(self):
        return {"shift": self.shift}

    def load_state_dict(self, state):
        self.shift = state["shift"]


class Centred(Source):
    """A source as release 2 had them written: it learns its own preprocessing, and has an attribute `inputs`."""

    def __init__(self, shift: float = 100.0):
        self.inputs, self.target = samples()
        self.inputs, self.mean = self.inputs + shift, None

    def catalog(self):
        return Catalog(np.arange(600), self.target.numpy(), ["sound", "faulty"])

    def fit(self, train_rows):
        self.mean = self.inputs[train_rows].mean().item() if self.mean is None else self.mean

    def load(self, rows):
        return self.inputs[rows] - self.mean

    def input_shape(self):
        return (4,)

    def state_dict(self):
        return {"mean": self.mean}

    def load_state_dict(self, state):
        self.mean = state["mean"]
