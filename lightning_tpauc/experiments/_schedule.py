"""Handing runs to workers. A lock on a file claims a run, so machines that share the folder share the work."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import BaseFileLock, FileLock, Timeout
from loky import ProcessPoolExecutor
from tqdm import tqdm

from lightning_tpauc._terminal import can_redraw, hide_noise
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.experiments._runs import RunFolder, Trial
from lightning_tpauc.experiments._study import Outcomes, Study
from lightning_tpauc.experiments._train import carry_out

_epochs_done: Any = None  # in a worker's process: the counter that its parent reads

_POLL_SECONDS = 0.5
_BAR = "{percentage:3.0f}% |{bar}| {n_fmt}/{total_fmt} epochs [{elapsed}, {remaining} left]"


def _quietly(run: Trial, folder: Path, gpu: int | None, report: Callable[[int], None]) -> list[str]:
    before = logging.root.manager.disable
    logging.disable(logging.INFO)  # Lightning would announce the hardware for each of hundreds of runs
    try:
        with warnings.catch_warnings():
            hide_noise()
            return carry_out(run, RunFolder(folder), gpu, report)
    finally:
        logging.disable(before)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _start_process(counter: Any, threads: int, gpu: int | None) -> None:
    global _epochs_done
    _epochs_done = counter
    torch.set_num_threads(threads)
    if gpu is None:  # or a CUDA build of torch looks for a driver in every optimiser step
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent deals with it
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _in_process(run: Trial, folder: Path, gpu: int | None) -> list[str]:
    return _quietly(run, folder, gpu, lambda epochs: setattr(_epochs_done, "value", epochs))


class Worker:
    """Carries out one run at a time in this process.

    Attributes:
        epochs_done: Of the current run.
    """

    def __init__(self, gpu: int | None) -> None:
        self.gpu = gpu
        self.epochs_done: Any = multiprocessing.RawValue("q")

    def start(self, run: Trial, folder: Path, on_epoch: Callable[[], None]) -> "Future[list[str]]":
        """Return the future warnings of a run. ``on_epoch`` is called only where the run blocks the caller."""

        def report(epochs: int) -> None:
            self.epochs_done.value = epochs
            on_epoch()

        future: Future[list[str]] = Future()
        try:
            future.set_result(_quietly(run, folder, self.gpu, report))
        except Exception as error:
            future.set_exception(error)
        return future

    def stop(self) -> None:
        """Free what the worker holds. It can be started again."""


class ProcessWorker(Worker):
    """Carries out one run at a time in a process of its own, so that even a crash costs only that run."""

    def __init__(self, gpu: int | None, threads: int) -> None:
        super().__init__(gpu)
        self._threads = threads
        self._pool: ProcessPoolExecutor | None = None

    def start(self, run: Trial, folder: Path, on_epoch: Callable[[], None]) -> "Future[list[str]]":
        try:
            return self._submit(run, folder)
        except BrokenExecutor:  # the process died while it was idle
            self.stop()
            return self._submit(run, folder)

    def _submit(self, run: Trial, folder: Path) -> "Future[list[str]]":
        if self._pool is None:
            context = multiprocessing.get_context("spawn")  # neither CUDA nor OpenMP survives a fork
            self._pool = ProcessPoolExecutor(
                1, context=context, initializer=_start_process, initargs=(self.epochs_done, self._threads, self.gpu)
            )
        return self._pool.submit(_in_process, run, folder, self.gpu)

    def stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)  # every file is written atomically
            self._pool = None


def make_workers(jobs: int | None, gpus: Sequence[int]) -> list[Worker]:
    """Return ``jobs`` workers, dealt over the GPUs or the cores. By default one for each, but at most 8 on the CPU."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    jobs = jobs or len(gpus) or min(cores, 8)  # each holds its own copy of torch and of the data
    if jobs == 1 and not gpus:  # on a GPU a failure can spoil the process, which must then be one that can be replaced
        return [Worker(None)]
    return [ProcessWorker(gpus[job % len(gpus)] if gpus else None, max(1, cores // jobs)) for job in range(jobs)]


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
