"""Names for the plain data that crosses the package's seams."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

State = dict[str, Any]  # what is stored: plain types and tensors, which load without running code
Options = dict[str, Any]  # arguments by their names
Group: TypeAlias = "ProcessGroup | None"  # None is all processes


def plain(value: Any) -> Any:
    """Turn NumPy's and torch's numbers into Python's, without which a checkpoint could not be loaded safely."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


def as_pandas(given: Any) -> Any:
    """Return a table of Polars or Arrow as one of pandas, and anything else as it is."""
    return given.to_pandas() if hasattr(given, "to_pandas") else given
