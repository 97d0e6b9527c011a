"""From a config to a ``RunSpec``, and through ``train`` to a ``Run``. It is the one training path."""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

__all__ = ["Run", "train"]

if TYPE_CHECKING:
    from lightning_tpauc.run._apply import evaluate_command
    from lightning_tpauc.run._building import build_data, build_model, check_evaluation, data_digest, suit
    from lightning_tpauc.run._commands import parse_command
    from lightning_tpauc.run._config_files import config_text
    from lightning_tpauc.run._folder import make_folder
    from lightning_tpauc.run._folds import OPTIMISM
    from lightning_tpauc.run._held_out import HeldOut
    from lightning_tpauc.run._members import folded_problem, members_table
    from lightning_tpauc.run._parser import parse_spec
    from lightning_tpauc.run._parts import Options, Part
    from lightning_tpauc.run._predict import Predicted, has_no_data_config, predict_alone, predict_command
    from lightning_tpauc.run._presets import preset_names
    from lightning_tpauc.run._run import Run, configured_model
    from lightning_tpauc.run._spec import OURS, CheckpointOptions, RunSpec, WandbOptions
    from lightning_tpauc.run._stack import Config, Overrides, Stack
    from lightning_tpauc.run._train import train
    from lightning_tpauc.run._training import Interrupted, Training
    from lightning_tpauc.run._wandb import start_wandb
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_apply": ["evaluate_command"],
            "_building": ["build_data", "build_model", "check_evaluation", "data_digest", "suit"],
            "_commands": ["parse_command"],
            "_folder": ["make_folder"],
            "_folds": ["OPTIMISM"],
            "_held_out": ["HeldOut"],
            "_members": ["folded_problem", "members_table"],
            "_parser": ["parse_spec"],
            "_parts": ["Options", "Part"],
            "_predict": ["Predicted", "has_no_data_config", "predict_alone", "predict_command"],
            "_presets": ["preset_names"],
            "_run": ["Run", "configured_model"],
            "_spec": ["OURS", "CheckpointOptions", "RunSpec", "WandbOptions"],
            "_config_files": ["config_text"],
            "_stack": ["Config", "Overrides", "Stack"],
            "_train": ["train"],
            "_training": ["Interrupted", "Training"],
            "_wandb": ["start_wandb"],
        },
    )
