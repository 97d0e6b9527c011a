"""``lightning-tpauc compare``."""

import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lightning_tpauc._terminal import PROGRAM, shell_command, shown
from lightning_tpauc.experiments._compare import requests_of, run_comparison


@contextmanager
def _resumable() -> Iterator[None]:
    """End an interruption with advice and a status that says so, where Lightning would exit with 0."""
    received = [signal.SIGINT]

    def terminate(*_: object) -> None:
        received.append(signal.SIGTERM)
        raise SystemExit

    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread:
        before = signal.signal(signal.SIGTERM, terminate)
    else:
        before = None
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        received += [signal.SIGTERM] * (getattr(stop, "code", None) == 128 + signal.SIGTERM)  # which a run has handled
        print("\nInterrupted. The same command resumes the comparison.", file=sys.stderr)
        raise SystemExit(128 + received[-1]) from None
    finally:
        if in_main_thread:
            signal.signal(signal.SIGTERM, before)


def run(command: str, arguments: Sequence[str]) -> None:
    """Carry out a comparison, and print its results."""
    requests = requests_of((), arguments)
    if requests[0].options["out"] is None:
        raise ValueError("Add --out DIR, the folder for the results.")
    with _resumable():
        found = run_comparison(requests)
    print(f"\n{found.text}\nresults.csv, results.md and results.png are in {shown(found.folder)}.")
    if found.failures:
        print(f"Runs that failed: {found.failures}. See `error` in results.csv; the same command tries them again.")
    if found.has_offline_runs:
        print(f"wandb was offline. To upload the runs, use `wandb login` and then `wandb sync` in {found.folder}.")
    for path in found.winners:
        print(f"Train the winner with:\n  {shell_command([PROGRAM, 'fit', '--config', shown(path)])}")
