"""The parts of :mod:`lightning_tpauc.module`."""
