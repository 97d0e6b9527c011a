"""From a config to a ``RunSpec``, and through ``train`` to a ``Run``. It is the one training path."""

from typing import TYPE_CHECKING

from lightning_tpauc._importing import lazy_exports

__all__ = ["Run", "train"]

if TYPE_CHECKING:
    from lightning_tpauc.run._run import Run
    from lightning_tpauc.run._train import train
else:
    __getattr__ = lazy_exports(__name__, {"_run": ["Run"], "_train": ["train"]})
