"""Each tutorial runs as it is written, and prints what it shows."""

import re
from pathlib import Path

import pytest
import torch

from tests.support.program import ON_CPU, ROOT, run
from tests.support.tutorials import BLOCK, TUTORIALS, follow

pytestmark = pytest.mark.slow

NUMBER = re.compile(r"[-+]?\d[\d,]*(?:\.\d+)?(?:e-\d+)?")
# Another processor may move a sample across a threshold. An older torch draws other weights altogether.
TOLERANCE = 0.03 if torch.__version__ >= "2.14" else 0.25


def words(text):
    return NUMBER.sub("#", text).split()


def rates(text):
    """The areas and rates with their intervals. A threshold may move to a neighbouring score, however far that is."""
    return [float(value) for value in re.findall(r"(?<!>= )(?<!Threshold )(?<![\d.-])[01]\.\d{3,4}\b", text)]


def counts(text):
    return re.findall(r"[\d,]+ (?:positives|negatives|samples)", text)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_prints_what_it_shows(page):
    outputs = list(follow(page))
    for block, printed in outputs:
        assert words(printed) == words(block[2])
        assert rates(printed) == pytest.approx(rates(block[2]), abs=TOLERANCE)
        assert counts(printed) == counts(block[2])
    pictures = re.findall(r"\]\(([\w-]+\.png)\)", page.read_text(encoding="utf-8"))
    assert outputs and pictures and all(Path(picture).stat().st_size > 5000 for picture in pictures)


def test_the_readmes_first_result(capsys):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    command = re.search(r"^demo:.*\n.*lightning-tpauc (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    assert f"`make demo` runs `lightning-tpauc {command}`" in readme
    run(*command.split(), *ON_CPU)
    printed, shown = capsys.readouterr().out, next(text for kind, text in BLOCK.findall(readme) if kind == "text")
    printed = "\n".join(printed[printed.index("test_tpauc") :].splitlines()[: shown.count("\n")])
    assert words(printed) == words(shown) and rates(printed) == pytest.approx(rates(shown), abs=TOLERANCE)
