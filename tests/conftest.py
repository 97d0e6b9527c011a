import gc
import http.server
import os
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.support.pictures import leave_pictures_blank

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Subprocesses inherit these. One thread each, because tests run side by side.
os.environ.update(OMP_NUM_THREADS="1", MPLBACKEND="Agg", HF_HUB_OFFLINE="1", WANDB_ERROR_REPORTING="false")
os.environ["HF_HUB_CACHE"] = str(Path(__file__).with_name("no-models"))  # so that none that was downloaded is found
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # without which CUDA has no deterministic products
torch.set_num_threads(1)


def pytest_addoption(parser):
    devices = ["cuda", "mps", "cpu", "simulated", "simulated-without-float64"]
    parser.addoption("--device", choices=devices, help="where tests/devices and tests/ranks run")


def pytest_configure(config):
    if config.getoption("device") == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("torch finds no CUDA device. Use --device cpu to try the tests' logic.")


def pytest_collection_finish():
    """The libraries' millions of objects stay for good, so the garbage collector need not walk them again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_ignore_collect(collection_path, config):
    """The simulated device changes torch, so tests/test_simulated_device.py gives it processes of its own."""
    if collection_path.name == "simulated.py" or (collection_path.name == "devices" and not config.getoption("device")):
        return True
    return None


@pytest.fixture(autouse=True)
def blank_pictures(request, monkeypatch):
    """Drawing is most of a short run's time, so only the tests that are marked `draws` pay for it."""
    if not request.node.get_closest_marker("draws"):
        leave_pictures_blank(monkeypatch.setattr)
        monkeypatch.setenv("BLANK_PICTURES", "1")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test is seeded, works in a folder of its own, has no wandb login, and leaves the environment as it was."""
    environment = dict(os.environ)
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # waiting for the disk is a tenth of a short run
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_MODE", "LIGHTNING_TPAUC_DEBUG"):
        os.environ.pop(name, None)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "LIGHTNING_TPAUC_CACHE"):
        os.environ[name] = str(tmp_path / ".wandb-home" / name)
    yield
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def serve():
    """Serves bytes on loopback. ``cut`` ends the response early."""
    state = {"requests": 0}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state["requests"] += 1
            self.send_response(200)
            self.send_header("Content-Length", str(len(state["body"])))
            self.end_headers()
            self.wfile.write(state["body"][: state["cut"]])

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    os.environ["no_proxy"] = "127.0.0.1"

    def offer(name, body, cut=None):
        state.update(body=body, cut=cut)
        return f"http://127.0.0.1:{server.server_port}/{name}"

    offer.state = state
    yield offer
    server.shutdown()
    server.server_close()
