import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Subprocesses inherit these. One thread each, because tests run side by side.
os.environ.update(OMP_NUM_THREADS="1", MPLBACKEND="Agg", HF_HUB_OFFLINE="1", WANDB_ERROR_REPORTING="false")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test is seeded, works in a folder of its own, has no wandb login, and leaves the environment as it was."""
    environment = dict(os.environ)
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_MODE", "LIGHTNING_TPAUC_DEBUG"):
        os.environ.pop(name, None)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = str(tmp_path / ".wandb-home" / name)
    yield
    os.environ.clear()
    os.environ.update(environment)
