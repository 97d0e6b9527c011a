"""The folder of a run, new or continued, and the config.yaml in it."""

import hashlib
import itertools
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only

from lightning_tpauc._files import write_text
from lightning_tpauc._outputs import keep_a_copy, timestamped
from lightning_tpauc._slurm import slurm_job, was_requeued
from lightning_tpauc._terminal import shown
from lightning_tpauc._types import Options
from lightning_tpauc.models._fitted import NETWORK
from lightning_tpauc.run._arguments import config_text
from lightning_tpauc.run._checkpoints import checkpoints_in, run_of, saved_settings
from lightning_tpauc.run._spec import RunSpec

# After a change in any of these, a new validation value cannot be compared with the best so far.
_WHAT_IS_MEASURED = {
    "model": ("min_tpr", "max_fpr", "labels", "left_out"),
    "data": (
        "positive_classes",
        "positive_threshold",
        "negative_classes",
        "unmeasured_classes",
        "one_vs_rest",
        "imbalance",
        "imbalance_ratio",
        "val_share",
        "test_share",
        "seed",
        "fold",
    ),
    "checkpoint": ("monitor", "mode"),
}


def is_first_process() -> bool:
    """Say whether this process will be rank 0. Before the Trainer starts, Lightning takes each node's first for it."""
    return rank_zero_only.rank == 0 and os.environ.get("NODE_RANK", "0") == "0"  # type: ignore[attr-defined]


def make_folder(root: Path, name: str, *, reuse: bool) -> Path:
    """Create ``root/name``. Unless it may be reused, a number is added until the name is a new one."""
    for number in itertools.count(1):
        folder = root / (name if number == 1 else f"{name}-{number}")
        try:
            root.mkdir(parents=True, exist_ok=True)
            if folder.exists() and not reuse:
                continue
            folder.mkdir(exist_ok=reuse)
            return folder
        except OSError as error:
            if not (isinstance(error, FileExistsError) and folder.is_dir()):  # else another run was quicker
                raise OSError(
                    f"Cannot create the run's folder in {root}: {error.strerror}. Choose another with "
                    "--trainer.default_root_dir."
                ) from None
    raise AssertionError


def claim(folder: Path) -> BaseFileLock:
    """Return the held lock of a run's folder. The system frees it when the process ends, however it ends."""
    lock = FileLock(folder / ".lock")
    try:
        with suppress(Timeout):
            lock.acquire(blocking=False)
        if isinstance(lock, SoftFileLock):  # filelock's stand-in for `flock` is a marker that outlives a killed job
            lock.release()
            raise NotImplementedError
    except (NotImplementedError, OSError):
        warnings.warn(f"{folder} cannot be locked, so take care not to start this run twice.", stacklevel=1)
        return lock
    if not lock.is_locked:
        raise ValueError(
            f"Another process is training in {shown(folder)}. Wait until it ends, or choose another folder."
        )
    return lock


class Place(NamedTuple):
    """Where a command writes, and the checkpoint that it starts from."""

    folder: Path
    start: str | None


def _measures(settings: Options) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for group, names in _WHAT_IS_MEASURED.items():
        options = settings.get(group, {})
        found |= {f"{group}.{name}": options.get("init_args", options).get(name) for name in names}
    return found | {"folds": settings.get("folds"), "members": settings["members"]}


def _changed_measures(spec: RunSpec, folder: Path) -> list[str]:
    """Return the settings that decide what is measured and differ from those of the run in ``folder``."""
    if not (folder / "config.yaml").is_file():
        return []
    old, new = _measures(saved_settings(folder)), _measures(spec.settings())
    if old["members"] != [NETWORK] and set(old["members"]) <= set(new["members"]):  # a blend may grow
        del new["members"]
    return [name for name in new if new[name] != old[name]]


def _continued(spec: RunSpec, name: str) -> Place:
    """Resume from a folder's last checkpoint, if it has one."""
    folder = spec.root / name
    if checkpoints_in(folder) and (changed := _changed_measures(spec, folder)):
        raise ValueError(f"The run {folder} exists with another {changed[0]}. Choose another --run_name.")
    last = folder / "checkpoints" / "last.ckpt"
    resumes = last.is_file() and (was_requeued() or not spec.start)
    if is_first_process():
        make_folder(spec.root, name, reuse=True)
    return Place(folder, str(last) if resumes else spec.start)


def _new(spec: RunSpec, name: str) -> Place:
    """Only the first process makes a folder, and it tells the others."""
    return Place(make_folder(spec.root, name, reuse=False) if is_first_process() else spec.root / ".unused", spec.start)


def new_place(spec: RunSpec) -> Place:
    """Return a folder that no run has yet."""
    return _new(spec, timestamped(spec.name))


def _job_name(spec: RunSpec) -> str:
    """A requeued job has its old id, and one job may hold several runs."""
    digest = hashlib.sha256(f"{config_text(spec.settings())}{spec.start}".encode()).hexdigest()[:8]
    return f"{spec.name}-job-{slurm_job()}-{digest}"


def place_of(spec: RunSpec, command: str) -> Place:
    """Find or create the folder of a command."""
    earlier = run_of(spec.start) if spec.start else None
    if command != "fit":
        return _new(spec, f"{earlier.name if earlier else timestamped(spec.name)}-{command}")
    if spec.run_name:
        return _continued(spec, spec.run_name)
    if earlier and Path(spec.start or "").name == "last.ckpt" and not _changed_measures(spec, earlier):
        return Place(earlier, spec.start)
    if not slurm_job():
        return new_place(spec)
    name = _job_name(spec)
    if not was_requeued():
        return _new(spec, name)
    if (spec.root / f"{name}-2").exists():
        raise ValueError(f"This job has started {name} twice. Tell the two apart with --run_name.")
    return _continued(spec, name)


class SavedConfig(Callback):
    """Replaces the config of a resumed run only once it trains, so that a refused resumption changes nothing."""

    def __init__(self, spec: RunSpec) -> None:
        self._text = config_text(spec.settings())
        self._pending: Path | None = None

    def keep_in(self, folder: Path) -> None:
        """Write the config now if the run is new, and else before its next step."""
        path = folder / "config.yaml"
        if not path.is_file():
            write_text(path, self._text)
        elif path.read_bytes() != self._text.encode():
            self._pending = path

    @property
    def unused(self) -> bool:
        """Whether the run has new settings and has not trained a step with them."""
        return self._pending is not None

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        self.replace_pending()

    def replace_pending(self) -> None:
        """Make the new settings the run's, and keep the earlier ones beside them."""
        if self._pending is not None:
            keep_a_copy(self._pending)
            write_text(self._pending, self._text)
            self._pending = None
