import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from tests.support.program import ROOT

# Imports point downward only, or stay within one part.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"experiments", "estimator"},
    {"run"},
    {"callbacks"},
    {"module"},
    {"serving"},
    {"reporting"},
    {"evaluation", "members"},
    {"losses", "metrics", "data"},
    {"models"},
    {"functional"},
    {"_outputs", "migrations"},
    {"_archives", "_files", "_privacy", "_ranks", "_terminal", "_slurm"},
    {"_call_stack", "_importing", "_internals"},
    {"_types"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def test_imports_point_downward():
    upward = []
    for path in (ROOT / "lightning_tpauc").rglob("*.py"):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lightning_tpauc"):
                imported = [*node.module.split("."), node.names[0].name][1]
                if imported != part and DEPTH[imported] <= DEPTH[part]:
                    upward.append(f"{path} imports {node.module}")
    assert upward == []


def test_no_files_import_each_other_in_a_circle_even_for_their_types():
    imports = {}
    for path in (ROOT / "lightning_tpauc").rglob("_[a-z]*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        imports[name] = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert set(TopologicalSorter(imports).static_order()) >= imports.keys()  # which raises at a circle


def test_the_mathematics_is_told_its_process_group():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "lightning_tpauc/functional").glob("*.py"))
    assert not [text for text in sources if "_ranks" in text or "_call_stack" in text]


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
@pytest.mark.slow
def test_light_uses_load_no_further_library(first, then):
    assert newly_loaded(first, then) == {"lightning_tpauc"}


def test_the_wheel_lists_every_package():
    listed = (ROOT / "setup.cfg").read_text(encoding="utf-8").split()
    packages = [".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("lightning_tpauc/**/__init__.py")]
    assert [name for name in packages if name not in listed] == []
