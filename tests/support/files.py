"""Small data sets, written as users have them."""

import numpy as np
import pandas as pd
from PIL import Image


def write_image(path, brightness=128, size=(12, 12), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).normal(brightness, 30, (*size[::-1], 3)).clip(0, 255)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def write_class_folders(root, sizes, name="{row:03d}.png"):
    """Each later class is brighter."""
    for place, (folder, size) in enumerate(sizes.items()):
        for row in range(size):
            write_image(
                root / folder / name.format(row=row, patient=row // 2), 100 + 8 * place, seed=1000 * place + row
            )
    return root


def patients(size=400, seed=0):
    """A table with numbers, categories, gaps and a column that is no feature."""
    random = np.random.default_rng(seed)
    sick = random.random(size) < 0.25
    return pd.DataFrame(
        {
            "note": [f"visit {row}" for row in range(size)],
            "patient": np.arange(size) // 2,
            "marker": (random.normal(size=size) + 2 * sick).round(4),
            "age": np.where(random.random(size) < 0.1, np.nan, random.integers(20, 90, size)),
            "site": random.choice(["north", "south", "Zürich"], size),
            "outcome": np.where(sick, "yes", "no"),
        }
    )


LABELS = ["rash", "fever", "cough"]


def findings(size=600, seed=0):
    """A table with three labels of different rarity, each with a marker of its own. Two were not always measured."""
    random = np.random.default_rng(seed)
    positive = random.random((size, 3)) < [0.3, 0.2, 0.12]
    markers = (random.normal(size=(size, 3)) + [3, 2.5, 2] * positive).round(4)
    labels = np.where(random.random((size, 3)) < [0, 0.2, 0.1], np.nan, positive)
    rows = {"note": [f"visit {row}" for row in range(size)], "patient": np.arange(size) // 2}
    rows["site"] = random.choice(["north", "south"], size)
    return pd.DataFrame(rows | dict(zip("xyz", markers.T, strict=True)) | dict(zip(LABELS, labels.T, strict=True)))


TOPICS = ["the", "of", "a", "study", "trial", "we", "cells", "mice", "dose", "effect", "sleep", "heart", "diet"]


def abstracts(size=200, seed=0):
    """Texts in which the positives speak of nudges. Some have no abstract."""
    random = np.random.default_rng(seed)
    relevant = random.random(size) < 0.3
    words = [[*random.choice(TOPICS, 14), *["nudge"] * int(is_one and random.random() < 0.9)] for is_one in relevant]
    texts = np.array([" ".join(random.permutation(each)) for each in words], object)
    texts[::25] = None
    return pd.DataFrame({"title": random.choice(TOPICS, size), "abstract": texts, "y": 1 * relevant})
