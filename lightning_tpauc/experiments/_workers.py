"""Where runs are carried out: in this process, or each in a process that can die alone."""

import logging
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from pathlib import Path
from typing import Any

import torch
from loky import ProcessPoolExecutor

from lightning_tpauc._noise import hide_noise
from lightning_tpauc.experiments._runs import RunFolder, Trial
from lightning_tpauc.experiments._train import carry_out

_epochs_done: Any = None  # in a worker's process: the counter that its parent reads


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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    jobs = jobs or len(gpus) or min(cores, 8)  # each holds its own copy of torch and of the data
    if jobs == 1 and not gpus:  # on a GPU a failure can spoil the process, which must then be one that can be replaced
        return [Worker(None)]
    return [ProcessWorker(gpus[job % len(gpus)] if gpus else None, max(1, cores // jobs)) for job in range(jobs)]
