"""The options that only fit, validate, test and predict have, and the run that their checkpoint brings along."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from lightning_tpauc._archives import holds_foreign
from lightning_tpauc._types import Options
from lightning_tpauc.models._hub import HUB
from lightning_tpauc.module._loading import first_network, is_of_classifier, stored_arguments
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._checkpoints import checkpoint_in, read_checkpoint, run_of, saved_settings
from lightning_tpauc.run._parser import HELP, Parsed, parse_spec
from lightning_tpauc.run._spec import RunSpec, files_among

_NO_WEIGHTS = "There are no trained weights. Add --ckpt_path RUN/checkpoints/best.ckpt, as `fit` printed it."


def _add_options(command: str, parser: LightningArgumentParser) -> None:
    if command == "fit":
        purpose = "to resume from"
    else:
        purpose = "to load, such as RUN/checkpoints/best.ckpt"
    parser.add_argument("--ckpt_path", type=str | None, help=f"The checkpoint {purpose}.")
    if command == "fit":
        parser.add_argument(
            "--run_name",
            type=str | None,
            help="The run's folder, or its name. If that run was interrupted, this option resumes it.",
        )
        parser.add_argument("--then_test", type=bool, default=False, help="Test the best checkpoint at the end.")
    if command != "predict":
        parser.add_argument("--json", action="store_true", help="Print all results as JSON.")
    if command == "predict":
        parser.add_argument("--out", type=str | None, help="The CSV file. By default it is in the run's folder.")
        switch: Options = {"type": bool, "default": False, "nargs": "?", "const": True}
        parser.add_argument("--probability", **switch, help="Add the calibrated probability, for any --prevalence.")
        parser.add_argument("--reasons", **switch, help="Add the three columns that raise a flagged row's score most.")


def given_checkpoint(command: str, arguments: Arguments) -> Path | None:
    """Return the file that ``ckpt_path`` stands for. Outside ``fit``, a run's folder stands for its best one."""
    given = arguments.last("ckpt_path", outright=True)
    if not given:
        return None
    if command != "fit" and Path(given).is_dir():
        return checkpoint_in(Path(given))
    if not Path(given).is_file():
        raise FileNotFoundError(f"There is no checkpoint at {given}. Give a path such as RUN/checkpoints/best.ckpt.")
    return Path(given)


def describes_a_run(arguments: Arguments) -> bool:
    """Say whether there is a config, or else some data, or a request for help."""
    asks = any(flag in HELP or flag.endswith(".help") for flag in arguments.flags)
    has_data = any(arguments.last(key) for key in ("data", "data.source", "data.class_path"))
    return arguments.name is not None or has_data or asks


def _without_files_of_training(spec: RunSpec, run: Path) -> None:
    """A new file stands alone, without those that held the run's own splits or labels."""
    source = spec.source_options
    others = [name for name in files_among(source)[1:] if source.get(name)]
    if not others:
        return
    trained = saved_settings(run)["data"].get("source", {}).get("init_args", {})
    if str(Path(source["path"]).expanduser().absolute()) != trained.get("path"):
        source.update({name: None for name in others if source[name] == trained.get(name)})


def _with_stored_arguments(spec: RunSpec) -> RunSpec:
    """Let a lone checkpoint's hyperparameters replace the defaults of a user's own class."""
    model, checkpoint = spec.model, read_checkpoint(str(spec.start))
    if is_of_classifier(first_network(checkpoint)):
        return spec
    chosen = model.chosen_options()
    stored = stored_arguments(model.kind, checkpoint)
    open_names = [name for name in stored if name in model.options and name not in chosen]
    stored = json.loads(
        json.dumps({name: stored[name] for name in open_names if not holds_foreign(stored[name])}, default=str)
    )
    return replace(spec, model=model.with_options(**stored))


def _with_stored_hub_config(spec: RunSpec) -> RunSpec:
    """Build a backbone of the hub as the checkpoint has it, whatever has become of it there."""
    if not str(spec.model.options.get("backbone")).startswith(f"{HUB}/") or "hub_config" not in spec.model.options:
        return spec
    stored = first_network(read_checkpoint(str(spec.start))).get("hyper_parameters", {})
    return replace(spec, model=spec.model.with_options(hub_config=stored.get("hub_config")))


def _named_run(arguments: Arguments) -> Path | None:
    """Return the run that ``run_name`` points to, as its folder or by its name."""
    name = arguments.last("run_name", outright=True)
    if not name:
        return None
    places = Path(arguments.last("trainer.default_root_dir") or "runs", name), Path(name).expanduser()
    return next((place for place in places if (place / "config.yaml").is_file()), None)


def _in_folder(spec: RunSpec, folder: Path) -> RunSpec:
    folder = folder.absolute()
    return replace(spec, trainer=spec.trainer.with_options(default_root_dir=str(folder.parent)), run_name=folder.name)


def _with_folder_as_name(spec: RunSpec) -> RunSpec:
    """A ``run_name`` such as runs/first is a folder, unless the root has a place of that name."""
    path = Path(spec.run_name or "").expanduser()
    is_folder = len(path.parts) > 1 and not (spec.root / path).parent.is_dir()
    if not is_folder:
        return spec
    return _in_folder(spec, path)


def parse_command(command: str, arguments: Arguments, *, model: Any = None, data: Any = None) -> Parsed:
    """Parse one of the four commands. The config of the checkpoint's run goes below all other options."""
    checkpoint = given_checkpoint(command, arguments)
    run = run_of(checkpoint) if checkpoint else None
    is_bare = command == "fit" and checkpoint is None and data is None and not describes_a_run(arguments)
    named = _named_run(arguments) if is_bare else None
    if earlier := run or named:
        arguments = arguments.after(earlier / "config.yaml")
    elif not describes_a_run(arguments) and data is None:
        if checkpoint is not None:
            read_checkpoint(checkpoint)
            raise ValueError(f"{checkpoint} is not in its run's folder. Add --config with that run's config.yaml.")
        if command != "fit":
            raise ValueError(_NO_WEIGHTS)
    spec, extras = parse_spec(command, arguments, partial(_add_options, command), model=model, data=data)
    spec = replace(spec, start=str(checkpoint) if checkpoint else spec.start)
    if named:
        spec = _in_folder(spec, named)
    else:
        spec = _with_folder_as_name(spec)
    if any(kind in str(spec.trainer.options["strategy"]) for kind in ("spawn", "fork", "notebook")):
        raise ValueError("Spawned processes cannot hand their results back. Use --trainer.strategy ddp.")
    if command != "fit" and not Path(spec.start or "").is_file():
        raise ValueError(_NO_WEIGHTS)
    if command != "fit" and run is not None:
        _without_files_of_training(spec, run)
    elif command != "fit":
        spec = _with_stored_arguments(spec)
    return Parsed(spec if command == "fit" else _with_stored_hub_config(spec), extras)
