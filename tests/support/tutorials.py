"""Following a tutorial block by block. `python -m tests.support.tutorials` writes their output and pictures anew."""

import contextlib
import io
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import torch

from tests.support.program import ROOT, run

TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)


def _carry_out(language, code, before, names):
    if language == "python":
        exec(code, names)
    elif language == "yaml":
        Path(re.findall(r"`(\w+\.yaml)`", before)[-1]).write_text(code, encoding="utf-8")
    for line in code.replace("\\\n", "").splitlines() if language == "bash" else ():
        program, *words = shlex.split(line, comments=True)
        if program == "lightning-tpauc":
            run(*words)


def follow(page):
    """Run a page here. Yield each block of output, with what the block before it has really printed."""
    text, names, printed = page.read_text(encoding="utf-8"), {"__name__": "tutorial"}, ""
    for block in BLOCK.finditer(text):
        if block[1] == "text":
            yield block, printed
            continue
        with contextlib.redirect_stdout(io.StringIO()) as output:
            _carry_out(block[1], block[2], text[: block.start()], names)
        printed = "".join(f"{line.rstrip()}\n" for line in output.getvalue().strip("\n").splitlines())


def _rewrite(page):
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for block, printed in reversed(list(follow(page))):
            text = text[: block.start(2)] + printed + text[block.end(2) :]
        for picture in re.findall(r"\]\(([\w-]+\.png)\)", text):
            shutil.copy(picture, page.parent)
        os.chdir(ROOT)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    torch.set_num_threads(1)  # as in the tests, whose sums then have the same order
    for page in TUTORIALS:
        if page.stem in sys.argv[1:] or len(sys.argv) == 1:
            _rewrite(page)
