"""The Trainer's arguments that take one object or several."""

from typing import Any


def as_list(value: Any) -> list[Any]:
    """Return loggers, callbacks or plugins as a new list."""
    return [] if value is None or isinstance(value, bool) else list(value) if isinstance(value, list) else [value]


def unless_present(items: list[Any], kind: type, default: Any) -> list[Any]:
    """Add ``default``, unless the user has given one of its kind."""
    return items if any(isinstance(item, kind) for item in items) else [*items, default]
