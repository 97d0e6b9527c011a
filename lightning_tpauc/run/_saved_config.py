"""A run's config.yaml, and what becomes of it when the run is resumed with other settings."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from lightning_tpauc._files import write_text
from lightning_tpauc._outputs import keep_a_copy
from lightning_tpauc.run._config_files import config_text
from lightning_tpauc.run._spec import RunSpec


class SavedConfig(Callback):
    """Replaces the config of a resumed run only once it trains, so that a refused resumption changes nothing."""

    def __init__(self, spec: RunSpec) -> None:
        self._text = config_text(spec.settings())
        self._pending: Path | None = None

    def keep_in(self, folder: Path) -> None:
        """Write the config now if the run is new, and else before its next step."""
        path = folder / "config.yaml"
        if not path.is_file():
            write_text(path, self._text)
        elif path.read_bytes() != self._text.encode():
            self._pending = path

    @property
    def unused(self) -> bool:
        """Whether the run has new settings and has not trained a step with them."""
        return self._pending is not None

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.replace_pending()

    def replace_pending(self) -> None:
        """Make the new settings the run's, and keep the earlier ones beside them."""
        if self._pending is not None:
            keep_a_copy(self._pending)
            write_text(self._pending, self._text)
            self._pending = None
