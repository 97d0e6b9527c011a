"""A user's table of the paths of images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lightning_tpauc._types import Options
from lightning_tpauc.data.inputs._images import ImageInputs, listed_images
from lightning_tpauc.data.sources._base import Catalog
from lightning_tpauc.data.sources._images import ImageFileSource
from lightning_tpauc.data.sources._tabular import (
    REPEATED,
    Roles,
    Table,
    catalog_of,
    check_label_options,
    feature_columns,
    has_labels,
    label_columns,
)
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import Column


class ImageTable(ImageFileSource):
    """A data source for images whose paths and labels are listed in a table. Give columns by name, or by number from 0.

    Args:
        path: The table's file.
        image: The column that holds the paths of the images.
        label: The column of labels, or a list of columns for several labels. With several, an empty cell means that the
            label was not measured.
        root: The folder that relative paths start from. By default the folder of the table.
        group: A column of groups, such as the patient. The images of one group stay in one split.
        split: A column of ready-made splits: train, val or test.
        header: Whether there is a header. By default it is found from the content.
        image_size: The side length, in pixels, that images are resized to. By default the size that the model needs.
        fold: A column of ready-made folds. `fit` then trains one model for each, as with `--folds`.
        encoding: The text's encoding, unless it is UTF-8.
        tag_separator: The separator between tags, if the column of labels holds lists such as `Mass|Nodule`.
        features: Ordinary columns, such as the age, that a model reads beside a frozen encoder's features.
        categorical: The columns among `features` whose numbers stand for categories.
        as_features: Those among them that are honest, although they look like the label, a group or the time.
        group_pattern: A regular expression that finds the group in the cells of `group`, or else in the images' paths.
            The group is the first part in parentheses, or else the whole match.

    Examples:
        >>> from lightning_tpauc.data import LongTailDataModule
        >>> data = LongTailDataModule(ImageTable("list.csv", image="file", label="finding"), ["melanoma"])
    """

    def __init__(
        self,
        path: str,
        image: Column,
        label: Column | list[Column],
        *,
        root: str | None = None,
        group: Column | None = None,
        split: Column | None = None,
        header: bool | None = None,
        image_size: int | None = None,
        fold: Column | None = None,
        encoding: str | None = None,
        tag_separator: str | None = None,
        features: Sequence[Column] = (),
        categorical: Sequence[Column] = (),
        as_features: Sequence[Column] = (),
        group_pattern: str | None = None,
    ) -> None:
        if root is None:
            folder = None
        else:
            folder = str(Path(root).expanduser().absolute())
        listing = {"image": image, "root": folder, "group": group, "header": header, "encoding": encoding}
        super().__init__(ImageInputs(image_size, group_pattern=group_pattern, listing=listing))
        self.path, self.image, self.label, self.root = path, image, label, root
        self.group, self.split, self.header, self.fold = group, split, header, fold
        self.encoding, self.tag_separator, self.group_pattern = encoding, tag_separator, group_pattern
        self.features, self.categorical, self.as_features = features, categorical, as_features
        check_label_options(label, tag_separator)

    def subgroups(self, by: Column) -> np.ndarray:
        return self._table.subgroups(by)

    def catalog(self) -> Catalog:
        is_in_paths = self.group is None and self.group_pattern is not None
        roles = Roles(self.image if is_in_paths else self.group, self.split, self.fold)
        named = [self.image, *label_columns(self.label), *roles.named()]
        table = self._table = read_table(self.path, named, header=self.header, encoding=self.encoding)
        column = table.find(self.image)
        if self.features and table.names is None:
            raise ValueError(f"{table.path} needs a header, by which `features` are found in new data. Add one.")
        if self.features:
            self.input_reader.name_column(table.name(column))
        self._folder, self._paths = listed_images(table, column, self.root)
        table.refuse_repeats(column, self._paths, REPEATED)
        label: Column | list[Column] | None = self.label
        if self._trained:
            roles, places = roles.present_in(table), list(map(table.lookup, label_columns(self.label)))
            if column in places or not has_labels(table, places):
                label = None
        return catalog_of(table, self._paths, column, label, roles, None, self.tag_separator, self.group_pattern)


class FeaturesOfImages(Table):
    """The ordinary columns of a table of images."""

    def __init__(self, images: ImageTable) -> None:
        reading: Options = {name: getattr(images, name) for name in ("header", "encoding", "tag_separator")}
        reading["as_features"] = images.as_features
        super().__init__(images.path, images.label, exclude=[images.image], categorical=images.categorical, **reading)
        self._features = images.features

    def _feature_columns(self) -> list[int]:
        table = self._table
        wanted = set(map(table.find, self._features))
        if wanted.intersection(map(table.find, [*label_columns(self.label), *self.exclude])):
            raise ValueError("`features` lists the column of labels or of images. Leave it out.")
        return feature_columns(table, set(range(len(table.columns))) - wanted)
