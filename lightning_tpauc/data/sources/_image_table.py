"""A user's table of the paths of images."""

from pathlib import Path

import numpy as np

from lightning_tpauc.data.inputs import ImageInputs, listed_images
from lightning_tpauc.data.sources._images import ImageFileSource
from lightning_tpauc.data.sources._listing import Catalog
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
        folder = None if root is None else str(Path(root).expanduser().absolute())
        listing = {"image": image, "root": folder, "group": group, "header": header, "encoding": encoding}
        super().__init__(ImageInputs(image_size, listing=listing))
        self.path, self.image, self.label, self.root = path, image, label, root
        self.group, self.split, self.header, self.fold = group, split, header, fold
        self.encoding = encoding

    def subgroups(self, by: Column) -> np.ndarray:
        return self._table.subgroups(by)

    def catalog(self) -> Catalog:
        named = [column for column in (self.image, self.label, self.group, self.split, self.fold) if column is not None]
        table = self._table = read_table(self.path, named, header=self.header, encoding=self.encoding)
        column = table.find(self.image)
        self._folder, self._paths = listed_images(table, column, self.root)
        table.refuse_repeats(column, self._paths, REPEATED)
        roles, label = Roles(self.group, self.split, self.fold), table.lookup(self.label)
        unlabelled = self._trained and (label in (None, column) or not all(table.text(label or 0, allow_missing=True)))
        roles = roles.present_in(table) if self._trained else roles
        return catalog_of(table, self._paths, column, None if unlabelled else self.label, roles)
