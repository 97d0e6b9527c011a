"""The presets that ship with the package, and finding the file that a ``--config`` means."""

from difflib import get_close_matches
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# The wheel carries the repository's configs folder inside the package.
_FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"


def preset_names() -> list[str]:
    """Return the names that ``--config`` takes."""
    return sorted(path.relative_to(_FOLDER).with_suffix("").as_posix() for path in _FOLDER.rglob("*.yaml"))


def is_preset(path: Path) -> bool:
    """Say whether a file ships with the package."""
    return path.is_relative_to(_FOLDER)


def find_config(name: str) -> Path:
    """Return the file that a path or a preset's name stands for."""
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    if name in preset_names():
        return _FOLDER / f"{name}.yaml"
    close = get_close_matches(name, preset_names(), n=1)
    if close:
        advice = f"Did you mean {close[0]!r}?"
    else:
        advice = f"The presets are {', '.join(preset_names())}."
    raise FileNotFoundError(f"The config {name!r} is neither a file nor a preset. {advice}")
