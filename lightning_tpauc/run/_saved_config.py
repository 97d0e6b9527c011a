"""A run's config.yaml, and what it means to resume that run with other settings."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser

from lightning_tpauc._files import write_text
from lightning_tpauc.run._folder import timestamped
from lightning_tpauc.run._frames import TABLE_KEYS

_ONE_RUN_ONLY = ("config", "ckpt_path", "run_name", "then_test")
_PATHS = ("data.source.init_args.root", *TABLE_KEYS, "trainer.default_root_dir")
# After a change in any of these, a new validation value cannot be compared with the best so far.
_WHAT_IS_MEASURED = {
    "model": ("min_tpr", "max_fpr"),
    "data": (
        "positive_classes",
        "positive_threshold",
        "imbalance",
        "imbalance_ratio",
        "val_share",
        "test_share",
        "seed",
        "fold",
    ),
    "checkpoint": ("monitor", "mode"),
}


def config_text(parser: LightningArgumentParser, config: Namespace, leave_out: Sequence[str] = ()) -> str:
    """Return a config that ``fit`` can use from any folder."""
    config = config.clone()
    for key in _PATHS:
        if isinstance(config.get(key), str):
            config[key] = str(Path(config[key]).expanduser().absolute())
    settings = yaml.safe_load(parser.dump(config, skip_unset=False))
    kept = {key: value for key, value in settings.items() if key not in (*_ONE_RUN_ONLY, *leave_out)}
    return yaml.safe_dump(kept, sort_keys=False, allow_unicode=True)


class SavedConfig(Callback):
    """Replaces the config of a resumed run only once it trains, so that a refused resumption changes nothing."""

    def __init__(self, parser: LightningArgumentParser, config: Namespace) -> None:
        self._text = config_text(parser, config)
        self.digest = hashlib.sha256(f"{self._text}{config.ckpt_path}".encode()).hexdigest()[:8]
        self._pending: Path | None = None

    def changed_measures(self, folder: Path) -> list[str]:
        """Return the settings that decide what is measured and differ from those of the run in ``folder``."""
        if not (folder / "config.yaml").is_file():
            return []
        old, new = yaml.safe_load((folder / "config.yaml").read_bytes()), yaml.safe_load(self._text)
        keys = [(group, name) for group, names in _WHAT_IS_MEASURED.items() for name in names]
        changed = [f"{group}.{name}" for group, name in keys if old.get(group, {}).get(name) != new[group][name]]
        return changed + ["folds"] * (old.get("folds") != new.get("folds"))

    def keep_in(self, folder: Path) -> None:
        """Write the config now if the run is new, and else before its next step."""
        path = folder / "config.yaml"
        if not path.is_file():
            write_text(path, self._text)
        elif path.read_text(encoding="utf-8") != self._text:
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
            write_text(self._pending.with_stem(timestamped("config-until")), self._pending.read_text(encoding="utf-8"))
            write_text(self._pending, self._text)
            self._pending = None
