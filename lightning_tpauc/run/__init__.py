"""From a config through ``train`` to a ``Run``. It is the one training path."""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

__all__ = ["Run", "train"]

if TYPE_CHECKING:
    from lightning_tpauc.run._build import (
        Options,
        arguments_of,
        build_classifier,
        build_data,
        chosen_options,
        data_digest,
    )
    from lightning_tpauc.run._config_cli import ConfigOnlyCLI
    from lightning_tpauc.run._config_files import config_texts
    from lightning_tpauc.run._folds import OPTIMISM
    from lightning_tpauc.run._parser import (
        CONFIG_OPTIONS,
        CheckpointOptions,
        WandbOptions,
        option_values,
        precision_of,
        short_errors,
        uses_cuda,
    )
    from lightning_tpauc.run._predictions import PredictionWriter
    from lightning_tpauc.run._presets import preset_names
    from lightning_tpauc.run._run import Run
    from lightning_tpauc.run._saved_config import config_text
    from lightning_tpauc.run._train import apply, train
    from lightning_tpauc.run._training import Interrupted, Training, as_list, unless_present
    from lightning_tpauc.run._wandb import start_wandb
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_build": ["Options", "arguments_of", "build_classifier", "build_data", "chosen_options", "data_digest"],
            "_config_cli": ["ConfigOnlyCLI"],
            "_config_files": ["config_texts"],
            "_folds": ["OPTIMISM"],
            "_parser": [
                "CONFIG_OPTIONS",
                "CheckpointOptions",
                "WandbOptions",
                "option_values",
                "precision_of",
                "short_errors",
                "uses_cuda",
            ],
            "_predictions": ["PredictionWriter"],
            "_presets": ["preset_names"],
            "_run": ["Run"],
            "_saved_config": ["config_text"],
            "_train": ["apply", "train"],
            "_training": ["Interrupted", "Training", "as_list", "unless_present"],
            "_wandb": ["start_wandb"],
        },
    )
