"""``lightning-tpauc export``."""

import argparse
from collections.abc import Sequence

from lightning_tpauc._shell import PROGRAM
from lightning_tpauc.cli._main import COMMANDS


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"{PROGRAM} export", description=COMMANDS["export"][1])
    parser.add_argument("--ckpt_path", required=True, help="a checkpoint, or a run's folder for its best one")
    parser.add_argument("--out", required=True, help="the file: .onnx for ONNX, or .pt2 for a torch.export program")
    return parser


def run(command: str, arguments: Sequence[str]) -> None:
    """Export a run, and say where its files are."""
    args = _parser().parse_args(arguments)
    from lightning_tpauc.run import Run

    description = Run.load(args.ckpt_path).export(args.out)
    print(f"Wrote {args.out}, which gives the run's scores. Its inputs and its threshold are in {description}.")
