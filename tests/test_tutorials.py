"""Each tutorial runs as it is written, and prints what it shows."""

import re
from pathlib import Path

import pytest

from tests.support.program import ON_CPU, ROOT, run
from tests.support.tutorials import BLOCK, TUTORIALS, follow

NUMBER = re.compile(r"[-+]?\d[\d,]*(?:\.\d+)?(?:e-\d+)?")


def words(text):
    return NUMBER.sub("#", text).split()


def areas(text):
    return [float(value) for value in re.findall(r"(?:tpauc|TPAUC|AUC)[:= ]+([01]\.\d+)", text)]


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_prints_what_it_shows(page):
    outputs = list(follow(page))
    for block, printed in outputs:
        assert words(printed) == words(block[2])
        # Another version of torch draws other weights, so a trained model's figures can only be near.
        assert areas(printed) == pytest.approx(areas(block[2]), abs=0.15)
        assert printed == block[2] or "you need" not in printed
    pictures = re.findall(r"\]\(([\w-]+\.png)\)", page.read_text(encoding="utf-8"))
    assert outputs and pictures and all(Path(picture).stat().st_size > 5000 for picture in pictures)


def test_the_readmes_first_result(capsys):
    _, *blocks = BLOCK.findall((ROOT / "README.md").read_text(encoding="utf-8"))
    run(*blocks[0][1].splitlines()[-1].split()[1:], *ON_CPU)
    printed, shown = capsys.readouterr().out, blocks[1][1]
    printed = "\n".join(printed[printed.index("test_tpauc") :].splitlines()[: shown.count("\n")])
    assert words(printed) == words(shown) and areas(printed) == pytest.approx(areas(shown), abs=0.1)
