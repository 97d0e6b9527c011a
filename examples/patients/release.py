"""Certify the project's best checkpoint on patients that shaped nothing, and export it."""

import sys

from project import Screen, Tiles

from lightning_tpauc import Run

run, tiles = Run.load(sys.argv[1], model=Screen), Tiles("test", 400)
guarantee = run.certify({"image": tiles.images}, tiles.labels, groups=tiles.patients)
print(guarantee)
if guarantee.certified:
    print("The threshold and the verdict are in", run.export("screen.pt2"))
