"""Inputs that are images: finding files, folders and tables of them, and decoding them to squares."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import Dataset

from lightning_tpauc._types import Options, State
from lightning_tpauc.data._batches import AnyBatch
from lightning_tpauc.data._copies import Contents, array_digests
from lightning_tpauc.data.inputs._base import Form, Inputs, Reading, holds_tensors
from lightning_tpauc.data.inputs._table import named_by
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import RawTable, compiled, names_in_paths
from lightning_tpauc.models._hub import Sizing, squared

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")  # none of which starts another program
_UNREADABLE = (".heic", ".heif", ".dcm", ".nii", ".nii.gz", ".svs", ".jp2")
_CHANNELS = (1, 3, 4)
_PHOTOMETRIC_TAG, _ORIENTATION_TAG = 262, 274
_FULL_WHITE, _DIMMEST_BYTE = 65535, 32
_MOST_WHOLE_PIXELS, _STRIP_PIXELS = 1 << 25, 1 << 22
_ONE_HUGE_IMAGE = Lock()  # at a time, however many threads decode

_SMALLEST_SIDE, _USUAL_SIDE = 8, 224
_BRIGHTEST = 1.5  # which leaves room for the overshoot of a resizing


def check_image_size(size: int) -> None:
    """Refuse a side that no network is meant for."""
    if not _SMALLEST_SIDE <= size <= 4096:
        raise ValueError(f"`image_size` must be from 8 to 4096 pixels, got {size}.")


def existing_folder(root: str | Path, advice: str) -> Path:
    """Return ``root`` as a path, or say that it is missing."""
    path = Path(root).expanduser()
    if not path.is_dir():
        raise FileNotFoundError(
            f"The data folder {path} {'is a file' if path.exists() else 'does not exist'}. {advice}"
        )
    return path


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[str]:
    """Return the sorted names of the folders in ``folder``, without hidden ones."""
    return sorted(entry.name for entry in os.scandir(folder) if entry.is_dir() and not _is_stray(entry.name))


def image_files(root: Path, folder: str = "") -> Iterator[str]:
    """Yield the images at any depth under ``root / folder``, as paths from ``root``."""
    with os.scandir(root / folder) as entries:
        for entry in entries:
            relative = f"{folder}/{entry.name}" if folder else entry.name
            if _is_stray(entry.name):
                continue
            if entry.is_dir():
                yield from image_files(root, relative)
            elif entry.name.lower().endswith(_SUFFIXES):
                yield relative
            elif entry.name.lower().endswith(_UNREADABLE):
                raise ValueError(f"{root / relative} is in an image format that cannot be read. Convert it to PNG.")


_FOR_A_DIGEST = Sizing(32, "box", white=_FULL_WHITE)


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _flattened(image: Image.Image) -> Image.Image:
    """Return RGB on white. Grey of over 8 bits becomes floats, since RGB would clip everything above 255."""
    if _is_deep(image):
        return Image.fromarray(np.asarray(image, dtype=np.float32))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _shrunk(image: Image.Image) -> Image.Image:
    """Flatten and shrink a huge image a strip at a time, since each step on the whole would copy it."""
    factor = math.ceil(math.sqrt(image.width * image.height / _MOST_WHOLE_PIXELS))
    size = math.ceil(image.width / factor), math.ceil(image.height / factor)
    small = Image.new("F" if _is_deep(image) else "RGB", size)
    rows = 1 + _STRIP_PIXELS // (image.width * factor)
    for top in range(0, small.height, rows):
        strip = image.crop((0, top * factor, image.width, min((top + rows) * factor, image.height)))
        small.paste(_flattened(strip).reduce(factor), (0, top))
    small.getexif()[_ORIENTATION_TAG] = image.getexif().get(_ORIENTATION_TAG, 1)
    return small


def _from_0_to_1(pixels: np.ndarray, are_floats: bool, white: int | None) -> np.ndarray:
    if not are_floats and white is None and 0 < pixels.max() < _FULL_WHITE / 4:
        raise ValueError("it uses at most 14 of its 16 bits, unlike those of training, and needs scaling to all 16")
    brightest = 1 if are_floats else white or _FULL_WHITE
    if not 0 <= pixels.min() <= pixels.max() <= brightest:
        raise ValueError(
            f"its values run from {pixels.min():g} to {pixels.max():g}, and need scaling to 0 to {brightest}"
        )
    return pixels / brightest


def _as_tensor(image: Image.Image, sizing: Sizing) -> Tensor:
    """Return an image upright, in RGB and as a square, as (3, side, side) floats from 0 to 1."""
    # An MPO file is a photo with its preview, and a later page has been chosen by the caller.
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO" and image.tell() == 0:
        if not sizing.draft:
            raise ValueError("it has several pages or frames, and each needs a file of its own")
        warnings.warn("An image has several pages or frames, and only the first is scored.", stacklevel=1)
    white_is_zero = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0  # which Pillow heeds only up to 8 bits
    are_floats = image.mode == "F"
    if image.width * image.height > _MOST_WHOLE_PIXELS:
        image = _shrunk(image)
    image = _flattened(ImageOps.exif_transpose(image))
    if not _is_deep(image):
        return torch.from_numpy(np.asarray(squared(image, sizing), dtype=np.float32) / 255).permute(2, 0, 1)
    pixels = _from_0_to_1(np.asarray(image), are_floats, sizing.white)
    grey = np.asarray(squared(Image.fromarray(1 - pixels if white_is_zero else pixels), sizing)).clip(0, 1)
    return torch.from_numpy(grey[..., None].repeat(3, 2)).permute(2, 0, 1)


def white_of(files: Iterable[Path]) -> int | None:
    """Return the most that the bits of some 16-bit images can hold. Scanners often fill only 10, 12 or 14."""
    brightest = []
    for path in files:
        with _opened(path) as image:
            if image.mode.startswith("I"):
                brightest.append(int(np.asarray(image).max()))
    if not brightest:
        return None
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if max(brightest) < 2**bits), _FULL_WHITE)


def check_pixels(images: Tensor, *, is_strict: bool) -> None:
    """Refuse floats from 0 to 255. ``is_strict`` refuses normalised ones too, as a pretrained network must."""
    if not images.is_floating_point() or not images.numel():
        return
    low, high = images.min().item(), images.max().item()
    is_outside = low < 1 - _BRIGHTEST or high > _BRIGHTEST
    if is_outside and (is_strict or (low >= 0 and _DIMMEST_BYTE < high <= 255)):
        raise ValueError(
            f"The model takes images from 0 to 1, and these run from {low:.3g} to {high:.3g}. Divide them by 255, or "
            "give them as uint8, and leave normalising to the model."
        )


def _draft(image: Image.Image, side: int) -> None:
    size = image.size
    image.draft(None, (side, side))
    if image.size != size:
        warnings.warn(
            "This run decodes a large JPEG file at a fraction of its size, so the same picture gets a slightly "
            "different score in another form. Keep to files, or train it anew.",
            stacklevel=1,
        )


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with closing(Image.open(path, formats=[name for name in _FORMATS if name in _known_formats()])) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"The image {path} cannot be read: {error}. Replace or remove it.") from None


def read_image(path: Path, sizing: Sizing) -> Tensor:
    """Return an image file as a network takes it."""
    with _opened(path) as image:
        if sizing.draft:
            _draft(image, sizing.side)
        is_huge = image.width * image.height > _MOST_WHOLE_PIXELS
        with _ONE_HUGE_IMAGE if is_huge else nullcontext(), closing(image):
            return _as_tensor(image, sizing)


def is_image_file(path: str | os.PathLike[str]) -> bool:
    """Say whether a file is named as an image is."""
    return os.fspath(path).lower().endswith(_SUFFIXES + _UNREADABLE)


def as_image(image: object, sizing: Sizing) -> Tensor:
    """Return what ``read_image`` gives, also for an open image, or for its bytes with the channels first or last."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser(), sizing)
    if is_bytes_of_image(image):
        pixels = np.asarray(image.cpu() if isinstance(image, Tensor) else image)
        if pixels.ndim == 3 and len(pixels) in _CHANNELS:
            pixels = np.moveaxis(pixels, 0, -1)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if not isinstance(image, Image.Image):
        raise TypeError(
            f"An image must be a path or a PIL image, not a {type(image).__name__}. Stack tensors into one."
        )
    # One that is not decoded yet is still its file.
    if getattr(image, "tile", None) and image.tell() == 0 and (name := getattr(image, "filename", "")):
        return read_image(Path(name), sizing)
    return _as_tensor(image, sizing)


