"""The three training curves of Yang et al. (ICML 2021)."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from lightning_tpauc.callbacks._outputs import never_fatal
from lightning_tpauc.callbacks._recent import TrainingScores
from lightning_tpauc.functional._region import Region
from lightning_tpauc.reporting._figures import risks_figure, save_figure
from lightning_tpauc.reporting._snapshot import three_risks


class RiskCurves(TrainingScores):
    """Logs ``train_risk_weighted``, ``train_risk_hard`` and ``train_risk_zero_one`` after each epoch.

    The values are ``tpauc_risks`` of the scores from the epoch's training batches. They use the square surrogate and
    the objective's weighting, or ``PolynomialWeighting(gamma=11)`` if the objective has none.

    Args:
        picture: A PNG, SVG or PDF file to plot the curves in when training ends. A relative path starts from the
            Trainer's ``default_root_dir``.

    Examples:
        >>> trainer = Trainer(callbacks=[RiskCurves("risks.png")])
    """

    def __init__(self, picture: str | Path | None = None) -> None:
        super().__init__()
        self.picture = picture
        self._history: list[dict[str, float]] = []

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        samples, region = self._take(pl_module), pl_module.tpauc_state.region
        region = Region(region.min_tpr, region.max_fpr)  # the risks have whole samples, whatever the metric has
        if samples is None or region.shortage(int((samples.labels == 1).sum()), int((samples.labels != 1).sum())):
            return
        risks = three_risks(samples, region, pl_module.tpauc_objective, from_logits=True)
        pl_module.log_dict({f"train_risk_{name}": risk for name, risk in risks.items()}, sync_dist=True)
        self._history.append(risks | {"epoch": trainer.current_epoch})

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.picture is not None and self._history and trainer.is_global_zero:
            with never_fatal(f"draw {self.picture}"):
                save_figure(risks_figure(self._history), Path(trainer.default_root_dir, self.picture), "fit")

    def state_dict(self) -> dict[str, Any]:
        return {} if self.picture is None else {"history": self._history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._history = state_dict["history"]
