"""Checks of single options."""

import math
from numbers import Real
from typing import Any, get_args


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that is not one of a ``Literal``'s."""
    if value not in get_args(choices):
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, get_args(choices)))}, got {value!r}.")


def check_share(name: str, value: object) -> None:
    """Refuse anything but a number from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError(f"`{name}` must be a number from 0 to 1, got {value!r}.")
    if not 0 <= float(value) <= 1:
        if 1 < float(value) <= 100:
            hint = f" For {value}%, write {float(value) / 100:g}."
        else:
            hint = ""
        raise ValueError(f"`{name}` must be a share from 0 to 1, got {value}.{hint}")


def check_positive(name: str, value: float) -> float:
    """Return a finite number above 0, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a number above 0, got {value!r}.")
    return float(value)


def check_open_share(name: str, value: object, example: float) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    check_share(name, value)
    if value in (0, 1):
        raise ValueError(f"`{name}` must lie strictly between 0 and 1, such as {example}, got {value}.")
