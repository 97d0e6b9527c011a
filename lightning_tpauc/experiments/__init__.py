"""Comparing objectives over seeds, for ``lightning-tpauc compare``. Nothing here is public."""

from lightning_tpauc.experiments._candidates import DEFAULT_OBJECTIVES, make_candidates
from lightning_tpauc.experiments._references import fit_references, reference_folder
from lightning_tpauc.experiments._report import Published, comparison_figure, markdown
from lightning_tpauc.experiments._results import COLUMNS, Standings
from lightning_tpauc.experiments._runs import RunFolder, Trial
from lightning_tpauc.experiments._schedule import Scheduler
from lightning_tpauc.experiments._study import Outcomes, Study, checked_folds
from lightning_tpauc.experiments._workers import make_workers
