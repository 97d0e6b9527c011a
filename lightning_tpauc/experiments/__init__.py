"""Comparing objectives over seeds, for ``lightning-tpauc compare``. Nothing here is public."""
