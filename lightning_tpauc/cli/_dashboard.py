"""``lightning-tpauc dashboard``."""

import argparse
import json
from collections.abc import Sequence

from lightning_tpauc._terminal import PROGRAM
from lightning_tpauc.cli._main import COMMANDS
from lightning_tpauc.reporting._text import LOG_FORMAT
from lightning_tpauc.reporting._wandb import build_workspace, has_wandb_login, sections_for


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"{PROGRAM} dashboard", description=COMMANDS["dashboard"][1])
    parser.add_argument("--project", default=PROGRAM, help="the wandb project (default: %(default)s)")
    parser.add_argument("--entity", help="the team or user (default: that of the login)")
    parser.add_argument("--name", default="Two-way partial AUC", help="the workspace's name (default: %(default)s)")
    parser.add_argument("--log_format", default=LOG_FORMAT, help="that of `setup_tpauc` (default: %(default)s)")
    parser.add_argument("--dry-run", "--dry_run", action="store_true", help="print the workspace as JSON, offline")
    return parser


def run(command: str, arguments: Sequence[str]) -> None:
    """Save the workspace in a wandb project, or print it."""
    args = _parser().parse_args(arguments)
    if args.dry_run:
        sections = {
            title: [panel._asdict() for panel in panels] for title, panels in sections_for(args.log_format).items()
        }
        print(
            json.dumps(
                {"entity": args.entity, "project": args.project, "name": args.name, "sections": sections}, indent=2
            )
        )
        return
    if not has_wandb_login():
        raise ValueError("There is no wandb login. Run `wandb login`, or add --dry-run to see the workspace offline.")
    import wandb

    try:
        workspace = build_workspace(
            args.entity or wandb.Api().default_entity or "", args.project, args.name, args.log_format
        ).save()
    except wandb.Error as error:
        raise OSError(
            f"wandb did not save the workspace: {error}. Check that the project exists and has a run."
        ) from None
    print(f"Saved the workspace: {workspace.url}")
