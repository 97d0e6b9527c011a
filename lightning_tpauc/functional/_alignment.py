"""Inputs are matched by position, so pandas objects that are labelled otherwise than each other are refused."""

from typing import Any


def index_of(*inputs: Any) -> Any:
    """Return the first pandas index among some inputs, or None."""
    return next((each.index for each in inputs if hasattr(each, "iloc")), None)


def check_aligned(**inputs: Any) -> None:
    """Refuse pandas inputs whose indexes differ, or whose columns are the same ones in another order."""
    labelled = [(name, each) for name, each in inputs.items() if hasattr(each, "iloc")]
    for name, other in labelled[1:]:
        first_name, first = labelled[0]
        if len(first) == len(other) and not first.index.equals(other.index):
            raise ValueError(
                f"`{first_name}` and `{name}` have different indexes, so their rows may not belong together. Match "
                f"them by label with `{name}.loc[{first_name}.index]`, or by position with `.to_numpy()`."
            )
        ours, theirs = (list(getattr(each, "columns", ())) for each in (first, other))
        if ours != theirs and set(ours) == set(theirs):
            raise ValueError(
                f"`{first_name}` and `{name}` have their columns in different orders. "
                f"Give `{name}[{first_name}.columns]`."
            )