def image_contents(images: Any) -> Contents:
    """Know images by their pixels at a small size, so that the format of their files does not matter."""

    def digest(place: int) -> int:
        return array_digests([as_image(images[place : place + 1][0], _FOR_A_DIGEST).numpy()])[0]

    with ThreadPoolExecutor() as pool:  # Pillow decodes without Python's lock
        return Contents.of(np.fromiter(pool.map(digest, range(len(images))), np.int64))


def is_bytes_of_image(value: object) -> bool:
    """Say whether something is one image's pixels from 0 to 255."""
    if not isinstance(value, Tensor | np.ndarray) or value.dtype not in (torch.uint8, np.uint8):
        return False
    return value.ndim == 2 or (value.ndim == 3 and (value.shape[0] in _CHANNELS or value.shape[-1] in _CHANNELS))


def _known_formats() -> list[str]:
    Image.init()
    return Image.ID


def listed_images(table: RawTable, column: int, root: str | None) -> tuple[Path, np.ndarray]:
    """Return the folder of the images that a table lists, and their paths from there."""
    folder = existing_folder(root or table.path.parent, "Set `root` to the folder of the images.")
    paths = [Path(os.path.normpath(cell.replace("\\", "/"))).as_posix() for cell in table.text(column)]
    for row, path in enumerate(paths):
        if not (folder / path).is_file():
            raise FileNotFoundError(
                f"{table.where(column, row)}: there is no file {folder / path}. Correct the path, or set "
                "`root` to the folder that it starts from."
            )
    return folder, np.array(paths, dtype=object)


