"""``lightning-tpauc predict``."""

from collections.abc import Sequence
from pathlib import Path

import torch
from lightning.pytorch.utilities import rank_zero_only

from lightning_tpauc._shell import shown
from lightning_tpauc.cli._arguments import Parser
from lightning_tpauc.evaluation import threshold_text
from lightning_tpauc.run import Predicted, has_no_data_config, predict_alone, predict_command


def _parser() -> Parser:
    """Without a config there is no DataModule and no Trainer to give options to."""
    parser = Parser("predict")
    parser.add_argument("--ckpt_path", required=True)
    parser.add_argument("--data.source.path", "--data.source.root", dest="inputs", required=True)
    parser.add_argument("--out", default="predictions.csv")
    parser.add_model_options()
    return parser


@rank_zero_only
def _print(predicted: Predicted) -> None:
    path, table, guarantee = predicted
    print(f"\nWrote the scores of {len(table):,} samples to {shown(path)}")
    if guarantee.threshold is None:
        print("None are flagged, since the checkpoint has no threshold to deploy.")
    else:
        threshold = threshold_text(guarantee.threshold, torch.tensor(table.score.to_numpy()))
        print(f"{table.flagged.sum():,} are flagged, at score >= {threshold}")
    if guarantee.shortfall != "unknown":
        print(guarantee)


def run(command: str, arguments: Sequence[str]) -> None:
    """Write a checkpoint's scores, and say how many are flagged."""
    if not has_no_data_config(arguments):
        _print(predict_command(arguments))
        return
    args = _parser().parse_args(arguments)
    _print(predict_alone(args.ckpt_path, args.inputs, Path(args.out), args.deploy, args.model))
