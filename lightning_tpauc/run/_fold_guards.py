"""What keeps the folds of one folder an ensemble of one data and one config."""

from pathlib import Path
from typing import Any

from lightning_tpauc._files import write_text
from lightning_tpauc._shell import PROGRAM, shown
from lightning_tpauc.run._checkpoints import saved_settings
from lightning_tpauc.run._spec import TABLE_FILES, RunSpec

_DIGEST_FILE = "data-digest.txt"
_SECTIONS_THAT_TRAIN = ("seed_everything", "trainer", "model", "data", "on_collapse")
# Where and how loudly a run trains, and where its data lies, may change when it is resumed.
_FREE = {
    *("accelerator", "devices", "strategy", "num_nodes", "plugins", "num_workers", "max_time"),
    *("default_root_dir", "logger", "log_every_n_steps", "enable_progress_bar", "enable_model_summary", "profiler"),
    *(*TABLE_FILES, "root", "download", "fold"),
}


def hold_to_one_data(folder: Path, digest: str) -> None:
    """Finished folds would score rows that they trained on, were the data split anew."""
    path = folder / _DIGEST_FILE
    if any(folder.glob("fold-*/checkpoints/*.ckpt")) and path.is_file() and path.read_bytes() != digest.encode():
        raise ValueError(f"The data has changed since the folds in {folder} were trained. Choose another --run_name.")
    write_text(path, digest)


def _first_change(key: str, old: Any, new: Any) -> str | None:
    """An option that only one side has is of another version, and not a change."""
    if isinstance(old, dict) and isinstance(new, dict):
        changes = (_first_change(f"{key}.{name}", old[name], new[name]) for name in old if name in new.keys() - _FREE)
        return next(filter(None, changes), None)
    trains_longer = key == "trainer.max_epochs" and None not in (old, new) and new > old > 0
    return None if old == new or trains_longer else f"{key.replace('.init_args', '')} {old!r:.80}, and not {new!r:.80}"


def hold_to_one_config(folder: Path, spec: RunSpec) -> None:
    """Refuse settings with which the folds that have begun were not trained. More epochs are allowed."""
    new = spec.settings()
    # Without a network there are no folds' folders, and the run's own says what it was trained with.
    begun = list(folder.glob("fold-*/checkpoints/*.ckpt")) or folder.glob("checkpoints/best.ckpt")
    for fold in sorted({path.parents[1] for path in begun}):
        old = saved_settings(fold)
        for key in _SECTIONS_THAT_TRAIN:
            if change := _first_change(key, old.get(key, new[key]), new[key]):
                raise ValueError(
                    f"{shown(fold)} was trained with {change}, and the folds of an ensemble share their settings. "
                    "Choose another --run_name, or give the settings that it had."
                )


def lone_fold_notice(folder: Path) -> str | None:
    """Return what is left to do after one fold has been trained by itself."""
    if not (folder.name.startswith("fold-") and (folder.parent / _DIGEST_FILE).is_file()):
        return None
    return (
        f"Only {folder.name} has been trained, so the ensemble in {shown(folder.parent)} is not finished. Finish it "
        f"with `{PROGRAM} fit --run_name {shown(folder.parent)}`."
    )
