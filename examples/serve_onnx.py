"""Scoring a table with an exported model. It needs onnxruntime and pandas, and neither torch nor lightning-tpauc.

python examples/serve_onnx.py model.onnx new.csv

It takes a plain CSV file, with commas between the columns, points in the numbers, and dates such as 2024-05-31.
"""

import json
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd


def _spelling(cell: str) -> str:
    """The category lists are in lower case, with single spaces, no final point, and numbers at their shortest."""
    cell = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    return f"{float(cell):.15g}" if re.fullmatch(r"[-+]?[0-9]{1,15}(\.0*)?", cell) else cell.rstrip(".")


def _numbers(cells: pd.Series, dated: bool) -> np.ndarray:
    """A date is its days since 1970."""
    if dated:
        return (
            (pd.to_datetime(cells, format="ISO8601", utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        ).to_numpy(np.float64)
    return cells.replace("", "nan").to_numpy(np.float64)


def serve(path: str, frame: pd.DataFrame) -> pd.DataFrame:
    about, inputs = json.loads(Path(path).with_suffix(".json").read_text(encoding="utf-8")), {}
    for wanted in about["inputs"]:
        cells = frame[list(dict.fromkeys(wanted["columns"]))].astype("string").fillna("")
        cells = cells.mask(cells.map(lambda cell: cell.strip().casefold() in about["missing"]), "")
        if wanted["name"] == "numbers":
            inputs["numbers"] = np.stack(
                [_numbers(cells[name], name in about.get("dates", ())) for name in wanted["columns"]], 1
            )
        else:  # a category that is not in its list gets -1
            codes = [pd.Index(about["categories"][name]).get_indexer(cells[name].map(_spelling)) for name in cells]
            inputs["categories"] = np.stack(codes, 1).astype(np.int64)
    scores = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    flagged = None if about["threshold"] is None else scores >= about["threshold"]
    return pd.DataFrame({"score": scores, "flagged": flagged}, index=frame.index)


if __name__ == "__main__":
    print(serve(sys.argv[1], pd.read_csv(sys.argv[2], dtype=str, keep_default_na=False)))
