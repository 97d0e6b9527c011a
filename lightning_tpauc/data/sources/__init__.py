"""Interchangeable sources of samples. Import them from :mod:`lightning_tpauc.data`."""
