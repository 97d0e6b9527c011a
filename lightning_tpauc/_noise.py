"""The messages of Lightning and jsonargparse that the command line hides."""

import logging
import warnings


def hide_noise() -> None:
    """Silence what a user of this program can do nothing about."""
    for message in (
        ".*does not have many workers",
        ".*LeafSpec.* is deprecated",
        "Checkpoint directory .* exists and is not empty",
        "The number of training batches .* is smaller than the logging interval",
        "Be aware that when using `ckpt_path`, callbacks used to create the checkpoint",
        "Couldn't infer the batch indices",
        r"Using DistributedSampler with the dataloaders",
        "It is recommended to use `self.log.*tpauc.*sync_dist=True",
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", r"\s*(By default only one Jsonargparse|``instantiate_classes`` was deprecated)")
    warnings.filterwarnings("ignore", r"The '\w+' attribute with value .* `Field\(\)`")  # of pydantic, about wandb
    for package in ("lightning.pytorch", "pytorch_lightning"):  # the one that is imported last does the logging
        logging.getLogger(f"{package}.utilities.rank_zero").addFilter(_is_worth_showing)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    return not any(
        noise in record.getMessage()
        for noise in ("Tip: ", "TPU available", "estimate number of stepping", "`Trainer.fit` stopped")
    )
