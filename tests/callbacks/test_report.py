from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import PolynomialWeighting, TwoWayPartialAUC
from lightning_tpauc.callbacks import CollapseGuard, RiskCurves, TPAUCReport
from lightning_tpauc.functional import tpauc_risks, two_way_partial_auc_interval
from tests.support.program import logged
from tests.support.reference import polygon_value
from tests.support.training import loader, own_module, trainer

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}

pytestmark = pytest.mark.draws


class MetricOnly(lightning.pytorch.LightningModule):
    """It has a training metric that is never reset, and computes and resets its other one by hand."""

    def __init__(self):
        super().__init__()
        self.training_metric, self.metric = TwoWayPartialAUC(**REGION), TwoWayPartialAUC(**REGION)
        self.training_metric.update(torch.rand(50), torch.arange(50) % 2)

    def test_step(self, batch):
        self.metric.update(*batch)

    def on_test_epoch_end(self):
        self.log("mine", self.metric.compute())
        self.metric.reset()


@pytest.mark.parametrize("from_logits", [None, True])
def test_a_module_with_only_the_metric(from_logits):
    data, report = loader(600), TPAUCReport("page.html", from_logits=from_logits, hardest=8)
    trainer(callbacks=[report], logger=CSVLogger(".", name="logs")).test(MetricOnly(), data, verbose=False)
    signal, target = data.dataset.tensors
    page, lowest = Path("page.html").read_text(), signal[:, 0].masked_fill(target == 0, 99).argmin().item()
    assert f"<td>{polygon_value(signal[:, 0], target, 0.7, 0.3):.4f} (95% interval" in page
    assert f"batch {lowest // 50}, sample {lowest % 50}</td><td>{signal[lowest, 0]:.4g}" in page
    assert ("test_risk_weighted" in logged(".")) == bool(from_logits)


@pytest.mark.parametrize(("time_share", "steps"), [(0, [15]), (1e6, [3, 7, 11, 15])])
def test_tensorboard_and_csv_get_pictures_as_often_as_time_allows(time_share, steps):
    loggers = [CSVLogger("csv"), TensorBoardLogger("board")]
    callbacks = [TPAUCReport(time_share=time_share)]
    trainer(max_epochs=4, logger=loggers, callbacks=callbacks).fit(own_module()(), loader(), loader(seed=1))
    assert [
        image.step for image in EventAccumulator(loggers[1].log_dir, {"images": 0}).Reload().Images("val_overview")
    ] == steps
    assert sorted(int(path.stem[-6:]) for path in Path("csv").rglob("val_overview_*.png")) == steps


def test_a_failure_to_write_does_not_end_training():
    Path("file").touch()
    fitting = trainer(callbacks=[TPAUCReport("file/page.html")])
    with pytest.warns(UserWarning, match="Could not write file/page.html"):
        fitting.fit(own_module()(), loader(), loader())
    assert fitting.current_epoch == 2


def test_risk_curves_are_those_of_each_epochs_scores():
    module = own_module()()
    trainer(callbacks=[RiskCurves("risks.svg")], logger=CSVLogger(".", name="logs")).fit(module, loader())
    assert "Training risks" in Path("risks.svg").read_text()
    rows = logged(".").dropna(subset="train_risk_hard")
    for epoch in range(2):
        preds, target = (torch.cat([step[part] for step in module.steps[4 * epoch : 4 * epoch + 4]]) for part in (1, 2))
        for name, risk in tpauc_risks(preds, target, **REGION, weighting=PolynomialWeighting(3))._asdict().items():
            assert rows[f"train_risk_{name}"].iloc[epoch] == pytest.approx(risk.item())


def test_the_watching_callbacks_work_with_pytorch_lightning():
    logger = pytorch_lightning.loggers.TensorBoardLogger("board")
    callbacks = [TPAUCReport("page.html"), RiskCurves(), CollapseGuard()]
    fitting = trainer(pytorch_lightning, max_epochs=5, logger=logger, callbacks=callbacks)
    fitting.fit(own_module(pytorch_lightning)(), loader(), loader(seed=1))
    tags = EventAccumulator(logger.log_dir).Reload().Tags()
    assert tags["images"] == ["val_overview"]
    assert {"train_risk_hard", "train_score_spread"} <= set(tags["scalars"])
    assert "<h2>Validation, epoch 4</h2>" in Path("page.html").read_text()


def test_one_class_of_several_is_named_as_such():
    module, target = MetricOnly(), torch.randint(3, (600,))
    module.metric = TwoWayPartialAUC("multiclass", num_classes=3, **REGION)
    data = DataLoader(TensorDataset(torch.randn(600, 3) + 2 * torch.eye(3)[target], target), 100)
    trainer(callbacks=[TPAUCReport("page.html", column=1)], logger=CSVLogger(".", name="logs")).test(
        module, data, verbose=False
    )
    assert "<h2>Test of class or label 1</h2>" in Path("page.html").read_text()
    assert "test_column_1_tpauc_low" in logged(".") and "test_tpauc_low" not in logged(".")


@pytest.mark.filterwarnings("ignore::lightning_tpauc.functional.UnreliableIntervalWarning")
def test_the_interval_of_masks_resamples_whole_images():
    masks = (torch.rand(30, 1, 8, 8) < 0.3).long()
    preds = torch.randn(30, 1, 8, 8) + 2.5 * masks + torch.randn(30, 1, 1, 1) / 2
    testing = trainer(callbacks=[TPAUCReport()], logger=CSVLogger(".", name="logs"))
    testing.test(MetricOnly(), DataLoader(TensorDataset(preds, masks), 8), verbose=False)
    expected = two_way_partial_auc_interval(preds, masks, **REGION, groups=torch.arange(30))
    assert logged(".").test_tpauc_low.dropna().item() == pytest.approx(expected.low.item())
