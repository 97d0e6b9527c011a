import copy
import warnings

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import TPAUCMixin
from lightning_tpauc.callbacks import BestCheckpoint
from lightning_tpauc.data import StratifiedSampler
from tests.support.reference import pair_matrix_risk, polygon_value
from tests.support.training import loader, own_module, trainer

Own = own_module()


def value_of(data):
    signal, target = data.dataset.tensors
    return pytest.approx(polygon_value(signal[:, 0], target, 0.7, 0.3))


def warnings_of(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function()
    return [
        str(warning.message)
        for warning in caught
        if "lightning_tpauc" in warning.filename
        or "TPAUC" in str(warning.message)
        or "lack a class" in str(warning.message)
    ]


@pytest.mark.parametrize("package", [lightning.pytorch, pytorch_lightning])
def test_logs_the_metrics_whatever_hooks_the_user_overrides(package):
    hooks = [name for name in dir(package.core.hooks.ModelHooks) if name.startswith("on_") and "model" not in name]
    module = type("Overriding", (own_module(package),), {name: lambda *_, **__: None for name in [*hooks, "setup"]})()
    fitting, val, test = trainer(package), loader(seed=1), loader(seed=2)
    fitting.fit(module, loader(), val)
    logged = fitting.callback_metrics
    assert set(logged) == {"train_loss", "val_loss", "val_tpauc", "val_tpauc_signed"}
    assert logged["val_tpauc"].item() == logged["val_tpauc_signed"].item() == value_of(val)
    assert fitting.test(module, test, verbose=False)[0]["test_tpauc"] == value_of(test)
    assert set(copy.deepcopy(module.state_dict())) == {"net.weight", "net.bias"}


@pytest.mark.parametrize(
    ("options", "limits", "warm_steps"),
    [
        ({}, {"max_epochs": 5}, 4),
        ({}, {"max_epochs": 15}, 12),
        ({"warmup_epochs": 2}, {"max_epochs": 3}, 8),
        ({"warmup_epochs": 0}, {}, 0),
        ({"warmup_share": 0.5}, {"max_epochs": 1}, 2),
        ({"warmup_share": 0.5}, {"max_epochs": -1, "max_steps": 12}, 6),
        ({"warmup_share": 0.5}, {"max_epochs": 99, "max_steps": 6, "accumulate_grad_batches": 2}, 6),
    ],
)
def test_bce_warms_up_and_then_the_safe_objective_takes_over(options, limits, warm_steps):
    module = Own(**options)
    assert warnings_of(lambda: trainer(**limits).fit(module, loader())) == []
    for number, (warming_up, preds, target, loss) in enumerate(module.steps):
        assert warming_up == (number < warm_steps)
        if warming_up:
            expected = binary_cross_entropy_with_logits(preds[:, 0], target.float())
        else:
            expected = pair_matrix_risk(preds[:, 0], target, torch.sqrt, lambda t: (1 - t) ** 2, normalize=True)
        torch.testing.assert_close(loss, expected)
    assert len(module.steps) > warm_steps


@pytest.mark.parametrize("options", [{"warmup_epochs": 2}, {"warmup_share": 1}])
def test_warns_if_the_objective_will_never_be_used(options):
    with pytest.warns(UserWarning, match="will never be used"):
        trainer(max_epochs=2).fit(Own(**options), loader())


def test_warns_if_a_share_has_no_run_length_to_refer_to():
    stop = lightning.pytorch.callbacks.EarlyStopping("val_tpauc", patience=1)
    with pytest.warns(UserWarning, match="no set length, so it lasts 10 epochs"):
        trainer(max_epochs=-1, callbacks=[stop]).fit(Own(), loader(), loader())


def test_unbalanced_batches_are_reported_with_the_cure():
    rare = loader(400, batch_size=16, share=0.03)
    (message,) = warnings_of(lambda: trainer().fit(Own(), rare))
    assert "lack a class" in message and "StratifiedSampler" in message
    cured = DataLoader(rare.dataset, batch_size=16, sampler=StratifiedSampler(rare.dataset.tensors[1], 16))
    assert warnings_of(lambda: trainer().fit(Own(), cured)) == []


def test_a_sanity_check_without_positives_is_quiet():
    signal, target = loader().dataset.tensors
    val = DataLoader(TensorDataset(signal[target.argsort()], target.sort().values), batch_size=20)
    fitting = trainer(max_epochs=1)
    assert warnings_of(lambda: fitting.fit(Own(), loader(), val)) == []
    assert fitting.callback_metrics["val_tpauc"].item() == value_of(val)


def test_each_dataloader_has_its_own_value():
    loaders = [loader(seed=1), loader(seed=2, shift=3)]
    results = trainer().validate(Own(), loaders, verbose=False)
    assert [results[i][f"val_tpauc/dataloader_idx_{i}"] for i in range(2)] == list(map(value_of, loaders))


def test_a_module_may_go_on_logging_the_same_names():
    class Logging(Own):
        def training_step(self, batch):
            loss = super().training_step(batch)
            self.log("train_loss", 7.0, on_epoch=True)
            return loss

        def validation_step(self, batch, batch_idx):
            self.log("val_loss", 8.0)
            return super().validation_step(batch, batch_idx)

    fitting = trainer()
    fitting.fit(Logging(), loader(), loader())
    assert (fitting.callback_metrics["train_loss"], fitting.callback_metrics["val_loss"]) == (7, 8)


def test_several_labels_with_ignored_entries():
    module, (signal, target) = Own(num_labels=2, ignore_index=-1, objective="hardest"), loader().dataset.tensors
    module.net = torch.nn.Linear(1, 2)
    torch.nn.init.ones_(module.net.weight)
    data = DataLoader(
        TensorDataset(signal, torch.stack([target, target.masked_fill(torch.arange(200) < 50, -1)], 1)), 50
    )
    fitting = trainer()
    fitting.fit(module, data, data)
    expected = (polygon_value(signal[start:, 0], target[start:], 0.7, 0.3) for start in (0, 50))
    assert fitting.callback_metrics["val_tpauc"].item() == pytest.approx(sum(expected) / 2)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="return_indices=True"):
        trainer().fit(Own(objective="sota-s", warmup_epochs=1), loader())
    with pytest.raises(ValueError, match="not as both"):
        Own(warmup_epochs=1, warmup_share=0.1)
    with pytest.raises(TypeError, match="Put the mixin before"):
        type("Backwards", (lightning.pytorch.LightningModule, TPAUCMixin), {})().setup_tpauc(min_tpr=0.7, max_fpr=0.3)
    with pytest.raises(RuntimeError, match="setup_tpauc"):
        type("Unset", (TPAUCMixin, lightning.pytorch.LightningModule), {})().tpauc_step(torch.ones(1), torch.ones(1))


