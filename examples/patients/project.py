"""A whole project with its own LightningCLI: tiles of patients' scans, from training to a certified export.

    python project.py fit --config config.yaml
    python project.py test --config config.yaml --ckpt_path run/checkpoints/best.ckpt
    python release.py run/checkpoints/best.ckpt

The scans are simulated, so it needs no download.
"""

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.cli import LightningCLI
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lightning_tpauc import TPAUCMixin

TILES, SIDE = 6, 8


class Tiles(Dataset):
    """A quarter of the patients are ill, and then each of their tiles has a bright centre."""

    def __init__(self, cohort: str, patients: int, contrast: float = 1.0) -> None:
        random = torch.Generator().manual_seed(sum(cohort.encode()))
        numbers = torch.arange(patients).repeat_interleave(TILES)
        self.patients = [f"{cohort}-{number}" for number in numbers.tolist()]
        self.labels = (numbers % 4 == 0).long()
        self.images = torch.randn(len(numbers), 1, SIDE, SIDE, generator=random)
        brightness = contrast * self.labels + 0.2 * torch.randn(patients, generator=random)[numbers]
        self.images[:, :, 2:6, 2:6] += brightness[:, None, None, None]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> dict:
        patient = self.patients[row]
        return {"image": self.images[row], "label": self.labels[row], "patient": patient, "path": f"{patient}/{row}"}


class Scans(LightningDataModule):
    def __init__(self, batch_size: int = 64) -> None:
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self) -> DataLoader:
        return DataLoader(Tiles("train", 300), self.batch_size, shuffle=True)

    def val_dataloader(self) -> dict[str, DataLoader]:
        """The first loader chooses the checkpoint and the threshold."""
        cohorts = {"internal": Tiles("internal", 200), "external": Tiles("external", 100, contrast=0.7)}
        return {name: DataLoader(tiles, self.batch_size) for name, tiles in cohorts.items()}

    def test_dataloader(self) -> DataLoader:
        return DataLoader(Tiles("test", 400), self.batch_size)


class Screen(TPAUCMixin, LightningModule):
    def __init__(self, min_tpr: float = 0.8, max_fpr: float = 0.2, learning_rate: float = 0.02) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * (SIDE - 2) ** 2, 1))
        self.setup_tpauc(min_tpr=min_tpr, max_fpr=max_fpr, aggregate="mean", log_format="{stage}/{name}")

    def forward(self, image: Tensor) -> Tensor:
        return self.network(image)

    def training_step(self, batch: dict, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self.tpauc_step(self(batch["image"]), batch["label"], ids=batch["path"], groups=batch["patient"])

    validation_step = test_step = training_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.hparams["learning_rate"])


if __name__ == "__main__":
    LightningCLI(Screen, Scans, save_config_callback=None)
