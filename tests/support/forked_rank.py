"""`python -m lightning_tpauc` for a torchrun that forks its ranks, and so spares them the imports."""

import os

from lightning.pytorch.utilities import rank_zero_only

from lightning_tpauc.cli import main

if __name__ == "__main__":
    rank_zero_only.rank = int(os.environ["RANK"])  # as its import would have found
    main()
