"""The tests of this folder run on the device that `--device` names, and compare it with the CPU."""

import contextlib
import warnings

import pytest
import torch


class Hardware:
    """A real device."""

    def __init__(self, name):
        self.accelerator = name
        self.device = torch.device(name)

    def active(self):
        return contextlib.nullcontext(self.device)

    @contextlib.contextmanager
    def counting_waits(self):
        """Yield a list that ends up with an entry for each time that the host waited."""
        if self.accelerator != "cuda":
            pytest.skip("only CUDA and the simulated device tell when the host waits")
        waits = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield waits
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits += [warning.filename for warning in caught if "called a synchronizing" in str(warning.message)]


class Simulated:
    accelerator = "cpu"

    def __init__(self, has_float64):
        from tests.support import simulated

        self._state, self.active, self.device = simulated.STATE, simulated.simulated, simulated.DEVICE
        self._state.has_float64 = has_float64

    @contextlib.contextmanager
    def counting_waits(self):
        waits, self._state.waits = [], []
        yield waits
        waits += self._state.waits


@pytest.fixture(scope="session")
def hardware(pytestconfig):
    name = pytestconfig.getoption("device")
    if name == "cuda":
        # So that results can be compared with the CPU's, and a resumed run with a whole one.
        torch.backends.cudnn.allow_tf32 = False
    return Simulated(name == "simulated") if name.startswith("simulated") else Hardware(name)
