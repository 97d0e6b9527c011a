"""Handing runs to workers. A lock on a file claims a run, so machines that share the folder share the work."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import NamedTuple

from filelock import BaseFileLock, FileLock, Timeout
from tqdm import tqdm

from lightning_tpauc._shell import can_redraw
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.experiments._runs import Trial
from lightning_tpauc.experiments._study import Outcomes, Study
from lightning_tpauc.experiments._workers import Worker

_POLL_SECONDS = 0.5
_BAR = "{percentage:3.0f}% |{bar}| {n_fmt}/{total_fmt} epochs [{elapsed}, {remaining} left]"


class Task(NamedTuple):
    """A run, the epoch that it will start from, and whether it must wait for its warm-up."""

    run: Trial
    first_epoch: int
    waits: bool


def _with_shared_warmups(runs: Sequence[Trial], outcomes: Outcomes) -> list[Task]:
    """Put each warm-up that several runs have in common before the first of them."""
    users = Counter(run.warmup.key for run in runs if run.warmup)
    tasks: dict[str, Task] = {}
    for run in runs:
        warmup = run.warmup
        if warmup and outcomes.folder.is_done(warmup):
            tasks[run.key] = Task(run, warmup.epochs, False)
        elif warmup and users[warmup.key] > 1 and warmup.key not in outcomes.errors:
            tasks.setdefault(warmup.key, Task(warmup, 0, False))
            tasks[run.key] = Task(run, warmup.epochs, True)
        else:
            tasks[run.key] = Task(run, 0, False)
    return list(tasks.values())


class _Claim(NamedTuple):
    task: Task
    lock: BaseFileLock
    future: "Future[list[str]]"


class Scheduler:
    """Makes the runs that the studies lack, and shows the progress.

    Args:
        studies: What to run.
        outcomes: What has been run. It gains the errors of the runs that fail.
        workers: Where to run.
        on_finished: Hears of each run that this process made.
    """

    def __init__(
        self,
        studies: Sequence[Study],
        outcomes: Outcomes,
        workers: Sequence[Worker],
        on_finished: Callable[[Trial], None],
    ) -> None:
        self._open = [(study, seed) for study in studies for seed in study.seeds]
        self._studies, self._outcomes, self._workers, self._on_finished = studies, outcomes, workers, on_finished
        self._claims: dict[Worker, _Claim] = {}
        self._started: dict[Worker, Task] = {}
        self._epochs_left: dict[tuple[int, int], int] = {}
        self._said: set[str] = set()

    def _tasks(self) -> Iterator[Task]:
        """Yield what is left, in order, and note each seed's epochs as it is reached."""
        for study, seed in list(self._open):
            runs, later = study.remaining(seed, self._outcomes)
            tasks = _with_shared_warmups(runs, self._outcomes)
            self._epochs_left[id(study), seed] = later + sum(task.run.epochs - task.first_epoch for task in tasks)
            if not tasks:
                self._open = [pair for pair in self._open if pair[0] is not study or pair[1] != seed]
            yield from tasks

    def _claim_next(self, worker: Worker) -> None:
        mine = {claim.task.run.key for claim in self._claims.values()}
        for task in self._tasks():
            if task.waits or task.run.key in mine:
                continue
            # The system frees the lock of a process that dies, so an interrupted run is never stuck.
            lock = FileLock(self._outcomes.folder.path / "locks" / task.run.key)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            if self._outcomes.is_settled(task.run):  # another machine finished it a moment ago
                lock.release()
                continue
            worker.epochs_done.value, self._started[worker] = task.first_epoch, task
            try:
                future = worker.start(task.run, self._outcomes.folder.path, self._show_progress)
            except BaseException:
                lock.release()
                raise
            self._claims[worker] = _Claim(task, lock, future)
            return

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            tqdm.write(f"warning: {printable(message)}", file=sys.stderr)

    def _collect(self, worker: Worker) -> None:
        task, lock, future = self._claims.pop(worker)
        del self._started[worker]
        lock.release()
        try:
            messages = future.result()
        except Exception as error:
            if isinstance(error, BrokenExecutor) or worker.gpu is not None:  # a CUDA error outlasts its run
                worker.stop()
            if isinstance(error, BrokenExecutor):
                error = RuntimeError("its process died, perhaps for lack of memory; a lower --jobs needs less")
            self._outcomes.errors[task.run.key] = " ".join(f"{type(error).__name__}: {error}".split())
            messages = [f"A run failed, and the others go on: {self._outcomes.errors[task.run.key]}"]
        else:
            self._on_finished(task.run)
        for message in messages:
            self._say_once(message)

    def _show_progress(self) -> None:
        under_way = sum(
            min(worker.epochs_done.value, task.run.epochs) - task.first_epoch for worker, task in self._started.items()
        )
        done = self._bar.total - sum(self._epochs_left.values()) + under_way
        self._bar.update(min(max(done - self._bar.n, 0), self._bar.total - self._bar.n))

    def run(self, show_progress: bool) -> None:
        """Return when every run has finished or failed, here or on another machine."""
        (self._outcomes.folder.path / "locks").mkdir(parents=True, exist_ok=True)
        idle = not list(self._tasks())
        self._bar = tqdm(
            total=sum(self._epochs_left.values()),
            bar_format=_BAR,
            smoothing=0,
            miniters=0,
            mininterval=0.5,
            disable=idle or not show_progress or not can_redraw(sys.stderr),
        )
        try:
            while self._open or self._claims:
                for worker in self._workers:
                    if worker not in self._claims:
                        self._claim_next(worker)
                self._show_progress()
                if self._claims:
                    wait([claim.future for claim in self._claims.values()], _POLL_SECONDS, FIRST_COMPLETED)
                elif self._open:  # what is left is with other machines
                    time.sleep(_POLL_SECONDS)
                for worker in [worker for worker, claim in self._claims.items() if claim.future.done()]:
                    self._collect(worker)
        finally:
            self._bar.close()
            for worker in self._workers:
                worker.stop()
            for claim in self._claims.values():
                claim.lock.release()
        if not self._outcomes.errors:
            for study in self._studies:
                for warmup in study.warmups():
                    self._outcomes.folder.file(warmup, "ckpt").unlink(missing_ok=True)
