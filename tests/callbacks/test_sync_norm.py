import copy

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm

from lightning_tpauc import TPAUCClassifier, train
from lightning_tpauc.callbacks import SafeSyncBatchNorm
from lightning_tpauc.data import Digits, LongTailDataModule
from lightning_tpauc.models import ResNet20
from lightning_tpauc.run._training import Training
from tests.support.program import DIGITS
from tests.support.training import trainer


def efficientnet():
    import timm

    return timm.create_model("test_efficientnet", num_classes=1)


@pytest.mark.parametrize("make", [efficientnet, ResNet20])
def test_conversion_and_reversal_leave_the_logits_as_they_were(make):
    network, images, plugin = make(), torch.rand(4, 3, 32, 32), SafeSyncBatchNorm()
    network(images)  # for running statistics
    expected, kinds = network.eval()(images), list(map(type, network.modules()))
    assert (make is ResNet20) == torch.equal(
        TorchSyncBatchNorm().apply(copy.deepcopy(network)).eval()(images), expected
    )
    plugin.apply(network)
    layers = [layer for layer in network.modules() if hasattr(layer, "running_mean")]
    assert layers and all(isinstance(layer, torch.nn.SyncBatchNorm) for layer in layers)
    assert torch.equal(network(images), expected)
    for layer in layers:  # as a move to a device replaces the buffers, and training then changes them
        layer.running_mean = layer.running_mean + 0.01
    trained = network(images)
    plugin.revert(network)
    assert list(map(type, network.modules())) == kinds
    assert torch.equal(network(images), trained) and not torch.equal(trained, expected)


def test_an_unknown_fused_layer_is_refused():
    class Fused(torch.nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x).relu()

    with pytest.raises(ValueError, match="`0` is a Fused"):
        SafeSyncBatchNorm().apply(torch.nn.Sequential(Fused(2)))


def test_lightnings_own_conversion_stops_the_run_before_its_first_update():
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 1), efficientnet())
    model, fitting = TorchSyncBatchNorm().apply(TPAUCClassifier(network, min_tpr=0.7, max_fpr=0.3)), trainer()
    with pytest.raises(ValueError, match=r"plugins=\[SafeSyncBatchNorm\(\)\]"):
        fitting.fit(model, LongTailDataModule(Digits(), [0]))
    assert fitting.global_step == 0


@pytest.mark.parametrize("package", [lightning.pytorch, pytorch_lightning])
def test_both_packages_take_the_plugin(package):
    plugin = SafeSyncBatchNorm()
    assert trainer(package, strategy="ddp", sync_batchnorm=True, plugins=[plugin]).strategy._layer_sync is plugin


def test_the_ddp_preset_uses_it(monkeypatch):
    monkeypatch.setattr(Training, "fit", lambda self: None)
    training = train((), ["--config=ddp", *DIGITS, "--trainer.precision=32"]).training
    assert isinstance(training.trainer.strategy._layer_sync, SafeSyncBatchNorm)
