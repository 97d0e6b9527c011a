"""Training on a DataFrame in a way that leaves nothing behind: no file, no output and no change of a random state."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

from lightning.pytorch.utilities.seed import isolate_rng

from lightning_tpauc.data.sources._tabular import Table
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._stack import Arguments, Word
from lightning_tpauc.run._train import train

_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")  # which Lightning sets


@contextmanager
def _without_a_trace(verbose: bool) -> Iterator[None]:
    variables, level = {name: os.environ.get(name) for name in _SEED_VARIABLES}, logging.root.manager.disable
    logging.disable(level if verbose else max(level, logging.INFO))
    try:
        with isolate_rng(include_cuda=False):
            yield
    finally:
        logging.disable(level)
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@lru_cache(maxsize=8)
def _parsed(words: tuple[Word, ...]) -> RunSpec:
    """A search fits one config many times, and parsing it takes longer than a small fit."""
    return parse_command("fit", Arguments(list(words), "estimator")).spec


def train_in_memory(config: Any, options: Mapping[str, Any], frame: Any, roles: dict[str, Any], verbose: bool) -> Run:
    """Return a run that has no folder. ``roles`` names the frame's "label", and any "group" and "weight"."""
    fixed = {"data.source.path": "X", "data.source.label": "y", "data.positive_classes": [1], "data.test_share": 0}
    fixed |= {"trainer.enable_progress_bar": verbose, "trainer.logger": False}
    with _without_a_trace(verbose), tempfile.TemporaryDirectory() as folder:
        spec = _parsed(tuple(Arguments.of(config, fixed | dict(options)).words))
        source = Table(**spec.source_options | roles | {"path": frame})
        others = {name: value for name, value in spec.data.options.items() if name != "source"}
        data = replace(spec.data, options=others, objects={"source": source}, is_from_python=True)
        rarer = int(frame[roles["label"]].value_counts().min())
        folds = spec.folds and max(min(spec.folds, rarer), min(spec.folds, 2))  # so that each has both classes
        trainer = spec.trainer.with_options(default_root_dir=folder)
        trained = train(replace(spec, trainer=trainer, data=data, folds=folds, draws=False))
        run = Run(None)
        run.predictor, run.evaluations = trained.predictor, trained.evaluations
    return run
