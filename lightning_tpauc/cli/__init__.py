"""The ``lightning-tpauc`` program."""

from lightning_tpauc.cli._main import main

__all__ = ["main"]
