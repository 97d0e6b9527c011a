from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from lightning_tpauc import Run, TPAUCClassifier, train
from lightning_tpauc.data import Digits, ImageFolder, LongTailDataModule
from lightning_tpauc.models import build_model
from lightning_tpauc.models._averaged import Averaged
from tests.support.files import write_class_folders
from tests.support.program import QUIET, checkpoint, finish, start
from tests.support.training import trainer

SCANS = QUIET | {"data.source.root": "scans", "data.positive_classes": ["b"], "data.source.image_size": 32}
SCANS |= {"model.backbone": "timm/test_resnet", "model.pretrained": False, "trainer.max_epochs": 2}


@pytest.fixture(autouse=True)
def scans():
    write_class_folders(Path("scans"), {"a": 40, "b": 40})


def first_convolution(model):
    return next(layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d))


def seen_side(model):
    sides = []
    first_convolution(model).register_forward_pre_hook(lambda _, inputs: sides.append(inputs[0].shape[-1]))
    model.eval()(torch.rand(1, 3, 32, 32))
    return sides[0]


def test_a_frozen_bodys_features_are_computed_once_and_change_no_score(monkeypatch):
    loaded, load = [], ImageFolder.load
    monkeypatch.setattr(ImageFolder, "load", lambda self, rows: (loaded.extend(rows), load(self, rows))[1])
    frozen = {"folds": 2, "jobs": 1, "data.test_share": 0, "model.frozen_epochs": "all", "data.flip": False}
    cached = train("finetune", SCANS | frozen)
    assert len(set(loaded)) == 80 and len(loaded) <= 90
    monkeypatch.setattr(TPAUCClassifier, "frozen_body", None)
    plain = train("finetune", SCANS | frozen)
    assert len(loaded) > 300
    torch.testing.assert_close(
        cached.predict("scans").score.values, plain.predict("scans").score.values, atol=1e-4, rtol=0
    )


class Weights(Callback):
    def __init__(self):
        self.states = []

    def on_train_start(self, trainer, pl_module, *_):
        self.states.append({name: value.clone() for name, value in pl_module.state_dict().items()})

    on_train_batch_end = on_train_start


def states_of(model, source, positive, **options):
    weights = Weights()
    trainer(callbacks=[weights], limit_val_batches=0, **options).fit(
        model, LongTailDataModule(source, positive, batch_size=16)
    )
    return weights.states


def test_the_body_rests_and_then_trains_at_its_lower_rate():
    options = {
        "frozen_epochs": 1,
        "body_rate_factor": 0.1,
        "schedule": "constant",
        "weight_decay": 0,
        "learning_rate": 0.01,
    }
    model = TPAUCClassifier("timm/test_resnet", min_tpr=0.7, max_fpr=0.3, objective="bce", **options)
    start, frozen, thawed = states_of(model, ImageFolder("scans", image_size=32), ["b"], limit_train_batches=1)
    assert [name for name in start if not start[name].equal(frozen[name])] == [
        f"network.network.fc.{part}" for part in ("weight", "bias")
    ]
    body = "network.network.conv1.0.weight"  # Adam's first step is as large as its rate
    assert (thawed[body] - frozen[body]).abs().max() == pytest.approx(0.001, rel=0.01)


@pytest.mark.slow
def test_a_body_that_thaws_stays_in_step_on_two_processes():
    options = SCANS | {"model.frozen_epochs": 1, "model.weight_averaging": 0.5, "trainer.devices": 2, "run_name": "two"}
    options |= {"trainer.callbacks+": "tests.support.program.AssertRanksAgree", "data.positive_classes": "[b]"}
    options |= {"data.batch_size": 8}
    finish(
        start(
            "fit",
            "--config=finetune",
            *(f"--{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in options.items()),
        )
    )
    assert checkpoint("runs/two")["optimizer_states"][0]["state"].keys() > {0, 1}


def test_scores_come_from_the_moving_average_of_the_weights():
    model = TPAUCClassifier(min_tpr=0.7, max_fpr=0.3, objective="bce", weight_averaging=0.7, learning_rate=0.1)
    _, *states = states_of(model, Digits(), [3], limit_train_batches=4)
    average = 0
    for step, state in enumerate(states, 1):
        average += max(0.3, 1 / step) * (state["network.live.1.weight"] - average)
    inputs = torch.rand(5, 64)
    torch.testing.assert_close(model.eval()(inputs) - model(0 * inputs), inputs @ average[0])


@pytest.mark.parametrize("name", ["timm/test_resnet", "timm/test_vit", "torchvision/squeezenet1_1"])
def test_the_network_sees_the_size_that_was_asked_for(name):
    assert seen_side(build_model(name, (3, 32, 32), image_size=96)) == 96


def test_a_size_that_it_cannot_take_is_said():
    with pytest.warns(UserWarning, match="cannot take images of 8 pixels"):
        assert seen_side(build_model("torchvision/squeezenet1_1", (3, 8, 8), image_size=8)) == 224


def test_a_checkpoint_without_a_size_keeps_its_resizing():
    made = train("images", SCANS | {"run_name": "run", "trainer.max_epochs": 1})
    assert seen_side(Run.load(made.folder).model) == 32
    stored = checkpoint("runs/run")
    stored["hyper_parameters"]["image_size"] = None  # as a checkpoint of format 1 has it
    torch.save(stored, "runs/run/checkpoints/last.ckpt")
    assert seen_side(Run.load("runs/run/checkpoints/last.ckpt").model) == 160
    assert seen_side(train("images", SCANS | {"run_name": "run"}).training.model) == 160


def test_averaging_leaves_a_mask_of_infinities_as_it_is():
    network = torch.nn.Linear(1, 1)
    network.register_buffer("mask", torch.tensor([0, -torch.inf]))
    (averaged := Averaged(network, 0.5)).update()
    assert averaged.average.mask.equal(network.mask)