class _Firsts:
    """The inputs of a Dataset, without any labels, a slice at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, rows: slice) -> list[Any]:
        samples = (self._dataset[row] for row in range(len(self))[rows])
        return [sample[0] if isinstance(sample, tuple | list) else sample for sample in samples]


class ImageInputs(Inputs):
    """Decodes images to squares of one size.

    Args:
        image_size: The side that the user asked for. By default the model's.
        group_pattern: Finds an image's group in its path.
        listing: If a table listed the images, its options: image, root, group, header and encoding.
    """

    kind = "images"

    def __init__(
        self, image_size: int | None, *, group_pattern: str | None = None, listing: Options | None = None
    ) -> None:
        if image_size is not None:
            check_image_size(image_size)
        if group_pattern is not None:
            compiled(group_pattern, "group_pattern")
        super().__init__()
        self.image_size, self._side = image_size, image_size or _USUAL_SIDE
        self.keeps_small = False  # whether the model has no use for enlarged images
        self.own_side: int | None = None  # that of the training files, if they are not to be enlarged
        self._group_pattern, self._listing = group_pattern, listing
        self.method: dict[str, Any] = {}  # what `Sizing` takes beside the side
        self._is_settled = self._is_measured = False

    @property
    def side(self) -> int:
        """That of the squares."""
        return min(self._side, self.own_side or self._side)

    def measure_depth(self, files: Iterable[Path]) -> None:
        """Learn how many bits the files use."""
        if not self._is_measured:
            self.method, self._is_measured = self.method | {"white": white_of(files)}, True

    def measure(self, files: Sequence[Path]) -> None:
        """Learn the size of the training files, if the model is not to get them enlarged."""
        if not self.keeps_small or self.image_size or self._is_settled or self.own_side:
            return
        sides = []
        for path in files:
            with _opened(path) as image:
                sides.append(max(image.size))
        self.own_side = max(_SMALLEST_SIDE, int(np.median(sides)))
        if self.own_side < self._side:
            self.method = self.method | {"crop": None}
        self._is_settled = True

    @property
    def forms(self) -> dict[str, Form]:
        return self._forms or {"": Form([3, self.side, self.side])}

    @property
    def column(self) -> str | int | None:
        """The column of paths, if a table listed the images."""
        if self._listing is None:
            return None
        return self._listing["image"]

    def columns_read(self) -> tuple[list[str], str | int | None]:
        if self._listing is None:
            return [], None
        if self._listing["group"] is None and self._group_pattern is not None:
            return [str(self.column)], self.column
        return [str(self.column)], self._listing["group"]

    def option(self, name: str) -> Any:
        return self._group_pattern if name == "group_pattern" else None

    def name_column(self, name: str) -> None:
        """Find the column of paths by its name from now on."""
        self._listing = (self._listing or {}) | {"image": name}

    def state(self) -> State:
        names = {"group_pattern": self._group_pattern, "listing": self._listing}
        shape = self._forms[""].shape if self._forms else None
        return {"kind": self.kind, "side": self.side, "method": self.method, "shape": shape} | names

    def adopt_method(self, method: Options) -> None:
        """Resize as a trained model's images were."""
        self.method, self._is_settled, self._is_measured = method, True, True

    def suit_resizing(self, interpolation: str, crop: float | None) -> None:
        """Hear how a new model's pretraining resized. A size that the user asked for keeps the whole image."""
        if not self._is_settled:
            self.method = self.method | {"interpolation": interpolation, "crop": None if self.image_size else crop}

    @property
    def sizing(self) -> Sizing:
        return Sizing(self.side, **self.method)

    @classmethod
    def restored(cls, state: State) -> "ImageInputs":
        inputs = cls(None, group_pattern=state["group_pattern"], listing=state["listing"])
        inputs.image_size = inputs._side = state["side"]
        inputs.adopt_method(state["method"])
        if state["shape"]:
            inputs._forms = {"": Form(state["shape"])}
        return inputs

    @classmethod
    def of_shape(cls, shape: list[int]) -> "ImageInputs":
        """Return the inputs of a network that was trained on colour images which were tensors already."""
        return cls.restored(cls(None).state() | {"side": shape[-1], "shape": shape})

    def suit(self, image_size: int | None = None, embedded: bool = False, coded: bool = False) -> None:
        self._side = self.image_size or image_size or self._side

    def decode(self, images: Sequence[Any]) -> Tensor:
        """Return files or PIL images as one batch."""
        return torch.stack([as_image(image, self.sizing) for image in images])

    def groups_in(self, paths: Iterable[str]) -> np.ndarray | None:
        """Return each image's group, if paths name them."""
        if self._group_pattern is None:
            return None
        return names_in_paths(paths, self._group_pattern, "group_pattern")

    def read(self, raw: object, batch_size: int) -> Reading:
        if self._holds_raw_images(raw):
            images = [raw] if is_bytes_of_image(raw) else _Firsts(raw) if isinstance(raw, Dataset) else raw
            return self._reading(images, batch_size)
        reading = super().read(raw, batch_size)
        if not self._forms and holds_tensors(raw):  # training had files, which floats cannot be compared with
            reading = reading._replace(contents=lambda: None)
        return reading._replace(batches=map(self._as_from_files, reading.batches)) if self._resizes_bytes else reading

    @property
    def _resizes_bytes(self) -> bool:
        return not self.sizing.draft and self.forms[""].shape[1] == self.side

    def _as_from_files(self, batch: AnyBatch) -> Any:
        """Decode the bytes that a DataLoader gives, and refuse floats that no file could have given."""
        if isinstance(batch, list | tuple):
            return [self._as_from_files(batch[0]), *batch[1:]]
        if not isinstance(batch, Tensor) or batch.ndim != 4 or not len(batch):
            return batch
        if is_bytes_of_image(batch[0]):
            return self.decode(list(batch))
        check_pixels(batch, is_strict=not self._forms)
        return batch

    def _holds_raw_images(self, raw: Any) -> bool:
        """Bytes and PIL images are resized as files are. Floats are what the network takes."""
        if not self._resizes_bytes:
            return False
        if isinstance(raw, Dataset) and isinstance(raw, Sized) and len(raw):
            return isinstance(first := _Firsts(raw)[:1][0], Image.Image) or is_bytes_of_image(first)
        is_batch = isinstance(raw, Tensor | np.ndarray) and raw.ndim == 4 and len(raw) > 0
        return is_bytes_of_image(raw[0] if is_batch else raw)

    def read_raw(self, raw: Any, batch_size: int) -> Reading:
        is_path = isinstance(raw, str | os.PathLike)
        if is_path and Path(raw).expanduser().is_dir():
            root = Path(raw).expanduser()
            names = sorted(image_files(root))
            if not names:
                raise ValueError(f"There are no images under {root}.")
            return self._read_files([root / name for name in names], names, batch_size)
        if hasattr(raw, "columns") or (is_path and not is_image_file(raw)):
            return self._read_listing(raw, batch_size)
        if is_path or isinstance(raw, Image.Image):
            images = [raw]
        else:
            images = list(raw)
        ids = [os.fspath(each) if isinstance(each, str | os.PathLike) else place for place, each in enumerate(images)]
        if all(isinstance(name, str) for name in ids):
            return self._read_files(images, ids, batch_size)
        return self._reading(images, batch_size)._replace(ids=ids)

    def _read_files(self, files: list[Any], names: list[Any], batch_size: int) -> Reading:
        return self._reading(files, batch_size)._replace(
            ids=names,
            groups=lambda: self.groups_in(names),
            subgroups=lambda by: None if self._listing else names_in_paths(names, str(by), "by"),
        )

    def _read_listing(self, raw: object, batch_size: int) -> Reading:
        if (options := self._listing) is None:
            raise ValueError("This model scores images. Give a folder, image files, PIL images or a tensor.")
        table = read_table(raw, [options["image"]], header=options["header"], encoding=options["encoding"])
        column, root = table.find(options["image"]), options["root"]
        # On another machine the training's folder is not there.
        folder, paths = listed_images(table, column, root if root and Path(root).is_dir() else None)
        reading = self._reading([folder / path for path in paths], batch_size)
        group = self.columns_read()[1]
        return named_by(table, group, self._group_pattern, reading._replace(ids=table.as_typed(column)))

    def _reading(self, images: Any, batch_size: int) -> Reading:
        if self._forms:  # training had tensors, which are known by other digests
            return Reading(self._batches(images, batch_size), contents=lambda: self._as_tensors(images))
        return Reading(self._batches(images, batch_size), contents=lambda: image_contents(images))

    def _as_tensors(self, images: Any) -> Contents:
        return Contents.of(array_digests(batch[0].numpy() for batch in self._batches(images, 1)))

    def _batches(self, images: Any, batch_size: int) -> Iterator[Tensor]:
        for start in range(0, len(images), batch_size):
            yield self.decode(images[start : start + batch_size])
