"""``train``: the one way from a spec to a run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from lightning_tpauc._terminal import brief_errors, hide_noise, recorded_warnings
from lightning_tpauc.run._arguments import Arguments, Config, Overrides
from lightning_tpauc.run._building import (
    build_data,
    build_model,
    seed,
    suit,
    with_what_data_says,
)
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._folds import count_folds, fit_folds
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._single import fit_single
from lightning_tpauc.run._spec import RunSpec


def train(
    config: Config | Sequence[Config] | RunSpec = (),
    overrides: Overrides = (),
    *,
    model: Callable[..., Any] | None = None,
    data: Any = None,
) -> Run:
    """Train a model as ``lightning-tpauc fit`` does, save it in a folder of its own, and return the ``Run``.

    Args:
        config: The name of a preset, a YAML file, or a dict with the same content as such a file. You can also pass a
            list of these, in which later ones override earlier ones.
        overrides: Options that override the config, as a dict with dotted names such as ``"trainer.max_epochs"``, or as
            a list of command-line arguments. For a table, ``data.source.path`` may be a DataFrame.
        model: Your own module with ``TPAUCMixin``, as its class or as a function that builds it. The ``model.*``
            options are then passed to it as arguments.
        data: Your own data: a DataModule, a DataModule class, or a Dataset of (input, label) pairs. A Dataset is split
            for you.

    Examples:
        >>> run = train("digits", {"trainer.max_epochs": 1, "trainer.enable_progress_bar": False, "run_name": "first"})
        >>> run.checkpoint.name
        'best.ckpt'
    """
    with brief_errors(), recorded_warnings() as doubts, ExitStack() as cleanup:
        hide_noise()
        if not isinstance(config, RunSpec):
            config = parse_command("fit", Arguments.of(config, overrides), model=model, data=data).spec
        spec = with_what_data_says(replace(config, doubts=doubts))
        seed(spec)
        module, datamodule = build_model(spec.model), build_data(spec.data)
        if module.tpauc_state.aggregate and not spec.evaluation.aggregate:
            spec = replace(spec, evaluation=replace(spec.evaluation, aggregate=module.tpauc_state.aggregate))
        suit(datamodule, module, spec)
        if folds := count_folds(spec, datamodule, module):
            trained = fit_folds(spec, datamodule, module, folds, train, cleanup)
        else:
            trained = fit_single(spec, module, datamodule, cleanup)
    run = Run(trained.folder, training=trained.training, make=spec.model.build, spec=spec)
    run.evaluations = trained.evaluations
    return run
