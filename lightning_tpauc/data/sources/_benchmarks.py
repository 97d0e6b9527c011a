"""The paper's benchmarks with their downloads, and scikit-learn's digits."""

import http.client
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc._importing import needs_extra
from lightning_tpauc.data.inputs._images import ImageInputs, existing_folder, image_files, read_image, subfolders
from lightning_tpauc.data.sources._base import Catalog, InMemorySource
from lightning_tpauc.data.sources._images import ImageFileSource, list_class_folders
from lightning_tpauc.models._hub import Sizing

_ADVICE = "Set `root` (--data.source.root) to where it is, or fetch it with `download` (--data.source.download true)."


def download_folder(url: str, md5: str, root: Path, folder: str) -> None:
    """Fetch an archive and move the ``folder`` that it holds into ``root``, unless that is there already."""
    with needs_extra("images", "Downloading a data set"):
        from torchvision.datasets.utils import download_and_extract_archive

    if (root / folder).is_dir():
        return
    root.mkdir(parents=True, exist_ok=True)
    # Hidden, so that what a killed process leaves behind is never listed as data.
    with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as scratch:
        try:
            download_and_extract_archive(url, scratch, md5=md5)
        except (OSError, http.client.HTTPException, RuntimeError) as error:  # the last is for a wrong checksum
            raise OSError(f"Could not download {url}: {error} Try again, or unpack it into {root} yourself.") from None
        try:
            Path(scratch, folder).rename(root / folder)
        except OSError:
            if not (root / folder).is_dir():  # else another node that shares the folder finished first
                raise


class Digits(InMemorySource):
    """The 1,797 handwritten digits of 8 by 8 pixels that come with scikit-learn (Alpaydin and Kaynak, 1998).

    Examples:
        >>> len(Digits().catalog().ids)
        1797
    """

    imbalance_ratio = 0.1

    def __init__(self) -> None:
        from sklearn.datasets import load_digits

        self._digits = load_digits()

    def catalog(self) -> Catalog:
        return Catalog(np.arange(len(self._digits.target)), self._digits.target, [str(digit) for digit in range(10)])

    def _read(self) -> Tensor:
        return torch.from_numpy(self._digits.images).float()[:, None] / 16


class CIFAR10(InMemorySource):
    """CIFAR-10 (Krizhevsky, 2009), from torchvision's files or from ``train/CLASS`` and ``test/CLASS`` folders.

    Args:
        root: The folder that holds the data, in either form.
        download: Fetch torchvision's files into ``root`` if the data is not there.

    Examples:
        >>> from lightning_tpauc.data import LongTailDataModule
        >>> data = LongTailDataModule(CIFAR10("data", download=True), ["bird"])  # which downloads on first use
    """

    imbalance_ratio = 0.01
    _num_classes = 10

    def __init__(self, root: str = "data", *, download: bool = False) -> None:
        self.root, self.download = root, download

    def _torchvision_class(self) -> Any:
        with needs_extra("images", "Reading CIFAR's official files"):
            from torchvision import datasets

        return getattr(datasets, f"CIFAR{self._num_classes}")

    def _class_folders(self, root: Path) -> Path | None:
        name = f"cifar{self._num_classes}"
        candidates = (root / f"{name}-lt", root / name, root)
        return next((path for path in candidates if (path / "train").is_dir() and (path / "test").is_dir()), None)

    def prepare(self) -> None:
        root = Path(self.root).expanduser()
        if self.download and self._class_folders(root) is None:
            official = self._torchvision_class()
            download_folder(official.url, official.tgz_md5, root, official.base_folder)

    def catalog(self) -> Catalog:
        root = existing_folder(self.root, _ADVICE)
        self._folder = self._class_folders(root)
        if self._folder is None:
            return self._read_official(root)
        listed = list_class_folders(self._folder)
        if len(listed.class_names) != self._num_classes:
            raise ValueError(
                f"{self._folder} has {len(listed.class_names)} classes, and CIFAR-{self._num_classes} has "
                f"{self._num_classes}. For other images, use the ImageFolder source."
            )
        self._paths = listed.ids
        return Catalog(listed.ids, listed.classes, listed.class_names, parts=listed.splits)

    def _read_official(self, root: Path) -> Catalog:
        official = self._torchvision_class()
        if root.name == official.base_folder:
            root = root.parent
        if not (root / official.base_folder).is_dir():
            raise FileNotFoundError(f"CIFAR-{self._num_classes} is not in {root}. {_ADVICE}")
        try:  # torchvision checks each file's checksum before it unpickles it, so only the official bytes are read
            sets = {"train": official(root, train=True), "test": official(root, train=False)}
        except RuntimeError:
            raise ValueError(f"{root / official.base_folder} is damaged. Remove it and download it again.") from None
        self._inputs = torch.from_numpy(np.concatenate([part.data for part in sets.values()])).permute(0, 3, 1, 2)
        ids = [f"{name}/{row:05d}" for name, part in sets.items() for row in range(len(part))]
        classes = np.concatenate([part.targets for part in sets.values()])
        parts = np.repeat(list(sets), [len(part) for part in sets.values()])
        return Catalog(np.array(ids, dtype=object), classes, list(sets["train"].classes), parts=parts)

    def input_shape(self) -> tuple[int, ...]:
        return (3, 32, 32)

    def _read(self) -> Tensor:
        assert self._folder is not None  # torchvision's files were read by `catalog`
        return torch.stack(
            [read_image(self._folder / path, Sizing(32)).mul(255).round().byte() for path in self._paths]
        )


