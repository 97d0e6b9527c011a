"""Installing for the GPU tests on a node that has its own torch and no network. The Makefile calls both steps.

python .ci/offline.py download WHEELS   # with a network, and with the node's version of Python and its platform
python .ci/offline.py install WHEELS    # on the node, with the Python that has torch and torchvision
"""

import json
import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ENVIRONMENT = Path(".venv-offline")
OF_THE_NODE = re.compile(r"torch|torchvision|triton|lightning-tpauc|(nvidia|cuda)-.*")


def pip(python: str | Path, *arguments: str) -> str:
    command = [python, "-m", "pip", *arguments, "--quiet"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def download(wheels: str) -> None:
    report = pip(
        sys.executable, "install", "--dry-run", "--ignore-installed", "--report=-", ".[dev]", "pip", "setuptools"
    )
    packages = [entry["metadata"] for entry in json.loads(report)["install"]]
    names = {re.sub("[_.]", "-", package["name"].lower()): package["version"] for package in packages}
    pinned = [f"{name}=={version}" for name, version in names.items() if not OF_THE_NODE.fullmatch(name)]
    pip(sys.executable, "wheel", "--no-deps", f"--wheel-dir={wheels}", *pinned)


def install(wheels: str) -> None:
    """A venv of a venv does not see its parent's packages, so a .pth file names them."""
    venv.create(ENVIRONMENT, with_pip=True, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths(vars={"base": ENVIRONMENT, "platbase": ENVIRONMENT})
    Path(paths["purelib"], "node.pth").write_text("\n".join([*site.getsitepackages(), site.getusersitepackages()]))
    pip(Path(paths["scripts"], "python"), "install", "--no-index", f"--find-links={wheels}", "--editable", ".[dev]")


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[2]:
        sys.exit("Name the folder of the wheels, as in `make wheels WHEELS=wheels`.")
    {"download": download, "install": install}[sys.argv[1]](sys.argv[2])
