"""Independent jobs side by side, on joblib: the folds and the members of a run, and the trials of a comparison."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import joblib
import psutil
from joblib.externals.loky import get_reusable_executor
from tqdm import tqdm

from lightning_tpauc._importing import needs_extra
from lightning_tpauc._terminal import can_redraw, hide_noise

Job = Callable[[int | None], object]  # is told its CUDA device, if it has one
_BYTES_OF_A_WORKER = 1 << 30  # for its libraries
_COPIES_OF_THE_DATA = 4  # that a job may hold at once


def jobs_that_fit(gpus: Sequence[int], data_bytes: int = 0) -> int:
    """Return one for each GPU, or else for each core that the free memory allows."""
    if gpus:
        return len(gpus)
    room = psutil.virtual_memory().available // (_BYTES_OF_A_WORKER + _COPIES_OF_THE_DATA * data_bytes)
    return max(1, min(joblib.cpu_count(), room))


class _Done(NamedTuple):
    place: int
    outcome: object
    warnings: list[str]


class JobDied(OSError):
    """A job's process was killed, also when the job ran alone."""


class _SpoiledProcess(Exception):
    """A CUDA error outlasts its job. Raising this makes joblib replace the workers."""


@cache
def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when that has ended, so that no orphan goes on writing."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _carry_out(place: int, job: Job, gpus: Sequence[int], parent: int) -> _Done:
    gpu = None
    if gpus:  # the workers of a pool have consecutive numbers in their names
        number = multiprocessing.current_process().name.rpartition("-")[2]
        gpu = gpus[int(number) % len(gpus) if number.isdecimal() else 0]
    if os.getppid() == parent and threading.current_thread() is threading.main_thread():
        _serve(parent)
    level = logging.root.manager.disable
    logging.disable(logging.INFO)  # Lightning would announce the hardware for each job
    with warnings.catch_warnings(record=True) as raised:
        hide_noise()
        try:
            outcome = job(gpu)
        except Exception as error:
            outcome = error
        finally:
            logging.disable(level)
    done = _Done(place, outcome, [str(warning.message) for warning in raised])
    if gpus and isinstance(outcome, Exception):
        raise _SpoiledProcess(done)
    return done


class Executor(ExitStack):
    """Carries out jobs under one progress bar, and repeats each of their warnings once.

    Args:
        jobs: How many run at a time. On the CPU, 1 runs them in this process.
        gpus: The CUDA devices, over which they are dealt.
        scheduler: The address of a Dask scheduler, whose workers then take the jobs.
        shows_progress: Whether there is a bar.
    """

    def __init__(self, jobs: int, gpus: Sequence[int], scheduler: str | None, shows_progress: bool) -> None:
        super().__init__()
        self._jobs, self._gpus = jobs, gpus
        self._is_here = jobs == 1 and not gpus and scheduler is None
        self._said: set[str] = set()
        if scheduler is not None:
            self._connect(scheduler)
        elif not self._is_here:  # joblib would keep the workers, with their memory, for five more minutes
            self.enter_context(joblib.parallel_config("loky"))  # also inside a job, where it would take threads
            self.callback(lambda: get_reusable_executor(reuse=True).shutdown(kill_workers=True))
        is_hidden = not shows_progress or not can_redraw(sys.stderr)
        self._bar = self.enter_context(tqdm(total=0, unit="job", smoothing=0, delay=1, disable=is_hidden))

    def _connect(self, address: str) -> None:
        with needs_extra("dask", "Running jobs on a cluster"):
            from distributed import Client

        client = self.enter_context(Client(address))
        threads = client.nthreads()
        if set(threads.values()) != {1}:
            self.close()
            raise ValueError(
                f"The scheduler {address} needs workers of one thread each, since the jobs of one process would share "
                "their random numbers. Start them with `dask worker ADDRESS --nthreads 1 --nworkers N`."
            )
        self._jobs = len(threads)
        backend = self.enter_context(joblib.parallel_config("dask", client=client))["backend"]
        backend.effective_n_jobs = lambda asked: asked  # told of a single worker, joblib would run the jobs here

    def _attempt(self, jobs: Sequence[Job], places: Sequence[int]) -> Iterator[_Done]:
        workers = 1 if self._is_here else max(2, self._jobs)  # since joblib takes 1 for this process
        parallel = joblib.Parallel(workers, return_as="generator_unordered", pre_dispatch=self._jobs, batch_size=1)
        return parallel(joblib.delayed(_carry_out)(place, jobs[place], self._gpus, os.getpid()) for place in places)

    def _until_all_end(self, jobs: Sequence[Job], meanwhile: list[Callable[[], None]]) -> Iterator[_Done]:
        """A process that dies takes the pool with it. The jobs that were under way are then tried one at a time."""
        waiting, suspects = dict.fromkeys(range(len(jobs))), 0
        while waiting or meanwhile:
            places = list(waiting)[: 1 if suspects else None]
            suspects = max(0, suspects - 1)
            try:
                under_way = self._attempt(jobs, places)
                while meanwhile:
                    meanwhile.pop(0)()
                    self._bar.update()
                for done in under_way:
                    del waiting[done.place]
                    yield done
            except _SpoiledProcess as error:
                del waiting[error.args[0].place]
                yield error.args[0]
            except BrokenExecutor:
                if len(places) > 1:
                    suspects = self._jobs
                    continue
                del waiting[places[0]]
                yield _Done(places[0], JobDied("its process died, perhaps for lack of memory; lower --jobs"), [])

    def results(
        self, jobs: Sequence[Job], later: int = 0, meanwhile: Sequence[Callable[[], None]] = ()
    ) -> Iterator[tuple[int, Any]]:
        """Yield each job's place with its result or its error, as it ends.

        Args:
            jobs: They are started in their order.
            later: How many more the bar is to count.
            meanwhile: What this process does while the workers start.
        """
        self._bar.total = self._bar.n + len(jobs) + later + len(meanwhile)
        for place, outcome, messages in self._until_all_end(jobs, list(meanwhile)):
            self._bar.update()
            for message in messages:
                self.warn_once(message)
            yield place, outcome

    def warn_once(self, message: str) -> None:
        """Warn, unless that has been said."""
        if message not in self._said:
            self._said.add(message)
            with tqdm.external_write_mode():
                warnings.warn(message, stacklevel=1)
