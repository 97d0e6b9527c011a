"""LibAUC, which is optional: pip install --no-deps libauc."""

import importlib.util
import sys
import types
from importlib import import_module
from pathlib import Path


def libauc(module: str) -> types.ModuleType | None:
    """Import one of LibAUC's modules without its sub-packages' ``__init__`` files, which need many more libraries."""
    spec = importlib.util.find_spec("libauc")
    if spec is None or spec.origin is None:
        return None
    for name in ("utils", "losses", "metrics"):
        package = types.ModuleType(f"libauc.{name}")
        package.__path__ = [str(Path(spec.origin).parent / name)]
        sys.modules.setdefault(package.__name__, package)
    return import_module(f"libauc.{module}")
