"""``lightning-tpauc predict``."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lightning_tpauc._terminal import shown
from lightning_tpauc.cli._arguments import SWITCH, Parser
from lightning_tpauc.cli._results import print_table
from lightning_tpauc.evaluation._guarantee import Guarantee, verdict_of
from lightning_tpauc.evaluation._words import printable, threshold_text
from lightning_tpauc.functional._labels import UNNAMED, column_name
from lightning_tpauc.run._predict import Predicted, has_no_data_config, predict_alone, predict_command
from lightning_tpauc.serving._predicting import Extras


def _parser() -> Parser:
    """Without a config there is no DataModule and no Trainer to give options to."""
    parser = Parser("predict")
    parser.add_argument("--ckpt_path", required=True)
    parser.add_argument("--data.source.path", "--data.source.root", dest="inputs", required=True)
    parser.add_argument("--out", default="predictions.csv")
    parser.add_model_options()
    parser.add_probability()
    parser.add_argument("--reasons", **SWITCH)
    return parser


def _flagged(table: pd.DataFrame, label: str, guarantee: Guarantee) -> list[str]:
    """Return how many samples a label's threshold flags, and that threshold."""
    if guarantee.threshold is None:
        return ["0", "none"]
    return [f"{table[column_name('flagged', label)].sum():,}", threshold_text(guarantee.threshold)]


def _print(predicted: Predicted) -> None:
    path, table, decisions = predicted
    guarantees = {label: decision.guarantee for label, decision in decisions.items()}
    print(f"\nWrote the scores of {len(table):,} samples to {shown(path)}")
    if UNNAMED not in guarantees:
        rows = [
            [printable(label), *_flagged(table, label, each), "yes" if each.certified else "no"]
            for label, each in guarantees.items()
        ]
        print_table("Labels", (["label", "flagged", "threshold", "certified"], rows))
        print(verdict_of(guarantees))
        return
    guarantee = guarantees[UNNAMED]
    if guarantee.threshold is None:
        print("None are flagged, since the checkpoint has no threshold to deploy.")
    else:
        print("{} are flagged, at score >= {}".format(*_flagged(table, UNNAMED, guarantee)))
    print(guarantee)


def run(command: str, arguments: Sequence[str]) -> None:
    """Write a checkpoint's scores, and say how many are flagged."""
    if not has_no_data_config(arguments):
        if predicted := predict_command(arguments):
            _print(predicted)
        return
    args = _parser().parse_args(arguments)
    extras = Extras(args.probability, args.prevalence, args.reasons)
    _print(predict_alone(args.ckpt_path, args.inputs, Path(args.out), args.deploy, args.model, extras))
