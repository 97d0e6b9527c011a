"""The Trainer and the command line."""

from pathlib import Path

import lightning.pytorch as pl
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import BinnedTwoWayPartialAUC, TPAUCClassifier, TwoWayPartialAUC
from lightning_tpauc.callbacks import CollapseGuard, RiskCurves
from lightning_tpauc.callbacks._resume import random_state, set_random_state
from lightning_tpauc.data import LongTailDataModule
from tests.support.files import patients
from tests.support.program import DIGITS, ON_CPU, checkpoint, exits, logged, run
from tests.support.reference import polygon_value, scored
from tests.support.training import loader, own_module, trainer

TABLE = ["--config=table", "--data.source.path=t.csv", "--data.source.label=outcome", "--data.positive_classes=[yes]"]
RUNS = {
    "images": [*DIGITS, "--data.flip=true", "--data.shift=1", "--model.objective=sota-s"],
    "table": [*TABLE, *ON_CPU, "--data.source.id=note"],
}


def whole_life(name, options):
    """Fit, resume, test and predict."""
    run("fit", *options, f"--run_name={name}", "--trainer.max_epochs=2")
    run("fit", *options, f"--run_name={name}", "--trainer.max_epochs=3")
    best = f"--ckpt_path=runs/{name}/checkpoints/best.ckpt"
    run("test", best)
    run("predict", best, f"--out={name}.csv")
    test = logged(f"runs/{name}-test").drop(columns=["epoch", "step"]).max()
    return checkpoint(f"runs/{name}")["state_dict"], test.to_dict(), pd.read_csv(f"{name}.csv").score.tolist()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_the_cpus_results(hardware, name, capsys):
    patients().to_csv("t.csv", index=False)
    expected = whole_life("cpu", RUNS[name])
    with hardware.active():
        found = whole_life("device", [*RUNS[name], f"--trainer.accelerator={hardware.accelerator}"])
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)  # on the CPU too, as another machine needs
    assert "Could not" not in capsys.readouterr().err and Path("runs/device-test/report.html").is_file()


@pytest.mark.parametrize("kind", [TwoWayPartialAUC, BinnedTwoWayPartialAUC])
def test_a_users_module_logs_the_metric_in_float64(hardware, kind):
    class Logging(own_module()):
        def validation_step(self, batch, batch_idx):
            self.metric.update(batch[0], batch[1])
            self.log("own", self.metric)

    module, data = Logging(), loader()
    module.metric = kind(min_tpr=0.7, max_fpr=0.3)
    with hardware.active():
        stopping = pl.callbacks.EarlyStopping("own")
        fitting = trainer(accelerator=hardware.accelerator, devices=1, callbacks=[stopping])
        fitting.fit(module, data, data)
        value = fitting.callback_metrics["own"]
    assert value.dtype == torch.float64
    assert value.item() == pytest.approx(polygon_value(*data.dataset.tensors, 0.7, 0.3), abs=2e-3)


def test_inputs_in_float64(hardware):
    signal, target = scored(400, shift=3)
    data = LongTailDataModule(TensorDataset(signal[:, None], target), [1], batch_size=32)
    with hardware.active():
        fitting = trainer(accelerator=hardware.accelerator, devices=1)
        fitting.fit(TPAUCClassifier(min_tpr=0.7, max_fpr=0.3, learning_rate=0.5), data)
        assert fitting.callback_metrics["val_tpauc"] > 0.5


@pytest.mark.parametrize("objective", ["tpauc", "scaled-sigmoid+bce"])
def test_the_mixin_waits_for_the_device_at_most_once_in_fifty_steps(hardware, objective):
    class Counting(pl.Callback):
        """From after the batch has been moved, to after Lightning has collected what was logged."""

        def on_train_batch_start(self, *_):
            self.context = hardware.counting_waits()
            waits.append(self.context.__enter__())

        def on_train_batch_end(self, fitting, *_):
            shown.append(dict(fitting.progress_bar_metrics))
            self.context.__exit__(None, None, None)

    waits, shown, module = [], [], own_module()(objective=objective)
    with hardware.active():
        fitting = trainer(accelerator=hardware.accelerator, devices=1, max_epochs=4, callbacks=[Counting()])
        fitting.fit(module, loader(1000, batch_size=25))
    steps = [0, *(step for step, found in enumerate(waits[:-1]) for _ in found if step)]  # the first also moves states
    assert len(waits) == 160 and len(steps) > 1
    assert min(later - earlier for earlier, later in zip(steps, steps[1:], strict=False)) >= 50
    assert shown[-1]["train_loss"] > 0


@pytest.mark.parametrize("limit", [{"max_epochs": 1}, {"max_steps": 3}])
def test_a_fault_in_the_last_steps_is_named_before_the_run_ends(hardware, limit):
    data = loader()
    data.dataset.tensors[1][60] = 2
    with hardware.active(), pytest.raises(ValueError, match="must hold the labels"):
        trainer(accelerator=hardware.accelerator, devices=1, **limit).fit(own_module()(), data)


def test_unbalanced_batches_are_still_reported(hardware):
    with hardware.active(), pytest.warns(UserWarning, match="lack a class"):
        rare = loader(400, batch_size=16, share=0.03)
        trainer(accelerator=hardware.accelerator, devices=1, max_epochs=1).fit(own_module()(), rare, loader())


def test_a_diverged_model_never_replaces_the_last_checkpoint(hardware, capsys):
    options = [*DIGITS, f"--trainer.accelerator={hardware.accelerator}", "--checkpoint.every_steps=1", "--run_name=run"]
    with hardware.active(), exits(2):
        run("fit", *options, "--trainer.callbacks=tests.support.program.Diverge")
    assert "diverged" in capsys.readouterr().err
    assert all(weight.isfinite().all() for weight in checkpoint("runs/run")["state_dict"].values())


def test_the_devices_random_state_is_restored(hardware):
    if hardware.device.type == "cpu":
        pytest.skip("the CPU has no generator beside torch's own")
    module = getattr(torch, hardware.device.type)
    before, stored = module.get_rng_state().clone(), random_state(hardware.device)
    module.set_rng_state(torch.cat([before[:1] + 1, before[1:]]))
    set_random_state(stored, hardware.device)
    assert torch.equal(module.get_rng_state(), before)


def test_a_grad_scaler_skips_the_step_that_overflows(hardware):
    """As it does for torch's BCE. The simulated device has no autocast, so the CPU's stands in for it."""
    kind = "cuda" if hardware.accelerator == "cuda" else "cpu"
    signal, target = loader().dataset.tensors
    signal[60] = 1e6
    scaler = torch.amp.GradScaler(kind, init_scale=8.0)
    module, precision = own_module()(warmup_epochs=0), pl.plugins.MixedPrecision("16-mixed", kind, scaler)
    fitting = trainer(accelerator=kind, devices=1, plugins=[precision], callbacks=[CollapseGuard(), RiskCurves()])
    fitting.fit(module, DataLoader(TensorDataset(signal, target), 50))
    assert [bool(step[3].isnan()) for step in module.steps] == [False, True, False, False] * 2
    assert scaler.get_scale() == 2 and module.net.weight.isfinite().all() and module.net.weight != 1
