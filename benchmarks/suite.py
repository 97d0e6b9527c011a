"""Fetch the twelve tables of docs/explanation/results.md from their public sources: python -m benchmarks.suite DIR.

Each becomes DIR/NAME.parquet, with the features x0, x1 and so on and the label y, beside DIR/regions.csv.
"""

import argparse
import hashlib
import io
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import numpy as np
import pandas as pd

from lightning_tpauc._files import atomic_write, write_text

BROWNLEE = "https://raw.githubusercontent.com/jbrownlee/Datasets/master"
ADBENCH = "https://raw.githubusercontent.com/Minqi824/ADBench/main/adbench/datasets/Classical"
MOST_ROWS = 40_000


class Recipe(NamedTuple):
    """How a table is made.

    Attributes:
        positive: For a CSV file, which values of its last column are positive.
        regions: Its α = β for a linear model, a small MLP and a strong model, such that each scores above 0.
        checksum: That of the finished table. The two that are sampled down have none.
    """

    url: str
    positive: str | None
    regions: tuple[float, float, float]
    checksum: str | None


RECIPES = {
    "adult": Recipe(f"{BROWNLEE}/adult-train.csv", "y == '>50K'", (0.3, 0.3, 0.3), "8c93f3425383079f33f3076b6c5b5072"),
    "wine": Recipe(f"{BROWNLEE}/winequality-white.csv", "y >= 8", (0.5, 0.5, 0.5), "b3d8ab818bfbb4490adeae515f35175c"),
    "abalone": Recipe(f"{BROWNLEE}/abalone.csv", "y >= 15", (0.4, 0.4, 0.4), "7e5c265affdd40344fe150c952cae590"),
    "german": Recipe(f"{BROWNLEE}/german.csv", "y == 2", (0.5, 0.5, 0.5), "ae164a99b6a386505e2ba9f18aeb8f24"),
    "mammography": Recipe(f"{BROWNLEE}/mammography.csv", "y == 1", (0.2, 0.2, 0.2), "0d92ef2c0e62257e22a120c6961b83cc"),
    "campaign": Recipe(f"{ADBENCH}/5_campaign.npz", None, (0.2, 0.2, 0.2), None),
    "magic": Recipe(f"{ADBENCH}/22_magic.gamma.npz", None, (0.4, 0.3, 0.2), "1724cbe5133d8baaa2a6a69ad516d222"),
    "celeba": Recipe(f"{ADBENCH}/8_celeba.npz", None, (0.1, 0.1, 0.1), None),
    "landsat": Recipe(f"{ADBENCH}/19_landsat.npz", None, (0.5, 0.3, 0.2), "a2b46ea8582143fa63062fefbaefe08b"),
    "fault": Recipe(f"{ADBENCH}/12_fault.npz", None, (0.5, 0.4, 0.4), "044badbc28426061c42c2d4cd99e40fa"),
    "spambase": Recipe(f"{ADBENCH}/35_SpamBase.npz", None, (0.1, 0.1, 0.1), "cb8e463b6df15515d9fb61c79c1479cc"),
    "annthyroid": Recipe(f"{ADBENCH}/2_annthyroid.npz", None, (0.2, 0.1, 0.05), "b680f78d17ff4896a9e7ffbffe69177c"),
}
_LEAST_POSITIVES = 2000  # of a table that is sampled down


def checksum(table: pd.DataFrame) -> str:
    """Return a digest of the cells, in any order of the rows."""
    lines = sorted(table.to_csv(index=False, header=False, lineterminator="\n").splitlines())
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:32]


def _read(content: bytes, positive: str | None) -> pd.DataFrame:
    if positive is None:
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        return pd.DataFrame(arrays["X"].astype(np.float32)).add_prefix("x").assign(y=arrays["y"].astype(np.int64))
    cells = pd.read_csv(io.BytesIO(content), header=None, skipinitialspace=True, quotechar="'")
    table = cells.iloc[:, :-1].add_prefix("x").assign(y=cells.iloc[:, -1])
    return table.assign(y=table.eval(positive).astype(np.int64))


def _sampled_down(table: pd.DataFrame) -> pd.DataFrame:
    positives = max(round(MOST_ROWS * table.y.mean()), _LEAST_POSITIVES)
    sizes = {1: positives, 0: MOST_ROWS - positives}
    return pd.concat([table[table.y == label].sample(size, random_state=0) for label, size in sizes.items()])


def fetch(name: str, recipe: Recipe) -> pd.DataFrame:
    """Download one table, check it, and shuffle its rows."""
    with urlopen(recipe.url, timeout=60) as answer:
        table = _read(answer.read(), recipe.positive)
    if recipe.checksum not in (None, checksum(table)):
        raise ValueError(f"{recipe.url} no longer holds the table {name!r} that the results were measured on.")
    if len(table) > MOST_ROWS:
        table = _sampled_down(table)
    return table.iloc[np.random.RandomState(0).permutation(len(table))].reset_index(drop=True)


def write_suite(folder: Path, recipes: dict[str, Recipe]) -> None:
    for name, recipe in recipes.items():
        if not (folder / f"{name}.parquet").is_file():
            table = fetch(name, recipe)
            with atomic_write(folder / f"{name}.parquet") as file:
                table.to_parquet(file)
    rows = [[name, *recipe.regions] for name, recipe in recipes.items()]
    regions = pd.DataFrame(rows, columns=["table", "linear", "mlp", "strong"])
    write_text(folder / "regions.csv", regions.to_csv(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_suite(parser.parse_args().folder, RECIPES)
