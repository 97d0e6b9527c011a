"""What the package adds around a small model: to a Lightning step, and in whole commands."""

import logging
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from lightning.pytorch import LightningModule, Trainer
from matplotlib.figure import Figure

from benchmarks.measure import (
    COMPARISON,
    REGION,
    compared,
    in_turn,
    print_table,
    python,
    seconds,
    sized,
)
from lightning_tpauc import TPAUCMixin, train
from lightning_tpauc._terminal import hide_noise

STEPS = 500


class Plain(LightningModule):
    """A linear model that logs its cross-entropy."""

    def __init__(self) -> None:
        super().__init__()
        self.net = torch.nn.Linear(20, 1)

    def training_step(self, batch: Any) -> torch.Tensor:
        loss = torch.nn.functional.binary_cross_entropy_with_logits(self.net(batch[0])[:, 0], batch[1].float())
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


class WithMixin(TPAUCMixin, Plain):
    def __init__(self, objective: str) -> None:
        super().__init__()
        self.setup_tpauc(**REGION, objective=objective, warmup_share=0)

    def training_step(self, batch: Any) -> torch.Tensor:
        return self.tpauc_step(self.net(batch[0])[:, 0], batch[1])


def _fit(objective: str | None) -> None:
    batch = torch.randn(128, 20), (torch.arange(128) % 4 == 0).long()
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    module = Plain() if objective is None else WithMixin(objective)
    Trainer(max_epochs=1, accelerator="cpu", **quiet).fit(module, iter([batch] * sized(STEPS, 2)))


def step_rows() -> Iterator[list[str]]:
    times = in_turn(
        *(partial(_fit, objective) for objective in (None, "bce", "tpauc", "band")), rounds=25, warm_up=False
    )
    plain, bce, *others = (spent / STEPS for spent in times)
    for name, ours in zip(("tpauc", "band"), others, strict=True):
        yield compared(f"a step with `{name}`", ours, "the mixin with `bce`", bce)
        yield compared(f"a step with `{name}`", ours, "no mixin, and torch's BCE", plain)


def _short_fit(folder: str) -> tuple[float, float]:
    """Return its seconds, and those from the start of each figure until it has been rendered."""
    begun: dict[int, float] = {}
    spent: list[float] = []
    make, save = Figure.__init__, Figure.savefig

    def timed_make(figure: Figure, *args: Any, **kwargs: Any) -> None:
        begun[id(figure)] = time.perf_counter()
        make(figure, *args, **kwargs)

    def timed_save(figure: Figure, *args: Any, **kwargs: Any) -> None:
        save(figure, *args, **kwargs)
        spent.append(time.perf_counter() - begun[id(figure)])

    with patch.object(Figure, "__init__", timed_make), patch.object(Figure, "savefig", timed_save):
        start = time.perf_counter()
        train(
            "digits",
            {"trainer.max_epochs": 2, "trainer.default_root_dir": folder, "trainer.enable_progress_bar": False},
        )
        return time.perf_counter() - start, sum(spent)


def command_rows() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        whole, drawing = map(statistics.median, zip(*(_short_fit(folder) for _ in range(sized(5, 1))), strict=True))
        yield ["two epochs of digits, through `train`", seconds(whole), f"{drawing / whole:.0%}"]
        fit = ["fit", "--config=digits", "--trainer.max_epochs=2", f"--trainer.default_root_dir={folder}"]
        (whole,) = in_turn(partial(python, "-m", "lightning_tpauc", *fit), rounds=3, warm_up=False)
        yield ["the same as a command, with its imports", seconds(whole), f"{drawing / whole:.0%}"]


def report() -> None:
    hide_noise()
    logging.disable(logging.INFO)
    try:
        print_table("A Lightning step", COMPARISON, step_rows())
        print_table("Whole commands", ("work", "time", "of which drawing"), command_rows())
    finally:
        logging.disable(logging.NOTSET)
