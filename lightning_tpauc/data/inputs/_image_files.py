"""Finding and decoding image files."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")  # none of which starts another program
_UNREADABLE = (".heic", ".heif", ".dcm", ".nii", ".nii.gz", ".svs", ".jp2")


def check_image_size(size: int) -> None:
    """Refuse a side that no network is meant for."""
    if not 8 <= size <= 4096:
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


def _unit_range(image: Image.Image, side: int) -> np.ndarray:
    """Return (side, side, 3) floats from 0 to 1."""
    size = (side, side)
    if image.mode.startswith(("I", "F")):  # converting these to RGB would clip everything above 255
        pixels = np.asarray(image, dtype=np.float32) / (1 if image.mode == "F" else 65535)
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            raise ValueError("its values fit neither 16 unsigned bits nor floats from 0 to 1")
        grey = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
        return grey[..., None].repeat(3, 2)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR), dtype=np.float32) / 255


def read_image(path: Path, side: int) -> Tensor:
    """Return an image upright, in RGB and resized to a square, as (3, side, side) floats from 0 to 1."""
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in _known_formats()]) as image:
            image.draft(None, (side, side))  # lets a large JPEG decode at a fraction of its size
            return torch.from_numpy(_unit_range(ImageOps.exif_transpose(image), side)).permute(2, 0, 1)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"The image {path} cannot be read: {error}. Replace or remove it.") from None


def is_image_file(path: str | os.PathLike[str]) -> bool:
    """Say whether a file is named as an image is."""
    return os.fspath(path).lower().endswith(_SUFFIXES + _UNREADABLE)


def as_image(image: Image.Image | str | os.PathLike[str], side: int) -> Tensor:
    """Return what ``read_image`` gives for a file, or for an image that is open already."""
    if not isinstance(image, Image.Image | str | os.PathLike):
        raise TypeError(
            f"An image must be a path or a PIL image, not a {type(image).__name__}. Stack tensors into one."
        )
    if not isinstance(image, Image.Image):
        return read_image(Path(image).expanduser(), side)
    if getattr(image, "tile", None) and (name := getattr(image, "filename", "")):  # not decoded yet, so still the file
        return read_image(Path(name), side)
    return torch.from_numpy(_unit_range(ImageOps.exif_transpose(image), side)).permute(2, 0, 1)


def _known_formats() -> list[str]:
    Image.init()
    return Image.ID
