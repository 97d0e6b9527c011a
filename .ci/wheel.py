"""Install a built wheel outside the checkout, without extras, and run each preset briefly: python .ci/wheel.py.

A preset passes if it runs, or if its message names the extra that it needs. No model and no data is downloaded.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

BRIEF = "--trainer.max_epochs=1 --trainer.limit_train_batches=2 --trainer.accelerator=cpu --trainer.devices=1"
TABLE = "--data.source.path=table.csv --data.source.label=y --data.positive_classes=[1]"
IMAGES = "--data.source.root=cifar/train --data.positive_classes=[c1] --data.source.image_size=32"
CIFAR = "--data.imbalance=none --data.batch_size=32 --model.backbone=linear --data.source.root="
ON_DIGITS = ("ddp", "ddp-fp16", "wandb", "long")


def write_data() -> None:
    import numpy as np
    import pandas as pd
    from PIL import Image

    random, target = np.random.default_rng(0), np.arange(400) % 4 == 0
    words = [f"a {'rare' if each else 'common'} case of kind {row % 7}" for row, each in enumerate(target)]
    table = pd.DataFrame({"x": random.normal(size=400) + 2 * target, "y": 1 * target})
    table.to_csv("table.csv", index=False)
    table.assign(words=words).to_csv("texts.csv", index=False)
    folders = [(f"cifar/{part}/c{name}", 30) for part in ("train", "test") for name in range(10)]
    folders += [(f"cifar100/{part}/c{name:02}", 6) for part in ("train", "test") for name in range(100)]
    folders += [(f"tiny/train/n{name:08}/images", 12) for name in range(200)]
    Path("tiny").mkdir()
    Path("tiny/wnids.txt").write_text("".join(f"n{name:08}\n" for name in range(200)))
    for folder, count in folders:
        Path(folder).mkdir(parents=True)
        side, suffix = (64, "JPEG") if folder.startswith("tiny") else (32, "png")
        for number in range(count):
            Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8)).save(
                f"{folder}/{number}.{suffix}"
            )


def command_for(preset: str) -> str:
    fit = f"fit --config={preset} {BRIEF}"
    if preset in ("blend", "additive", "table", "tabular"):
        return f"{fit} {TABLE}"
    if preset == "text":
        return f"{fit} {TABLE} --data.source.path=texts.csv --data.source.text=[words]"
    if preset in ("images", "finetune", "probe"):
        return f"{fit} {IMAGES} --model.pretrained=false"
    if preset == "digits" or preset in ON_DIGITS:
        return f"fit --config=digits --config={preset} {BRIEF} --trainer.sync_batchnorm=false --trainer.strategy=auto"
    root = "cifar100" if preset.startswith("cifar100") else "tiny" if preset.startswith("tiny") else "cifar"
    if preset in ("paper/table1", "paper/gamma-sweep"):
        once = "--seeds=1 --folds=1 --jobs=1 --subsets=[cifar10-lt-1]"
        return f"compare --config={preset} {BRIEF} {CIFAR}{root} {once} --out={preset}"
    return f"fit --config=cifar10-lt-1 --config={preset} {BRIEF} {CIFAR}{root}"


def try_presets() -> None:
    """This part runs in the new environment."""
    from lightning_tpauc.cli import main

    write_data()
    folder = Path(__file__).parents[1] / "configs"  # only their names, so that one which the wheel lacks fails
    presets = sorted(path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.yaml"))
    commands = {preset: command_for(preset) for preset in presets}
    commands["export as ONNX"] = "export --ckpt_path=runs/kept --out=model.onnx"
    commands["additive"] += " --run_name=kept"
    failed = []
    for name, command in commands.items():
        printed, outcome = io.StringIO(), "runs"
        try:
            with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
                main(command.split())
        except SystemExit:
            message = printed.getvalue().strip().splitlines()[-1]
            outcome = f"names its extra: {message}" if "the extra `" in message else f"FAILS: {message}"
        print(f"{name}: {outcome}", flush=True)
        failed += [name] if outcome.startswith("FAILS") else []
    sys.exit(f"These failed: {failed}" if failed else 0)


def install_and_try() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # A copy, so that the files of an earlier build cannot stand in for any that the wheel leaves out.
        leftovers = shutil.ignore_patterns(".*", "build", "*.egg-info", "runs", "site")
        shutil.copytree(Path(__file__).parents[1], folder / "source", ignore=leftovers)
        venv.create(folder / "environment", with_pip=True)
        python = folder / "environment" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
        subprocess.run([python, "-m", "pip", "wheel", "--quiet", "--no-deps", "./source"], cwd=folder, check=True)
        shutil.rmtree(folder / "source")
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *folder.glob("*.whl")], check=True)
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline"}
        sys.exit(subprocess.run([python, "-I", Path(__file__).resolve(), "try"], cwd=folder, env=offline).returncode)


if __name__ == "__main__":
    try_presets() if sys.argv[1:] == ["try"] else install_and_try()
