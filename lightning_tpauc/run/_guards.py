"""What keeps a folder one run, of one data and one config, so that training never replaces another model."""

from pathlib import Path
from typing import Any

from lightning_tpauc._files import write_text
from lightning_tpauc._outputs import check_output, take_over
from lightning_tpauc._terminal import PROGRAM, shown
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.migrations._inputs import migrated_data
from lightning_tpauc.run._building import data_digest
from lightning_tpauc.run._checkpoints import checkpoints_in, data_state, read_checkpoint, run_of, saved_settings
from lightning_tpauc.run._folder import Place, new_place
from lightning_tpauc.run._spec import TABLE_FILES, RunSpec

_DIGEST_FILE = "data-digest.txt"
_OUTPUTS = ("report.html", "oof.csv", "points.csv")
_SECTIONS_THAT_TRAIN = ("seed_everything", "trainer", "model", "data", "on_collapse")
# Where and how loudly a run trains, and where its data lies, may change when it is resumed.
_FREE = {
    *("accelerator", "devices", "strategy", "num_nodes", "plugins", "num_workers", "max_time"),
    *("default_root_dir", "logger", "log_every_n_steps", "enable_progress_bar", "enable_model_summary", "profiler"),
    *(*TABLE_FILES, "root", "download", "encoding", "fold"),
}


def check_folder(folder: Path) -> None:
    """Refuse, before any training, a folder in which a run would replace something that is not its own."""
    config = folder / "config.yaml"
    is_a_run = config.is_file() and "config_format" in saved_settings(folder)
    if not is_a_run and (found := [config] if config.exists() else checkpoints_in(folder)):
        raise ValueError(f"{shown(folder)} is no run's folder, and holds {shown(found[0])}. Choose another --run_name.")
    for name in _OUTPUTS:
        if is_a_run:
            take_over(folder / name, "fit")
        check_output(folder / name, "fit")


def _takes_up(checkpoint: str | Path, data: Any) -> bool:
    """Give the data the preprocessing of a checkpoint, and say whether it is the data that trained that one."""
    if not isinstance(data, LongTailDataModule):
        return True
    trained = data_state(read_checkpoint(checkpoint), data)
    if trained is None or trained["data"] != data.plan().data_fingerprint:
        return False
    trained = migrated_data(trained)
    data.source.load_state_dict(trained["source"])
    data.split_strictly(trained["is_strict_split"])
    return data.source.holds_training_data([])


def _changed_data(folder: Path) -> ValueError:
    return ValueError(f"The data has changed since {shown(folder)} was trained. Choose another --run_name.")


def safe_place(spec: RunSpec, place: Place, data: Any) -> Place:
    """Return where a single model may train. A folder with checkpoints can only go on from its own, on its data."""
    folder, start = place
    if not checkpoints_in(folder):
        return place
    if start is None:
        raise ValueError(
            f"{shown(folder)} holds a trained model, and no last.ckpt to go on from. Choose another --run_name."
        )
    if not (run_of(start) or Path(start)).samefile(folder):
        raise ValueError(
            f"{shown(folder)} holds a trained model, which {shown(Path(start))} would replace. Choose another "
            "--run_name, or leave out --ckpt_path to resume it."
        )
    if _takes_up(start, data):
        return place
    if spec.run_name:
        raise _changed_data(folder)
    return new_place(spec)


def hold_to_one_data(folder: Path, data: LongTailDataModule) -> None:
    """Refuse other data than the members had. Those that are still to be fitted get the same preprocessing."""
    path, digest = folder / _DIGEST_FILE, data_digest(data)
    if trained := checkpoints_in(folder):
        has_other_bytes = path.is_file() and path.read_bytes() != digest.encode()
        if has_other_bytes or not _takes_up(trained[0], data):
            raise _changed_data(folder)
    write_text(path, digest)


def _first_change(key: str, old: Any, new: Any) -> str | None:
    """Only the options that both sides have can be compared."""
    if isinstance(old, dict) and isinstance(new, dict):
        changes = (_first_change(f"{key}.{name}", old[name], new[name]) for name in old if name in new.keys() - _FREE)
        return next(filter(None, changes), None)
    trains_longer = key == "trainer.max_epochs" and None not in (old, new) and new > old > 0
    if old == new or trains_longer:
        return None
    return f"{key.replace('.init_args', '')} {old!r:.80}, and not {new!r:.80}"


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
