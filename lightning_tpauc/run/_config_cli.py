"""The LightningCLI that every command with a config is built on."""

from collections.abc import Sequence
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lightning_tpauc._shell import PROGRAM, HelpWanted
from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.module import TPAUCClassifier
from lightning_tpauc.run._parser import add_shared_options, parse, short_errors

HELP = {"-h", "--help", "--help_all"}
_COUNTS = (
    "trainer.max_epochs",
    "trainer.devices",
    "trainer.check_val_every_n_epoch",
    "trainer.accumulate_grad_batches",
)


def _check_counts(config: Namespace) -> None:
    """Refuse what Lightning would divide by, or would quietly train nothing with."""
    for key in _COUNTS:
        if str(config[key]) == "0":
            raise ValueError(f"`{key}` must be at least 1, got 0.")
    if not 0 <= config.seed_everything < 2**32:
        raise ValueError(f"`seed_everything` must be from 0 to 2^32 - 1, got {config.seed_everything}.")


class ConfigOnlyCLI(LightningCLI):
    """Parses a config, and builds its model and data."""

    datamodule: LongTailDataModule
    model: TPAUCClassifier
    folds_help = "Train this many folds, and make the run their ensemble. It writes the out-of-fold scores."

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        self.command, self.arguments = command, arguments
        super().__init__(
            TPAUCClassifier,
            LongTailDataModule,
            save_config_callback=None,
            trainer_defaults={"default_root_dir": "runs", "log_every_n_steps": 10, "enable_model_summary": False},
            seed_everything_default=0,
            parser_kwargs={"prog": f"{PROGRAM} {command}", "exit_on_error": False},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,  # the classifier stores plain hyperparameters by itself
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_shared_options(parser, self.folds_help)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if HELP & set(self.arguments):
            raise HelpWanted(parser, "--help_all" in self.arguments)
        self.config = parse(parser, self.arguments)
        _check_counts(self.config)

    def instantiate_classes(self) -> None:
        with short_errors(self.parser):
            super().instantiate_classes()
        self.datamodule.suit(self.model)

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        return None