def test_the_validation_loss_does_not_depend_on_the_order_of_the_data():
    signal, target = loader().dataset.tensors
    module, by_class = Own(), DataLoader(TensorDataset(signal[target.argsort()], target.sort().values), batch_size=20)
    expected = pair_matrix_risk(module.net(signal)[:, 0], target, torch.sqrt, lambda t: (1 - t) ** 2, normalize=True)
    assert trainer().validate(module, by_class, verbose=False)[0]["val_loss"] == pytest.approx(expected.item())


def test_a_users_own_class_counts_are_not_taken_for_ours():
    data = lightning.pytorch.LightningDataModule.from_datasets(loader().dataset, batch_size=50)
    data.class_counts = [140, 60]
    with pytest.raises(ValueError, match="needs `class_counts="):
        trainer().fit(Own(objective="ce-rw"), datamodule=data)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(loader())


def test_a_stream_without_a_length():
    module, stream = Own(), DataLoader(Stream(), batch_size=None)
    trainer(max_epochs=5, max_steps=1000).fit(module, stream)
    assert [step[0] for step in module.steps] == [True] * 4 + [False] * 16
    with pytest.warns(UserWarning, match="the data has no length"):
        trainer(max_steps=3).fit(Own(warmup_epochs=1), stream)


def test_early_stopping_within_the_warm_up_is_warned_of_and_leaves_a_checkpoint():
    def fit(**options):
        best, stopping = BestCheckpoint("saves"), EarlyStopping("val_tpauc_signed", min_delta=9, patience=1)
        fitting = trainer(max_epochs=20, callbacks=[stopping, best], enable_checkpointing=True, **options)
        return warnings_of(lambda: fitting.fit(Own(), loader(), loader())), torch.load(best.best_model_path)["epoch"]

    (before, after), _ = fit()
    assert "Set `min_epochs`" in before and "never used" in after
    assert fit(min_epochs=5) == ([], 4)
