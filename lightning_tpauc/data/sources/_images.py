"""Sources that read image files a batch at a time, and a user's images in class folders."""

import hashlib
from pathlib import Path

import numpy as np
from torch import Tensor

from lightning_tpauc._types import State
from lightning_tpauc.data._copies import Contents, digests_of
from lightning_tpauc.data.inputs._images import (
    ImageInputs,
    existing_folder,
    image_contents,
    image_files,
    subfolders,
)
from lightning_tpauc.data.sources._base import Catalog, DigestedSource, split_name
from lightning_tpauc.data.tables._table import names_in_paths

_DIGESTED_FILES = 256
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm")


def _middle_of(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(path.stat().st_size // 2)
        return file.read(4096)


class ImageFileSource(DigestedSource):
    """Images that are read when a batch needs them, so only their paths are kept."""

    input_reader: ImageInputs
    _folder: Path
    _paths: np.ndarray
    _trained = False  # after which the data may be new, and lack labels

    def __init__(self, input_reader: ImageInputs) -> None:
        self.input_reader, self.image_size = input_reader, input_reader.image_size

    def copies(self) -> Contents:
        """Only files that share their size and their middle with another are read in full."""
        keys = np.array([(self._folder / path).stat().st_size for path in self._paths], np.int64)
        for read in (_middle_of, Path.read_bytes):
            _, places, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            shared = sizes[places] > 1
            keys[shared] += digests_of(read(self._folder / path) for path in self._paths[shared])
        return Contents.of(keys)

    def contents(self) -> Contents:
        return image_contents([self._folder / path for path in self._paths])

    def fit(self, train_rows: np.ndarray) -> None:
        spread = train_rows[:: 1 + len(train_rows) // _DIGESTED_FILES]
        self.input_reader.measure_depth(
            self._folder / path for path in self._paths if path.lower().endswith(_MAY_BE_DEEP)
        )
        self.input_reader.measure([self._folder / path for path in self._paths[spread]])

    def state_dict(self) -> State:
        return super().state_dict() | {"method": self.input_reader.method, "own_side": self.input_reader.own_side}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.input_reader.adopt_method(state["method"])
        self.input_reader.own_side, self._trained = state["own_side"], True

    def _digest(self) -> str:
        """Of a few hundred files, since reading them all would take as long as an epoch."""
        paths, digest = np.sort(self._paths), hashlib.sha256()
        for path in paths[:: max(1, len(paths) // _DIGESTED_FILES)]:
            with (self._folder / path).open("rb") as file:
                digest.update(file.read(1 << 16))
        return digest.hexdigest()

    def file_digests(self, rows: np.ndarray) -> list[bytes]:
        """Return what the images are known by, without decoding them."""
        return [hashlib.sha256((self._folder / path).read_bytes()).digest() for path in self._paths[rows]]

    def load(self, rows: np.ndarray) -> Tensor:
        return self.input_reader.decode([self._folder / path for path in self._paths[rows]])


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
    """A data source for images that are sorted into one folder for each class.

    Put the images in ``root/CLASS/``. For ready-made splits, use ``root/train/CLASS/``, ``root/val/CLASS/`` and
    ``root/test/CLASS/``.

    Args:
        root: The folder.
        group_pattern: A regular expression that finds the group, such as the patient, in an image's path from
            ``root``. The group is the first part in parentheses, or else the whole match.
        image_size: The side length, in pixels, that images are resized to. By default the size that the model needs.

    Examples:
        >>> from lightning_tpauc.data import LongTailDataModule
        >>> data = LongTailDataModule(ImageFolder("scans", group_pattern="patient([0-9]+)"), ["melanoma"])
    """

    def __init__(self, root: str, *, group_pattern: str | None = None, image_size: int | None = None) -> None:
        super().__init__(ImageInputs(image_size, group_pattern=group_pattern))
        self.root = root

    def catalog(self) -> Catalog:
        self._folder = existing_folder(
            self.root, "Set `root` to a folder that has one folder of images for each class."
        )
        catalog = list_class_folders(self._folder, may_be_unlabelled=self._trained)
        self._paths = catalog.ids
        if catalog.classes is not None:
            catalog.groups = self.input_reader.groups_in(self._paths)
        return catalog

    def subgroups(self, by: str | int) -> np.ndarray:
        return names_in_paths(self._paths, str(by), "by")
