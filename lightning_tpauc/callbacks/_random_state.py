"""The global random state, in types that load with ``weights_only=True``."""

import random
from typing import Any

import numpy as np
import torch


def _generator_module(device: torch.device) -> Any:
    """Return torch's module for a device, if the device has a generator of its own."""
    module = getattr(torch, device.type, None)
    return module if hasattr(module, "get_rng_state") else None


def random_state(device: torch.device) -> dict[str, Any]:
    """Return the state of every generator that training draws from."""
    name, keys, *rest = np.random.get_state()
    state = {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state().tolist(),
    }
    if generator := _generator_module(device):
        state[device.type] = generator.get_rng_state(device).tolist()
    return state


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    """Put back what ``random_state`` returned."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(torch.tensor(state["torch"], dtype=torch.uint8))
    if (generator := _generator_module(device)) and state.get(device.type) is not None:
        generator.set_rng_state(torch.tensor(state[device.type], dtype=torch.uint8), device)
