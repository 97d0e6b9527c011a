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
    version, words, gauss = random.getstate()
    # As tensors, since saving lists of thousands of numbers would take longer than a small model's epoch.
    state = {
        "python": (version, torch.tensor(words), gauss),
        "numpy": (name, torch.from_numpy(np.asarray(keys, np.int64)), *rest),
        "torch": torch.get_rng_state(),
    }
    if generator := _generator_module(device):
        state[device.type] = generator.get_rng_state(device)
    return state


def _bytes(state: Any) -> torch.Tensor:
    return torch.as_tensor(state, dtype=torch.uint8, device="cpu")


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    """Put back what ``random_state`` returned."""
    (version, words, gauss), (name, keys, *rest) = state["python"], state["numpy"]
    random.setstate((version, tuple(map(int, words)), gauss))
    np.random.set_state((name, np.asarray(keys, np.uint32), *rest))  # type: ignore[arg-type]
    torch.set_rng_state(_bytes(state["torch"]))
    if (generator := _generator_module(device)) and state.get(device.type) is not None:
        generator.set_rng_state(_bytes(state[device.type]), device)
