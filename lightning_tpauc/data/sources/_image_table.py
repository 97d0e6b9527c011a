"""A user's table of the paths of images."""

import os
from pathlib import Path

import numpy as np

from lightning_tpauc.data.sources._base import Catalog
from lightning_tpauc.data.sources._images import ImageFileSource, existing_folder
from lightning_tpauc.data.sources._roles import REPEATED, Roles, catalog_of
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import Column


class ImageTable(ImageFileSource):
    """Images that a table lists. Give columns by name, or by number from 0.

    Args:
        path: The file.
        image: The column of paths.
        label: The column of labels.
        root: The folder that relative paths start from. By default the file's own.
        group: A column whose images stay in one split, such as the patient.
        split: A column of ready-made splits: train, val or test.
        header: Whether there is a header. By default it is found from the content.
        image_size: The side that images are resized to. By default the model's.
        fold: A column of ready-made folds. `fit` then trains one model for each, as with `--folds`.
        encoding: The text's encoding, unless it is UTF-8, UTF-16 or Windows-1252.

    Examples:
        >>> from lightning_tpauc.data import LongTailDataModule
        >>> data = LongTailDataModule(ImageTable("list.csv", image="file", label="finding"), ["melanoma"])
    """

    def __init__(
        self,
        path: str,
        image: Column,
        label: Column,
        *,
        root: str | None = None,
        group: Column | None = None,
        split: Column | None = None,
        header: bool | None = None,
        image_size: int | None = None,
        fold: Column | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(image_size)
        self.path, self.image, self.label, self.root = path, image, label, root
        self.group, self.split, self.header, self.fold = group, split, header, fold
        self.encoding = encoding

    def paths(self) -> tuple[np.ndarray, Path, np.ndarray]:
        """Return the images that the table lists, in its order, the folder that they are in, and their cells."""
        named = [column for column in (self.image, self.label, self.group, self.split, self.fold) if column is not None]
        table = self._table = read_table(self.path, named, header=self.header, encoding=self.encoding)
        folder = existing_folder(self.root or table.path.parent, "Set `root` to the folder of the images.")
        cells = table.text(column := table.find(self.image))
        paths = np.array([Path(os.path.normpath(cell.replace("\\", "/"))).as_posix() for cell in cells], dtype=object)
        for row, path in enumerate(paths):
            if not (folder / path).is_file():
                raise FileNotFoundError(
                    f"{table.where(column, row)}: there is no file {folder / path}. Correct the path, or set "
                    "`root` to the folder that it starts from."
                )
        return paths, folder, table.as_typed(column)

    def subgroups(self, by: Column) -> np.ndarray:
        return self._table.names_in(self._table.find(by), allow_missing=True)

    def catalog(self) -> Catalog:
        self._paths, self._folder, _ = self.paths()
        table, column = self._table, self._table.find(self.image)
        table.refuse_repeats(column, self._paths, REPEATED)
        roles, label = Roles(self.group, self.split, self.fold), table.lookup(self.label)
        unlabelled = self._trained and (label in (None, column) or not all(table.text(label or 0, allow_missing=True)))
        roles = roles.present_in(table) if self._trained else roles
        return catalog_of(table, self._paths, column, None if unlabelled else self.label, roles)
