from typing import get_args

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import Callback, WeightAveraging

from lightning_tpauc import TPAUCClassifier, TPAUCLoss
from lightning_tpauc.data import Digits, LongTailDataModule
from lightning_tpauc.losses._named import ObjectiveName
from tests.support.training import own_module, trainer

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def digits(**options):
    return LongTailDataModule(Digits(), [0], **{"batch_size": 64} | options)


def fitted(model, epochs=2, **options):
    fitting = trainer(max_epochs=epochs)
    fitting.fit(model, digits(), **options)
    fitting.save_checkpoint("model.ckpt")
    return fitting


@pytest.mark.parametrize("objective", get_args(ObjectiveName))
def test_every_named_objective_learns_with_no_further_options(objective):
    model = TPAUCClassifier(**REGION, objective=objective, learning_rate=0.05)
    assert fitted(model, epochs=6).callback_metrics["val_tpauc"] > 0.8
    counts = digits().class_counts if objective in ("ce-rw", "cbce", "cbfocal") else None
    assert getattr(model.tpauc_objective, "class_counts", None) == counts


@pytest.mark.parametrize("objective", ["sota-s", TPAUCLoss()])
def test_checkpoints_are_versioned_and_load_without_running_code(objective):
    model = TPAUCClassifier(
        "mlp", min_tpr=np.float64(0.7), max_fpr=0.3, objective=objective, hidden_sizes=np.array([8])
    )
    fitted(model)
    assert torch.load("model.ckpt", weights_only=True)["lightning_tpauc"]["format"] == 3
    inputs = torch.rand(5, 1, 8, 8)
    assert torch.equal(TPAUCClassifier.load_from_checkpoint("model.ckpt", weights_only=True)(inputs), model(inputs))


def test_a_later_format_and_another_network_are_refused():
    fitted(TPAUCClassifier(**REGION))
    with pytest.raises(ValueError, match=r"another network \(linear.*\(mlp"):
        trainer().test(TPAUCClassifier("mlp", **REGION), digits(), ckpt_path="model.ckpt")
    checkpoint = torch.load("model.ckpt")
    checkpoint["lightning_tpauc"]["format"] = 4
    torch.save(checkpoint, "model.ckpt")
    with pytest.raises(ValueError, match="Upgrade"):
        TPAUCClassifier.load_from_checkpoint("model.ckpt")


def test_options_win_over_what_a_resumed_checkpoint_stored():
    fitted(TPAUCClassifier(**REGION, schedule="exponential"))
    model = TPAUCClassifier(**REGION, schedule="exponential", learning_rate=0.5, weight_decay=0.2, objective="staco")
    with pytest.warns(UserWarning, match="training goes on with STACOLoss"):
        group = fitted(model, epochs=3, ckpt_path="model.ckpt").optimizers[0].param_groups[0]
    assert (group["lr"], group["weight_decay"]) == pytest.approx((0.5 * 0.99**3, 0.2))


def test_a_module_can_be_the_backbone():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 1))
    assert fitted(TPAUCClassifier(network, **REGION, learning_rate=0.05), epochs=6).callback_metrics["val_tpauc"] > 0.8


def test_mixed_precision_does_not_change_a_checkpoints_scores():
    fitted(TPAUCClassifier("mlp", **REGION))
    scores = [
        torch.cat(
            trainer(precision=precision).predict(TPAUCClassifier("mlp", **REGION), digits(), ckpt_path="model.ckpt")
        )
        for precision in ("32-true", "bf16-mixed")
    ]
    assert torch.equal(*scores)


def test_untrained_weights_are_never_tested():
    with pytest.raises(ValueError, match="no trained weights"):
        trainer().test(TPAUCClassifier(**REGION), digits())


def test_a_split_that_is_too_small_is_refused_before_training():
    with pytest.raises(ValueError, match="val split is too small.*at least 100 positives.*there are 27 positives"):
        trainer().fit(TPAUCClassifier(min_tpr=0.99, max_fpr=0.3), digits())


def test_a_test_on_another_split_leaves_out_what_shaped_the_model():
    fitted(TPAUCClassifier(**REGION))
    testing, trained = trainer(), digits()
    testing.test(TPAUCClassifier(**REGION), digits(seed=1), ckpt_path="model.ckpt")
    tested = testing.test_dataloaders.dataset.ids
    assert len(tested) > 100 and set(tested).isdisjoint(trained.ids("train") + trained.ids("val"))


def test_a_run_that_is_made_longer_does_not_warm_up_again():
    fitted(TPAUCClassifier(**REGION))
    model = TPAUCClassifier(**REGION)
    trainer(max_epochs=20, callbacks=[StopSoon()]).fit(model, digits(), ckpt_path="model.ckpt")
    assert model.current_epoch == 3 and not model.tpauc_warming_up


class StopSoon(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        trainer.should_stop = True


def test_weight_averaging_and_torchscript_work_with_a_stateful_objective():
    model = TPAUCClassifier(**REGION, objective="sota-s", learning_rate=0.05)
    fitting = trainer(max_epochs=6, callbacks=[WeightAveraging()])
    fitting.fit(model, digits())
    assert fitting.callback_metrics["val_tpauc"] > 0.8
    scriptable = type("Scriptable", (own_module(),), {"forward": identity})(objective="sota-s")
    assert scriptable.to_torchscript()(torch.ones(1)) == 1


def identity(self, inputs):
    return inputs
