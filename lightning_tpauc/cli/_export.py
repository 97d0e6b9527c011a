"""``lightning-tpauc export``."""

import argparse
from collections.abc import Sequence

from lightning_tpauc.cli._arguments import Parser


def _parser() -> argparse.ArgumentParser:
    parser = Parser("export")
    parser.allow_abbrev = True
    parser.add_argument("--ckpt_path", required=True, help="a checkpoint, or a run's folder for its best one")
    parser.add_argument("--out", required=True, help="the file: .onnx for ONNX, or .pt2 for a torch.export program")
    parser.add_model_options()
    parser.add_probability()
    return parser


def run(command: str, arguments: Sequence[str]) -> None:
    """Export a run, and say where its files are."""
    args = _parser().parse_args(arguments)
    from lightning_tpauc.run._run import Run, configured_model

    model = configured_model(args.ckpt_path, args.model)
    trained = Run.load(args.ckpt_path, deploy=args.deploy, model=model)
    description = trained.export(args.out, probability=args.probability, prevalence=args.prevalence)
    print(f"Wrote {args.out}, which gives the run's scores. Its inputs and its threshold are in {description}.")
