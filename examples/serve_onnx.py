"""Scoring a table with an exported model. It needs onnxruntime and pandas, and neither torch nor lightning-tpauc.

python examples/serve_onnx.py model.onnx new.csv

It takes a CSV file with commas between the columns. How each cell is read stands in the model's JSON file.
"""

import hashlib
import json
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

UNITS = {
    "number": float,
    "seconds": lambda text: pd.Timedelta(text).total_seconds(),
    "days since 1970": lambda text: pd.to_datetime(text, utc=True).timestamp() / 86_400,
}


def _spelt(cell: str, steps: list[list[str]]) -> str:
    for name, *arguments in steps:
        if name == "replace":
            cell = re.sub(arguments[0], arguments[1], cell)
        elif name == "nfkc":
            cell = unicodedata.normalize("NFKC", cell)
        elif name == "casefold":
            cell = cell.casefold()
        elif re.fullmatch(arguments[0], cell):
            cell = f"{float(cell.replace(',', '.').replace('−', '-')) + 0:.15g}"
    return cell


def _value(cell: str, name: str, column: dict[str, Any]) -> float:
    for lookup in column.get("lookups", ()):
        if (text := _spelt(cell, lookup["steps"])) in lookup["codes"]:
            return lookup["codes"][text]
    if column.get("unknown") is not None:
        return column["unknown"]
    if "unit" in column and not (text := _spelt(cell, column["steps"])):
        return np.nan
    if "unit" in column and re.fullmatch(column["pattern"], text):
        return UNITS[column["unit"]](text)
    raise ValueError(f"Column {name!r}: {cell!r:.60} is not a plainly written {column['type']}.")


def _from_lists(about: dict[str, Any], name: str) -> dict[str, Any]:
    """Describe a column of an export of release 2, which has only lists."""
    gaps = "|".join(map(re.escape, about["missing"]))
    steps = [["replace", r"^\s+|\s+$", ""], ["replace", f"(?i)^({gaps})$", ""]]
    if name not in about["categories"]:
        unit = "days since 1970" if name in about.get("dates", ()) else "number"
        return {"type": "number", "steps": steps, "pattern": ".*", "unit": unit}
    steps += [
        ["nfkc"],
        ["number", r"[-+]?[0-9]{1,15}(\.[0-9]{0,2})?"],
        ["casefold"],
        ["replace", r"\.+$|(?<=\s)\s", ""],
    ]
    codes = {value: code for code, value in enumerate(about["categories"][name])}
    return {"lookups": [{"steps": steps, "codes": codes}], "unknown": -1}


def _description_of(path: Path, model: bytes) -> dict[str, Any]:
    sidecar = path.with_suffix(".json")
    about = json.loads(sidecar.read_text(encoding="utf-8"))
    # Exports before version 0.4 name no files.
    if "files" in about and hashlib.sha256(model).hexdigest() not in about["files"].values():
        raise ValueError(f"{path} is damaged, or {sidecar} belongs to another model. Copy both files again.")
    return about


def _inputs_of(frame: pd.DataFrame, about: dict[str, Any]) -> dict[str, np.ndarray]:
    inputs = {}
    for wanted in about["inputs"]:
        values = []
        for name in wanted["columns"]:
            column = about["columns"][name] if "columns" in about else _from_lists(about, name)
            rows, cells = pd.factorize(frame[name].astype("string").fillna(""))
            values.append(np.array([_value(cell, name, column) for cell in cells], wanted["dtype"])[rows])
        inputs[wanted["name"]] = np.stack(values, 1)
    return inputs


def serve(path: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Return each row's `score` and `flagged`. With many labels, the names end in the label's, as in `score_rash`."""
    model = Path(path).read_bytes()
    about = _description_of(Path(path), model)
    labels = about.get("labels", [about])
    scores = onnxruntime.InferenceSession(model).run(["score"], _inputs_of(frame, about))[0]
    scores = scores.astype(np.float64).reshape(len(frame), len(labels))  # or NumPy would round the threshold
    if np.isnan(scores).any():
        row = frame.index[np.isnan(scores).any(1)][0]
        raise ValueError(f"Row {row} got NaN for its score, so it cannot be decided. Look for a huge value in it.")
    decided = pd.DataFrame(index=frame.index)
    for label, own in zip(labels, scores.T, strict=True):
        ending = f"_{label['name']}" if "name" in label else ""
        decided[f"score{ending}"] = own
        decided[f"flagged{ending}"] = None if label["threshold"] is None else own >= label["threshold"]
    return decided


if __name__ == "__main__":
    print(serve(sys.argv[1], pd.read_csv(sys.argv[2], dtype=str, keep_default_na=False)))
