"""Fitting every member on every fold: as jobs side by side, or on all the processes that a network spans."""

import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy, Strategy

from lightning_tpauc._ranks import rank
from lightning_tpauc._slurm import slurm_job
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.members._problem import FittedMember
from lightning_tpauc.models._fitted import NETWORK
from lightning_tpauc.module._classifier import TPAUCClassifier
from lightning_tpauc.module._scoring import Scorer
from lightning_tpauc.run._jobs import Executor, Job, JobDied, jobs_that_fit
from lightning_tpauc.run._members import WholeMembers
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._training import Interrupted

Train = Callable[[RunSpec], Run]
Members = Callable[[Path], WholeMembers | None]  # from the run's folder
# The inputs' numbers, below which starting the workers takes longer than they save.
_FEWEST_FOR_NETWORKS, _FEWEST_FOR_TREES = 15_000, 5_000_000


class Network(NamedTuple):
    """A fold's best checkpoint, and its scores of the rows that it leaves out."""

    checkpoint: Path
    scores: np.ndarray


class Fitted(NamedTuple):
    """Each fold's network and the other members, with the processes' ``strategy`` and the ``folder`` that all know."""

    networks: list[Network]
    members: dict[str, FittedMember]
    strategy: Strategy
    folder: Path


def _fold_spec(spec: RunSpec, data: LongTailDataModule, folder: Path, fold: int) -> RunSpec:
    return replace(
        spec,
        trainer=spec.trainer.with_options(default_root_dir=str(folder)),
        data=replace(spec.data.with_options(fold=data.fold and list(data.fold)), built=data),
        wandb=replace(spec.wandb, group=spec.wandb.group or folder.name),
        folds=None,
        members=(NETWORK,),
        run_name=f"fold-{fold}",
        then_test=False,
        output="fold",
        draws=False,
    )


def _network_of(run: Run, data: LongTailDataModule) -> Network:
    assert run.training is not None
    return Network(run.checkpoint, run.training.scores(Scorer(run.predictor), data.val_dataloader()))


def _train_alone(train: Train, spec: RunSpec, gpu: int | None) -> Network:
    options: dict[str, Any] = {"enable_progress_bar": False}
    if gpu is not None:
        options["devices"] = [gpu]
    return _network_of(train(replace(spec, trainer=spec.trainer.with_options(**options))), spec.data.built)


def _on_all_processes(
    spec: RunSpec, of_folds: Sequence[LongTailDataModule], folder: Path, train: Train, members_in: Members
) -> Fitted:
    """The networks go first, since they start or join the other processes. Those then share the other members."""
    networks = []
    for fold, data in enumerate(of_folds):
        run = train(_fold_spec(spec, data, folder, fold))
        assert run.training is not None
        strategy, folder = run.training.trainer.strategy, run.training.folder.parent
        networks.append(_network_of(run, data))
    members = members_in(folder)
    if members is None:
        return Fitted(networks, {}, strategy, folder)
    jobs = members.missing(trees=False) | members.missing(trees=True)
    parts = strategy.broadcast(list(jobs))
    # A round at a time, so that no process waits for longer than one job takes.
    for start in range(0, len(parts), strategy.world_size):  # type: ignore[attr-defined]
        turn = parts[start : start + strategy.world_size]  # type: ignore[attr-defined]
        own = {part: jobs[part](None) for part in turn[rank(None) :][:1]}
        for done in gather_objects(own, None):
            for part, member in done.items() if strategy.is_global_zero else ():
                members.keep(part, member)
    return Fitted(networks, members.finished() if strategy.is_global_zero else {}, strategy, folder)


def _default_jobs(spec: RunSpec, data: LongTailDataModule) -> int:
    """Workers are started unasked only where they gain, and where no code of the user's would run in them."""
    if spec.model.kind is not TPAUCClassifier:
        return 1
    numbers = len(data.plan().pooled_rows()) * int(np.prod(data.input_shape))
    fewest = _FEWEST_FOR_NETWORKS if NETWORK in spec.members else _FEWEST_FOR_TREES
    is_ours = type(data) is LongTailDataModule and type(data.source).__module__.startswith("lightning_tpauc.")
    is_ours &= not hasattr(data.source, "dataset")
    if numbers < fewest or not is_ours or slurm_job() or multiprocessing.parent_process():
        return 1
    return jobs_that_fit([], 4 * numbers)


def _pools(
    spec: RunSpec, data: LongTailDataModule, networks: dict[Any, Job], trees: dict[Any, Job]
) -> list[tuple[int, list[int], dict[Any, Job]]]:
    """Return the size, the GPUs and the jobs of each pool of workers."""
    cores = spec.jobs or _default_jobs(spec, data)
    if spec.scheduler or spec.devices[0].type == "cpu":
        return [(cores, [], networks | trees)]
    gpus = []
    if spec.uses_cuda and not isinstance(spec.trainer.options["devices"], list):
        gpus = list(range(torch.cuda.device_count()))
    size = spec.jobs or (len(gpus) if cores > 1 else 1) or 1
    return [(size, gpus if size > 1 else [], networks), (cores, [], trees)]


def _side_by_side(
    spec: RunSpec, of_folds: Sequence[LongTailDataModule], folder: Path, train: Train, members_in: Members
) -> Fitted:
    members, of_networks, networks, deaths = members_in(folder), {}, {}, []
    for fold, data in enumerate(of_folds if NETWORK in spec.members else ()):
        data.settle()
        of_networks[fold] = partial(_train_alone, train, _fold_spec(spec, data, folder, fold))

    def fit_here(part: Any, job: Job) -> None:
        members.keep(part, job(None))  # type: ignore[union-attr, arg-type]

    # The last digits of a linear fit follow the number of threads, so it stays in this process whatever `jobs` is.
    here = [partial(fit_here, *item) for item in members.missing(trees=False).items()] if members else []
    for size, gpus, jobs in _pools(spec, of_folds[0], of_networks, members.missing(trees=True) if members else {}):  # type: ignore[arg-type]
        with Executor(
            min(size, len(jobs)) or 1, gpus, spec.scheduler if jobs else None, spec.shows_progress
        ) as executor:
            for place, outcome in executor.results(list(jobs.values()), meanwhile=here):
                part = list(jobs)[place]
                if isinstance(outcome, JobDied):
                    deaths.append(outcome)
                elif isinstance(outcome, Exception):
                    raise outcome
                elif isinstance(outcome, Network):
                    networks[part] = outcome
                elif members:
                    members.keep(part, outcome)
        here = []
    if deaths:
        raise OSError(
            f"{len(deaths)} of the run's jobs failed: {deaths[0]}. The others are kept for --run_name {folder}."
        )
    return Fitted(
        [networks[fold] for fold in of_networks], members.finished() if members else {}, SingleDeviceStrategy(), folder
    )


def fit_all(
    spec: RunSpec, of_folds: Sequence[LongTailDataModule], folder: Path, train: Train, members_in: Members
) -> Fitted:
    """Fit what is missing of a run, with a DataModule for each fold."""
    fit = _on_all_processes if NETWORK in spec.members and spec.spans_processes else _side_by_side
    try:
        return fit(spec, of_folds, folder, train, members_in)
    except Interrupted as stop:
        raise Interrupted(stop.code, stop.folder.parent) from None
