"""The three training curves of the slides."""

from typing import Any

from lightning.pytorch import Trainer

from lightning_tpauc.callbacks._recent import TrainingScores
from lightning_tpauc.functional import Region
from lightning_tpauc.reporting import three_risks


class RiskCurves(TrainingScores):
    """Logs ``train_risk_weighted``, ``train_risk_hard`` and ``train_risk_zero_one`` after each epoch.

    They are :func:`~lightning_tpauc.functional.tpauc_risks` of the scores that the epoch's batches got, with the
    square surrogate and the objective's ψ, or Poly with γ = 11 if it has none.
    """

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        samples, region = self._take(pl_module), pl_module.tpauc_state.region
        region = Region(region.min_tpr, region.max_fpr)  # the risks have whole samples, whatever the metric has
        if samples is None or region.shortage(int((samples.labels == 1).sum()), int((samples.labels != 1).sum())):
            return
        risks = three_risks(samples, region, pl_module.tpauc_objective, from_logits=True)
        pl_module.log_dict({f"train_risk_{name}": risk for name, risk in risks.items()}, sync_dist=True)
