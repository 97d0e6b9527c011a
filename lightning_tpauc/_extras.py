"""The libraries that only some kinds of data need."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn the failure of an import into a message that names the extra which brings the library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {error.name}, from the extra `{extra}`. Install it with "
            f'`pip install "lightning-tpauc[{extra}]"`, or in a clone with `pip install ".[{extra}]"`.'
        ) from None
