"""Finding the classes that a user names, and saying what becomes of the others."""

from collections.abc import Sequence
from difflib import get_close_matches
from itertools import compress

import numpy as np
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn

from lightning_tpauc.data.sources._listing import Catalog
from lightning_tpauc.data.tables._cells import label_key, parse_number
from lightning_tpauc.data.tables._labels import stray_spellings

_YAML_BOOLEANS = {True: ("true", "yes", "on", "1"), False: ("false", "no", "off", "0")}


def find_class(catalog: Catalog, wanted: str | float) -> int:
    """Return the place of the class that a user names."""
    names = catalog.class_names
    keys = [label_key(name) for name in names]
    # YAML reads a bare yes as True, so a boolean stands for any of its spellings.
    spellings = _YAML_BOOLEANS[wanted] if isinstance(wanted, bool) else (label_key(wanted),)
    by_name = next((keys.index(key) for key in spellings if key in keys), None)
    by_name = names.index(wanted) if isinstance(wanted, str) and wanted in names else by_name
    if catalog.indexed and type(wanted) is int and 0 <= wanted < len(names):
        if by_name not in (None, wanted):
            raise ValueError(
                f"The positive class {wanted} may be the class named {names[by_name or 0]!r} or the one at that index, "
                f'{names[wanted]!r}. Give its name as a string, such as "class:{names[by_name or 0]}".'
            )
        return wanted
    if by_name is None and str(wanted).removeprefix("class:") in names:
        by_name = names.index(str(wanted).removeprefix("class:"))
    if by_name is not None:
        return by_name
    close = get_close_matches(str(wanted), names, n=1)
    raise ValueError(
        f"There is no class {wanted!r}.{f' Did you mean {close[0]!r}?' if close else ''} The {len(names)} classes "
        f"{'(by name, or by index from 0) ' if catalog.indexed else ''}are {', '.join(map(repr, names[:20]))}"
        f"{' and more' if len(names) > 20 else ''}."
    )


def reaches(labels: Sequence[str], threshold: float) -> np.ndarray:
    """Return whether each numeric label is at least ``threshold``."""
    values = [parse_number(label, ".") for label in labels]
    for label, value in zip(labels, values, strict=True):
        if value is None or "," in label:
            raise ValueError(f"`positive_threshold` needs labels that are plain numbers, but one is {label!r}.")
    return np.array(values) >= threshold


def mention_labels(catalog: Catalog, targets: np.ndarray) -> None:
    """Say which labels count as negative, and warn of one that looks like a positive."""
    positives, negatives = (list(compress(catalog.class_names, side)) for side in (targets == 1, targets == 0))
    if len(negatives) > 1 and not catalog.indexed:
        listed = ", ".join(map(repr, negatives[:20])) + " and more" * (len(negatives) > 20)
        rank_zero_info(f"These labels count as negative: {listed}.")
    for label in [] if catalog.indexed else stray_spellings(positives, negatives):
        rows = np.count_nonzero(catalog.classes == catalog.class_names.index(label))
        rank_zero_warn(
            f"The label {label!r} counts as negative in {rows:,} rows, but looks like a spelling of "
            f"{' or '.join(map(repr, positives[:3]))}. Case does not count. Correct it, or add it to the positives."
        )
