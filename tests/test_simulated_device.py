import pytest
from torch.utils import backend_registration

from tests.support.program import ROOT, finish, start

pytestmark = pytest.mark.slow


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch has no Python backend to simulate a device with",
)
@pytest.mark.parametrize("device", ["simulated", "simulated-without-float64"])
def test_the_device_tests_pass(device, tmp_path):
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/inner", f"--device={device}"]
    if device.endswith("float64"):  # the rest does not depend on the type
        options += ["-k", "not (waits or fault or overflow or diverged or random_state or unbalanced)"]
    output = finish(start(ROOT / "tests/devices", *options, module="pytest"))
    assert " passed" in output and "skipped" not in output
