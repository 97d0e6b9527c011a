import ast
import subprocess
import sys

import pytest

from tests.support.program import ROOT

# Imports point downward only, or stay within one part.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"experiments"},
    {"run"},
    {"callbacks"},
    {"module"},
    {"reporting"},
    {"evaluation"},
    {"losses", "metrics", "data", "models"},
    {"functional"},
    {"_files", "_lazy", "_noise", "_ranks", "_shell", "_slurm"},
    {"_internals"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def test_imports_point_downward_and_enter_a_package_by_its_init():
    upward = []
    for path in (ROOT / "lightning_tpauc").rglob("*.py"):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lightning_tpauc"):
                imported = [*node.module.split("."), "__init__"][1]
                if imported != part and (DEPTH[imported] <= DEPTH[part] or node.module.count(".") > 1):
                    upward.append(f"{path} imports {node.module}")
    assert upward == []


def newly_loaded(first, then):
    libraries = (
        "{name.partition('.')[0] for name in sys.modules if not name.startswith('_cython')} - sys.stdlib_module_names"
    )
    code = f"import sys; {first}; before = {libraries}; {then}; print(*{libraries} - before)"
    return set(
        subprocess.run(
            [sys.executable, "-c", code], check=True, capture_output=True, text=True, cwd=ROOT
        ).stdout.split()
    )


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("import torchmetrics", "from lightning_tpauc import TwoWayPartialAUC, TPAUCLoss, TPAUCMixin"),
        ("import torch", "import lightning_tpauc.cli._score; from lightning_tpauc.data import StratifiedSampler"),
    ],
)
def test_light_uses_load_no_further_library(first, then):
    assert newly_loaded(first, then) == {"lightning_tpauc"}
