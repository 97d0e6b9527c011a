"""A user's images in class folders."""

import re
from pathlib import Path

import numpy as np

from lightning_tpauc.data.sources._base import Catalog, split_name
from lightning_tpauc.data.sources._images import ImageFileSource, existing_folder, image_files, subfolders


def list_class_folders(root: Path, may_be_unlabelled: bool = False) -> Catalog:
    """List ``root/CLASS/...`` or ``root/SPLIT/CLASS/...``. Images straight in ``root`` have no labels."""
    folders = subfolders(root)
    paths = np.array(sorted(image_files(root)), dtype=object)
    if not len(paths):
        raise ValueError(f"There are no images under {root}. It should hold one folder of images for each class.")
    if not (all if may_be_unlabelled else any)("/" in path for path in paths):
        return Catalog(paths, None, [])
    depth = int(any(split_name(folder) and subfolders(root / folder) for folder in folders))
    if stray := next((path for path in paths if path.count("/") <= depth), None):
        raise ValueError(f"The image {root / stray} is in no class folder. Move it into one, or out of {root}.")
    splits = None
    if depth:
        names = {folder: split_name(folder) for folder in folders}
        splits = np.array([names[path.partition("/")[0]] for path in paths], dtype=object)
        if stray := next((path for path, split in zip(paths, splits, strict=True) if split is None), None):
            raise ValueError(f"The image {root / stray} is in none of the train, val and test folders. Move it.")
    class_names = sorted({path.split("/", depth + 1)[depth] for path in paths})
    places = {name: place for place, name in enumerate(class_names)}
    classes = np.fromiter((places[path.split("/", depth + 1)[depth]] for path in paths), np.int64, len(paths))
    return Catalog(paths, classes, class_names, splits=splits)


class ImageFolder(ImageFileSource):
    """Images in ``root/CLASS/``, or with ready-made splits in ``root/train/CLASS/``, ``val`` and ``test``.

    Args:
        root: The folder.
        group_pattern: A regular expression that finds the group, such as the patient, in an image's path from
            ``root``. The group is the first part in parentheses, or else the whole match.
        image_size: The side that images are resized to. By default the model's.

    Examples:
        >>> from lightning_tpauc.data import LongTailDataModule
        >>> data = LongTailDataModule(ImageFolder("scans", group_pattern="patient([0-9]+)"), ["melanoma"])
    """

    def __init__(self, root: str, *, group_pattern: str | None = None, image_size: int | None = None) -> None:
        super().__init__(image_size)
        self.root = root
        self._pattern = None if group_pattern is None else _compiled(group_pattern, "group_pattern")

    def catalog(self) -> Catalog:
        self._folder = existing_folder(
            self.root, "Set `root` to a folder that has one folder of images for each class."
        )
        catalog = list_class_folders(self._folder, may_be_unlabelled=self._trained)
        self._paths = catalog.ids
        if self._pattern is not None and catalog.classes is not None:
            catalog.groups = self._found(self._pattern, "group_pattern")
        return catalog

    def subgroups(self, by: str | int) -> np.ndarray:
        return self._found(_compiled(str(by), "by"), "by")

    def _found(self, pattern: re.Pattern[str], option: str) -> np.ndarray:
        return np.array([_group_of(path, pattern, option) for path in self._paths], dtype=object)


def _compiled(pattern: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"`{option}` is not a regular expression: {error}.") from None


def _group_of(path: str, pattern: re.Pattern[str], option: str) -> str:
    match = pattern.search(path)
    if match is None or not (group := match[min(pattern.groups, 1)]):
        raise ValueError(f"`{option}` {pattern.pattern!r} finds no group in {path!r}. It must match every image.")
    return group
