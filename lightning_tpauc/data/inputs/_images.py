"""Inputs that are images: files, folders of them, tables of their paths, or PIL images."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lightning_tpauc.data.inputs._base import Form, Inputs, Reading
from lightning_tpauc.data.inputs._image_files import (
    as_image,
    check_image_size,
    existing_folder,
    image_files,
    is_image_file,
)
from lightning_tpauc.data.inputs._table import named_by
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import RawTable

_USUAL_SIDE = 224


def _compiled(pattern: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"`{option}` is not a regular expression: {error}.") from None


def names_in_paths(paths: Iterable[str], pattern: str, option: str) -> np.ndarray:
    """Return what a pattern finds in each path: its first part in parentheses, or else its whole match."""
    compiled, names = _compiled(pattern, option), []
    for path in paths:
        match = compiled.search(path)
        if match is None or not match[min(compiled.groups, 1)]:
            raise ValueError(f"`{option}` {pattern!r} finds no group in {path!r}. It must match every image.")
        names.append(match[min(compiled.groups, 1)])
    return np.array(names, dtype=object)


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


class ImageInputs(Inputs):
    """Decodes images to squares of one size.

    Args:
        image_size: The side that the user asked for. By default the model's.
        group_pattern: Finds an image's group in its path.
        listing: If a table listed the images, its options: image, root, group, header and encoding.
    """

    kind = "images"

    def __init__(
        self, image_size: int | None, *, group_pattern: str | None = None, listing: dict[str, Any] | None = None
    ) -> None:
        if image_size is not None:
            check_image_size(image_size)
        if group_pattern is not None:
            _compiled(group_pattern, "group_pattern")
        super().__init__()
        self.image_size, self.side = image_size, image_size or _USUAL_SIDE
        self._group_pattern, self._listing = group_pattern, listing

    @property
    def forms(self) -> dict[str, Form]:
        return self._forms or {"": Form([3, self.side, self.side])}

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "side": self.side, "group_pattern": self._group_pattern, "listing": self._listing}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "ImageInputs":
        inputs = cls(None, group_pattern=state.get("group_pattern"), listing=state.get("listing"))
        inputs.image_size = inputs.side = state["side"]
        return inputs

    @classmethod
    def of_shape(cls, shape: list[int]) -> "ImageInputs":
        """Return the inputs of a network that was trained on colour images which were tensors already."""
        inputs = cls.restored({"side": shape[-1]})
        inputs._forms = {"": Form(shape)}
        return inputs

    def suit(self, image_size: int | None = None, embedded: bool = False) -> None:
        self.side = self.image_size or image_size or self.side

    def decode(self, images: Sequence[Any]) -> Tensor:
        """Return files or PIL images as one batch."""
        return torch.stack([as_image(image, self.side) for image in images])

    def groups_in(self, paths: Iterable[str]) -> np.ndarray | None:
        """Return each image's group, if paths name them."""
        return None if self._group_pattern is None else names_in_paths(paths, self._group_pattern, "group_pattern")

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
        images = [raw] if is_path or isinstance(raw, Image.Image) else list(raw)
        ids = [os.fspath(each) if isinstance(each, str | os.PathLike) else place for place, each in enumerate(images)]
        if all(isinstance(name, str) for name in ids):
            return self._read_files(images, ids, batch_size)
        return Reading(self._batches(images, batch_size), ids)

    def _read_files(self, files: list[Any], names: list[Any], batch_size: int) -> Reading:
        return Reading(
            self._batches(files, batch_size),
            names,
            groups=lambda: self.groups_in(names),
            subgroups=lambda by: None if self._listing else names_in_paths(names, str(by), "by"),
        )

    def _read_listing(self, raw: Any, batch_size: int) -> Reading:
        if (options := self._listing) is None:
            raise ValueError("This model scores images. Give a folder, image files, PIL images or a tensor.")
        table = read_table(raw, [options["image"]], header=options["header"], encoding=options["encoding"])
        column, root = table.find(options["image"]), options["root"]
        # On another machine the training's folder is not there.
        folder, paths = listed_images(table, column, root if root and Path(root).is_dir() else None)
        batches = self._batches([folder / path for path in paths], batch_size)
        return named_by(table, options["group"], batches, table.as_typed(column))

    def _batches(self, images: list[Any], batch_size: int) -> Iterator[Tensor]:
        for start in range(0, len(images), batch_size):
            yield self.decode(images[start : start + batch_size])
