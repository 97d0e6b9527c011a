"""The Python, the YAML and the commands in the README and the docs run, on small stand-ins for the reader's files."""

import importlib
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch import LightningModule

from tests.support import hub
from tests.support.files import abstracts, findings, patients, write_class_folders
from tests.support.program import DIGITS, ON_CPU, ROOT, exits, run
from tests.support.reference import scored

PAGES = [ROOT / "README.md", *sorted(page for page in ROOT.glob("docs/**/*.md") if page.parent.name != "tutorials")]
BRIEF = [*ON_CPU, "--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--model.pretrained=false"]
SMALL_IMAGES = ["--model.backbone=linear", "--data.imbalance=none", "--data.batch_size=32"]

_RESULT = r"(?s)(tpauc:|TPAUC) \d\.\d{4} \(95% interval.*\n  (Certified|Not certified|Chosen|No threshold)"
ANSWERS = dict.fromkeys(("score", "test", "validate", "certify"), _RESULT) | {
    "fit": r"Report: \S+report.html|had already|has already",
    "plan": r"you need \d|gives|--audit_rate 0\.\d",
    "predict": r"Wrote the scores of \d",
    "export": "Wrote",
    "compare": "Validation chose",
    "describe": r"positives in the region +\d+",
    "monitor": r"TPR >= 0.7: no alarm, after \d+ positives",
    "dashboard": "val_tpauc",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?) *```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    root, before, environment = tmp_path_factory.mktemp("reader"), Path.cwd(), dict(os.environ)
    visits = patients().rename(columns={"note": "name"}).assign(date="2020-01-01")
    visits.to_csv(root / "visits.csv", index=False)
    visits.drop(columns="outcome").to_csv(root / "new.csv", index=False)
    visits.assign(new_model=visits.marker, old_model=visits.patient).to_csv(root / "results.csv", index=False)
    patients(seed=1).to_csv(root / "outcomes.csv", index=False)
    findings().to_csv(root / "findings.csv", index=False)
    write_class_folders(root / "scans", {"benign": 40, "melanoma": 40}, name="patient{patient}_{row}.png")
    files = sorted(path.relative_to(root).as_posix() for path in root.glob("scans/*/*"))
    lesions = visits[: len(files)].assign(file=files, diagnosis=[name.split("/")[1] for name in files], sex="f")
    lesions.to_csv(root / "lesions.csv", index=False)
    abstracts().rename(columns={"y": "included"}).to_csv(root / "papers.csv", index=False)
    write_class_folders(root / "new_scans", {".": 2})
    for part in ("train", "test"):
        write_class_folders(root / "DIR" / part, dict.fromkeys("abcdefghij", 15))
    os.chdir(root)
    run("fit", *DIGITS, "--trainer.max_epochs=10", "--trainer.default_root_dir=.", "--run_name=RUN")
    os.chdir(before)
    os.environ.clear()
    os.environ.update(environment)
    return root


def spans_processes(options):
    """Such a command only prints its config here. tests/cli/test_processes.py starts processes."""
    return bool({"ddp", "--trainer.devices"} & set(options))


def run_briefly(command, *options):
    if command == "dashboard":
        return run(command, *options, "--dry-run")
    if spans_processes(options):
        with exits(0):
            run(command, *options, "--print_config")
        return None
    if {"probe", "text"} & set(options) and "--data.encoder" not in options:
        options += (f"--data.encoder={hub.image_model() if 'probe' in options else hub.text_model()}", *ON_CPU)
    elif command in ("fit", "compare") and "--ckpt_path" not in options:
        small = (
            ["--model.backbone=timm/test_resnet", "--model.image_size=32", *SMALL_IMAGES[1:]]
            if "finetune" in options
            else SMALL_IMAGES
        )
        options += ("--folds=1",) * bool({"tabular", "blend"} & set(options)) + (
            *BRIEF,
            *(small if "--data.source.root" in options else ()),
        )
    if command == "compare":
        options += ("--seeds=1", "--folds=1", "--jobs=1", *["--subsets=[cifar10-lt-1]"] * ("paper/table1" in options))
    before = set(Path().rglob("*"))
    run(command, *options)
    made = {path.name for path in set(Path().rglob("*")) - before}
    for flag in {"--out", "--plot", "--report"} & set(options):
        assert Path(options[options.index(flag) + 1]).exists()
    assert "report.html" in made or command not in ("test", "validate")
    if command == "fit" and "--ckpt_path" not in options and "runs/first" not in options:  # which resume a run
        assert {"best.ckpt", "report.html"} <= made
        shutil.rmtree("RUN")
        shutil.copytree(max(Path("runs").glob("*/config.yaml"), key=os.path.getmtime).parent, "RUN")
    return None


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_the_samples_of_a_page_run(page, readers_files, tmp_path, capsys):
    shutil.copytree(readers_files, tmp_path, dirs_exist_ok=True)
    preds, target = scored(100)
    given = {"torch": torch, "LightningModule": LightningModule, "preds": preds, "target": target}
    exec("\n".join(blocks(page, "python")), {"__name__": "page", **(given if page.name == "README.md" else {})})
    commands = [line for text in blocks(page, "bash") for line in text.replace("\\\n", "").splitlines()]
    for text in blocks(page, "yaml"):
        Path("mine.yaml").write_text(text, encoding="utf-8")
        commands = re.findall("for: (.*)", text) + commands
        if "for: " not in text:
            run_briefly("fit", "--config=digits", "--config=mine.yaml")
    for program, *words in filter(None, (shlex.split(line, comments=True) for line in commands)):
        if program == "lightning-tpauc":
            capsys.readouterr()
            run_briefly(*words)
            printed = capsys.readouterr().out
            assert re.search("strategy: " if spans_processes(words) else ANSWERS[words[0]], printed), printed


def anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    """The site's build checks those of the other pages."""
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def exported():
    packages = ["callbacks", "cli", "data", "evaluation", "functional", "losses", "metrics", "models", "module", "run"]
    for suffix in ["", *(f".{name}" for name in packages)]:
        package = importlib.import_module(f"lightning_tpauc{suffix}")
        yield from ((f"{package.__name__}.{name}", getattr(package, name)) for name in package.__all__)


def test_the_reference_has_every_public_name_and_the_readme_every_page():
    reference = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    assert [name for name, _ in exported() if not re.search(rf"`{name.rpartition('.')[2]}[`(]", reference)] == []
    assert [name for name, thing in exported() if ">>>" not in thing.__doc__] == []
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []
