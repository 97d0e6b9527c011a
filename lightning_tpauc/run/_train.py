"""``train``, and what the other commands do with a checkpoint."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._noise import hide_noise
from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.run._command import RunCLI
from lightning_tpauc.run._folds import train_folds
from lightning_tpauc.run._frames import Frames, name_frame
from lightning_tpauc.run._predictions import PredictionWriter
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._training import Training

Config = str | Path | Mapping[str, Any]


def _option(key: str, value: Any, frames: Frames) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, pd.DataFrame):
            return name_frame(item, frames)
        if isinstance(item, os.PathLike) or hasattr(item, "tolist"):
            return os.fspath(item) if isinstance(item, os.PathLike) else item.tolist()
        raise ValueError(
            f"`{key}` must be what a YAML file can hold, since the run saves its config, and not a "
            f"{type(item).__name__}. Save data to a file, and name a class as {{'class_path': 'module.Name'}}."
        )

    text = json.dumps(value, default=plain, ensure_ascii=False)
    return f"--{key}={parsed if isinstance(parsed := json.loads(text), str) else text}"


def _words(config: Config | Sequence[Config], frames: Frames) -> list[str]:
    if isinstance(config, str | Path):
        return ["--config", str(config)]
    if not isinstance(config, Mapping):
        return [word for part in config for word in _words(part, frames)]
    own = [_option(key, value, frames) for key, value in config.items() if key != "extends"]
    return _words(config.get("extends", ()), frames) + own


def train(config: Config | Sequence[Config] | Training = (), overrides: Mapping[str, Any] | Sequence[str] = ()) -> Run:
    """Train a model in a folder of its own, as ``lightning-tpauc fit`` does, and return the run.

    Args:
        config: A preset's name, a YAML file or a dict of what that would hold; or a list of them, which stack.
        overrides: Options that win over it, by their dotted names; or the words of a command line. A table's
            ``data.source.path`` may be a DataFrame.

    Examples:
        >>> run = train("digits", {"trainer.max_epochs": 1, "trainer.enable_progress_bar": False, "run_name": "first"})
        >>> run.checkpoint.name
        'best.ckpt'
    """
    with warnings.catch_warnings(), ExitStack() as cleanup:
        hide_noise()
        if isinstance(config, Training):  # `compare` builds its hundreds of runs without parsing each
            config.fit()
            return Run(config.folder, training=config)
        if isinstance(overrides, str):
            raise TypeError('`overrides` must be a dict such as {"trainer.max_epochs": 5}, or a list of words.')
        frames: Frames = {}
        words = _words(config, frames) + (_words(overrides, frames) if isinstance(overrides, Mapping) else [*overrides])
        cli = RunCLI("fit", words, frames)
        if not cli.folds:
            return _fit(cli)
        run = train_folds(cli, cleanup, _fit)
        if cli.config.then_test:
            places = [f"--ckpt_path={run.checkpoint}", f"--trainer.default_root_dir={run.folder}"]
            run.evaluations |= {"test": found} if (found := apply("test", places, cli.datamodule)[1]) else {}
        return run


def _fit(cli: RunCLI) -> Run:
    with ExitStack() as cleanup:
        run = train(training := cli.training(cleanup))
        if cli.saved_config.unused:
            rank_zero_warn("The run had already ended, so the new settings were not used. Raise --trainer.max_epochs.")
        if cli.config.then_test and training.best and training.best.best_model_path:
            training.trainer.test(cli.model, cli.datamodule, training.best.best_model_path, verbose=False)
        run.evaluations = {stage: found for stage, found in cli.evaluator.evaluations.items() if stage == "test"}
        return run


def apply(command: str, arguments: Sequence[str], data: LongTailDataModule | None = None) -> tuple[Path, Any]:
    """Validate, test or predict. Returns the new folder, and the evaluation or the writer of the predictions."""
    with ExitStack() as cleanup:
        hide_noise()
        cli = RunCLI(command, arguments, data=data)
        training = cli.training(cleanup)
        trainer, common = training.trainer, {"datamodule": cli.datamodule, "ckpt_path": training.start}
        if command != "predict":
            getattr(trainer, command)(cli.model, **common, weights_only=True, verbose=False)
            return training.folder, cli.evaluator.evaluations.get("test" if command == "test" else "val")
        writer = PredictionWriter(
            Path(cli.config.out or training.folder / "predictions.csv").absolute(), cli.config.deploy
        )
        trainer.callbacks.append(writer)  # type: ignore[attr-defined]
        trainer.predict(cli.model, **common, weights_only=True, return_predictions=False)  # type: ignore[arg-type]
        return training.folder, writer
