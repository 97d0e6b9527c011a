"""The tests of this folder use gloo processes, or with `--device cuda` NCCL and every GPU."""

from functools import partial

import pytest
import torch

from tests.support.ranks import on_ranks


def pytest_generate_tests(metafunc):
    if "world" in metafunc.fixturenames:
        on_gpus = metafunc.config.getoption("device") == "cuda"
        metafunc.parametrize("world", [torch.cuda.device_count()] if on_gpus else [2, 3])


@pytest.fixture
def accelerator(pytestconfig):
    return "cuda" if pytestconfig.getoption("device") == "cuda" else "cpu"


@pytest.fixture
def on_each_rank(world, accelerator):
    """Run ``function(rank, world, accelerator)``."""
    return lambda function: on_ranks(partial(function, accelerator=accelerator), world, accelerator)
