"""Comparing objectives over seeds: it plans specs, hands them to ``train``, and sums up their runs."""

from lightning_tpauc.experiments._compare import compare

__all__ = ["compare"]