class CIFAR100(CIFAR10):
    """CIFAR-100 (Krizhevsky, 2009), in the same two forms as ``CIFAR10``.

    Args:
        root: The folder that holds the data.
        download: Fetch the official archive into it, if it is not there.

    Examples:
        >>> from lightning_tpauc.data import LongTailDataModule
        >>> data = LongTailDataModule(CIFAR100("data"), ["bee", "beetle"])
    """

    _num_classes = 100


class TinyImageNet(ImageFileSource):
    """Tiny ImageNet (Stanford CS231n).

    As in Yang et al. (ICML 2021), its training images are split, and no samples are dropped to create an imbalance.

    Classes are the sorted WordNet ids.

    Args:
        root: ``tiny-imagenet-200``, or the folder that holds it.
        download: Fetch it into ``root`` if it is not there.
        image_size: The side length, in pixels, that images are resized to. By default the size that the model needs.

    Examples:
        >>> from lightning_tpauc.data import LongTailDataModule
        >>> data = LongTailDataModule(TinyImageNet("data"), [24, 25])
    """

    _url = "https://cs231n.stanford.edu/tiny-imagenet-200.zip"
    _md5 = "90528d7ca1a48142e341f4ef8d21d0de"
    _name = "tiny-imagenet-200"

    def __init__(self, root: str = "data", *, download: bool = False, image_size: int | None = None) -> None:
        super().__init__(ImageInputs(image_size))
        self.root, self.download = root, download

    def prepare(self) -> None:
        root = Path(self.root).expanduser()
        if self.download and not (root / "wnids.txt").is_file():
            download_folder(self._url, self._md5, root, self._name)

    def catalog(self) -> Catalog:
        root = existing_folder(self.root, _ADVICE)
        if (root / "wnids.txt").is_file():
            self._folder = root
        else:
            self._folder = root / self._name
        if not (self._folder / "wnids.txt").is_file() or not (self._folder / "train").is_dir():
            raise FileNotFoundError(f"Tiny ImageNet (wnids.txt and train/) is not in {root}. {_ADVICE}")
        names = sorted((self._folder / "wnids.txt").read_text().split())
        if absent := sorted(set(names).difference(subfolders(self._folder / "train"))):
            raise ValueError(f"{self._folder / 'train'} lacks the class {absent[0]}. Unpack the archive again.")
        files = [sorted(image_files(self._folder, f"train/{name}")) for name in names]
        self._paths = np.array([path for paths in files for path in paths], dtype=object)
        return Catalog(self._paths, np.repeat(np.arange(len(names)), [len(paths) for paths in files]), names)
