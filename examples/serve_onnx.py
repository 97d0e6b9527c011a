"""Scoring a table with an exported model. It needs onnxruntime and pandas, and neither torch nor lightning-tpauc.

python examples/serve_onnx.py model.onnx new.csv
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd


def _spelling(value: object) -> str:
    """The category lists are in lower case, with single spaces, no final point, and "" for a missing value."""
    if pd.isna(value):
        return ""
    return f"{value:.15g}" if isinstance(value, float) else " ".join(str(value).casefold().split()).rstrip(".")


def serve(path: str, frame: pd.DataFrame) -> pd.DataFrame:
    about, inputs = json.loads(Path(path).with_suffix(".json").read_text(encoding="utf-8")), {}
    for wanted in about["inputs"]:
        if wanted["name"] == "numbers":
            inputs["numbers"] = frame[wanted["columns"]].to_numpy(np.float64, na_value=np.nan)
        else:  # a category that is not in its list gets -1
            codes = [
                pd.Index(about["categories"][name]).get_indexer(frame[name].map(_spelling))
                for name in wanted["columns"]
            ]
            inputs["categories"] = np.stack(codes, 1).astype(np.int64)
    scores = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    flagged = None if about["threshold"] is None else scores >= about["threshold"]
    return pd.DataFrame({"score": scores, "flagged": flagged}, index=frame.index)


if __name__ == "__main__":
    print(serve(sys.argv[1], pd.read_csv(sys.argv[2])))
