"""An epoch of ``fit`` on CIFAR-10-LT-1, with the preset's callbacks, against two plain loops."""

import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Callback
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from benchmarks.measure import COMPARISON, NOT_RUN, compared, is_tiny, print_table, seconds, sized
from lightning_tpauc import TPAUCLoss, train
from lightning_tpauc._terminal import hide_noise
from lightning_tpauc.callbacks import TPAUCReport
from lightning_tpauc.data import LongTailDataModule, StratifiedSampler
from lightning_tpauc.models import ResNet20
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._spec import RunSpec

EPOCHS = 4  # of which the first only warms up


class PlainLoop:
    """The same network, optimiser and validation pass, without Lightning."""

    def __init__(self, train: Iterable[Any], val: list[Any], device: str) -> None:
        self.train, self.val, self.device = train, val, device
        self.network = ResNet20().to(device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), 1e-3, foreach=True)
        self.loss = TPAUCLoss(detach_weights=True, normalize_weights=True)
        self.seconds: list[float] = []

    def epoch(self) -> None:
        start = time.perf_counter()
        self.network.train()
        for images, target in self.train:
            with torch.autocast("cuda", torch.bfloat16, enabled=self.device != "cpu"):
                logits = self.network(images.to(self.device, memory_format=torch.channels_last))
            self.optimizer.zero_grad()
            self.loss(logits, target.to(self.device)).backward()
            self.optimizer.step()
        with torch.inference_mode():
            self.network.eval()
            torch.cat([self.network(images) for images, _ in self.val]).cpu()
        self.seconds.append(time.perf_counter() - start)


class Stopwatch(Callback):
    """Times each of the Trainer's epochs with its validation and checkpoints, and runs the plain loop between them."""

    def __init__(self, peer: PlainLoop) -> None:
        self.peer, self.seconds, self.start = peer, [], None

    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        self.drawing = _time_hooks(next(each for each in trainer.callbacks if isinstance(each, TPAUCReport)))
        trainer.callbacks = sorted(trainer.callbacks, key=lambda each: each is not self)  # so that it goes first

    def on_train_epoch_start(self, *_: Any) -> None:
        self.on_train_end()
        self.peer.epoch()
        self.start = time.perf_counter()

    def on_train_end(self, *_: Any) -> None:
        if self.start is not None:
            self.seconds.append(time.perf_counter() - self.start)


class PerImage(torch.utils.data.Dataset):
    """The usual way: each image is augmented by itself."""

    transform = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])

    def __init__(self, images: torch.Tensor, target: torch.Tensor) -> None:
        self.images, self.target = images, target

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.transform(self.images[row]), self.target[row]


def _preset(root: str, device: str, folder: str, *options: str) -> RunSpec:
    places = [f"--data.source.root={root}", f"--trainer.default_root_dir={folder}", f"--trainer.accelerator={device}"]
    tiny = ["--data.imbalance=none", "--data.batch_size=32", "--trainer.max_epochs=2"] * is_tiny()
    arguments = ["--config=cifar10-lt-1", "--trainer.enable_progress_bar=false", *places, *tiny, *options]
    return parse_command("fit", Arguments.of((), arguments)).spec


def _peer(data: LongTailDataModule, device: str) -> PlainLoop:
    ready, val = (
        [(images.to(device, memory_format=torch.channels_last), target) for images, target in loader]
        for loader in (data.train_dataloader(), data.val_dataloader())
    )
    if device == "cpu" and not is_tiny():
        return PlainLoop(ready, val, device)
    split = data.train_dataloader().dataset
    target = torch.from_numpy(split.target)
    images, sampler = split.source.load(split.rows).cpu(), StratifiedSampler(target, data.batch_size)
    usual = DataLoader(PerImage(images, target), data.batch_size, sampler=sampler, num_workers=sized(4, 0))
    return PlainLoop(usual, val, device)


def rows(root: str | None, device: str) -> Iterator[list[str]]:
    ours = peer = pictures = None
    if root is not None:
        hide_noise()
        with tempfile.TemporaryDirectory() as folder:
            spec = _preset(root, device, folder, f"--trainer.max_epochs={sized(EPOCHS, 2)}")
            watch = Stopwatch(_peer(spec.data.build(), device))
            train(replace(spec, watchers=(watch,)))
        ours, peer = (statistics.median(times[1:]) for times in (watch.seconds, watch.peer.seconds))
        pictures = sum(watch.drawing) / (sum(watch.seconds) - sum(watch.drawing))
    if device == "cpu":
        yield compared("a `fit` epoch", ours, "a bare loop over ready tensors", peer)
    else:
        yield compared("a `fit` epoch", ours, "a DataLoader with per-image transforms", peer)
    if pictures is not None:
        yield ["of which the pictures", f"{pictures:.1%} more", "", ""]


def _time_hooks(report: TPAUCReport) -> list[float]:
    """Make every validation draw, which is the worst case, and collect the seconds that this takes."""
    report.time_share, spent = 1.0, []

    def timed(hook: Any) -> Any:
        def call(*arguments: Any) -> None:
            start = time.perf_counter()
            hook(*arguments)
            spent.append(time.perf_counter() - start)

        return call

    for name in ("on_validation_epoch_start", "on_validation_epoch_end", "on_validation_end"):
        setattr(report, name, timed(getattr(report, name)))
    return spent


def report(root: str | None, device: str) -> None:
    print_table("Training on CIFAR-10-LT-1", COMPARISON, rows(root, device))


def accuracy_rows(root: str, device: str) -> Iterator[list[str]]:
    hide_noise()
    for name, options in {"the default": [], "BCE": ["--model.objective=bce", "--model.warmup_share=0"]}.items():
        with tempfile.TemporaryDirectory() as folder:
            spec, start = _preset(root, device, folder, *options), time.perf_counter()
            training = train(spec).training
            spent, values = time.perf_counter() - start, []
            for path in (None, training.best.best_model_path):
                (logged,) = training.trainer.test(training.model, training.data, ckpt_path=path, verbose=False)
                values.append(f"{100 * logged['test_tpauc']:.1f}")
        yield [name, *values[::-1], seconds(spent)]


def report_accuracy(root: str | None, device: str) -> None:
    header = ("objective", "best checkpoint", "last epoch", "time to train")
    rows = [[NOT_RUN] * len(header)] if root is None else accuracy_rows(root, device)
    print_table("Test TPAUC(0.3, 0.3) × 100 on CIFAR-10-LT-1", header, rows)
