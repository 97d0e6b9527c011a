"""What people's own projects bring to the mixin and the classifier."""

import warnings

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.tuner import Tuner
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import TPAUCClassifier, functional
from lightning_tpauc.callbacks import CollapseGuard, RiskCurves, TPAUCReport
from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.losses import make_objective
from tests.support.reference import polygon_area, polygon_value, scored
from tests.support.training import loader, own_module, trainer

Own, REGION = own_module(), {"min_tpr": 0.7, "max_fpr": 0.3}


def watched(**options):
    return trainer(callbacks=[CollapseGuard(), RiskCurves(), TPAUCReport("report.html")], **options)


@pytest.fixture(autouse=True)
def nothing_fails_quietly():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Could not")
        yield


def test_weights_count_in_the_loss_and_in_what_is_logged():
    class Weighted(Own):
        def training_step(self, batch):
            return self.tpauc_step(self.net(batch[0]), batch[1], sample_weight=batch[2])

        validation_step = training_step

    (signal, target), weights, module = loader().dataset.tensors, torch.rand(200), Weighted(objective="band")
    data, fitting = DataLoader(TensorDataset(signal, target, weights), 50), watched()
    fitting.fit(module, data, data)
    logged, band = fitting.callback_metrics, make_objective("band", **REGION).eval()
    assert logged["val_tpauc"] == pytest.approx(polygon_value(signal, target, 0.7, 0.3, edges="exact", weights=weights))
    torch.testing.assert_close(logged["val_loss"], band(module.net(signal), target, sample_weight=weights))


def test_smoothed_labels_train_and_are_refused_in_validation():
    signal, target = loader(1200).dataset.tensors
    smoothed, module = (
        DataLoader(TensorDataset(signal, 0.9 * target + 0.05), 50),
        Own(objective="band", warmup_share=0.2),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*lack a class")
        watched().fit(module, smoothed, loader())
    _, preds, labels, loss = module.steps[0]
    torch.testing.assert_close(loss, binary_cross_entropy_with_logits(preds[:, 0], labels))
    with pytest.raises(ValueError, match="must hold the labels"):
        trainer().validate(module, smoothed)


def test_a_head_with_two_logits():
    (signal, target), module = loader().dataset.tensors, Own(two_logits=True)
    module.net = torch.nn.Linear(1, 2)
    fitting = watched()
    fitting.fit(module, loader(), loader())
    _, preds, labels, loss = module.steps[0]
    torch.testing.assert_close(loss, cross_entropy(preds, labels))
    chances = module.net(signal).detach().double().softmax(1)[:, 1]
    assert fitting.callback_metrics["val_tpauc_signed"].clamp_min(0) == pytest.approx(
        polygon_value(chances, target, 0.7, 0.3)
    )
    mixed, plain = torch.rand(50, 2).softmax(1), Own(two_logits=True, objective="bce")
    torch.testing.assert_close(plain.tpauc_step(preds, mixed), cross_entropy(preds, mixed))
    with pytest.raises(ValueError, match="two_logits=True"):
        Own().tpauc_step(preds, labels)


class Tagged(torch.Tensor):
    """Like MONAI's MetaTensor, it spreads to every result, and has rules of its own for indexing and NumPy."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func.__name__ in ("__getitem__", "numpy", "__array__"):
            raise RuntimeError("the subclass has met an operation that it cannot follow")
        return super().__torch_function__(func, types, args, kwargs)


def test_tensor_subclasses():
    class Tagging(Own):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [part.as_subclass(Tagged) for part in batch]

    module, fitting = Tagging(objective="band"), watched()
    fitting.fit(module, loader(), loader())
    assert fitting.test(module, loader(), verbose=False)[0]["test_tpauc"] == pytest.approx(
        polygon_value(*loader().dataset.tensors, 0.7, 0.3)
    )
    plain = (*scored(600), torch.arange(600) // 2)
    found, expected = (
        functional.two_way_partial_auc_interval(preds, target, groups=groups, resamples=50, **REGION)
        for preds, target, groups in ([part.as_subclass(Tagged) for part in plain], plain)
    )
    assert found == expected and type(found.low) is torch.Tensor


def test_the_isic_2024_score_is_logged():
    module, fitting = Own(), watched()
    module.setup_tpauc(min_tpr=0.8, max_fpr=1, edges="exact", scale="area", objective="band")
    fitting.fit(module, loader(203), loader(203))
    expected = polygon_area(*loader(203).dataset.tensors, 0.8, 1, edges="exact")[0]
    assert fitting.callback_metrics["val_tpauc"] == pytest.approx(float(expected))


class TwoInputs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(2, 1)

    def forward(self, inputs):
        return self.head(torch.stack([inputs["marker"], inputs["site"].float()], 1))


@pytest.mark.parametrize("form", ["pairs", "dicts", "own loader"])
def test_dict_inputs(form):
    signal, target = scored(400, shift=3)
    samples = [{"marker": marker, "site": 1, "note": "text"} for marker in signal]
    pairs = list(zip(samples, target, strict=True))
    items = pairs if form == "pairs" else [sample | {"label": label} for sample, label in pairs]
    dataset = torch.utils.data.Subset(items, range(400))
    data = [DataLoader(dataset, 32)] * 2 if form == "own loader" else [LongTailDataModule(dataset, [1], batch_size=32)]
    model, fitting = TPAUCClassifier(TwoInputs(), **REGION, objective="band", learning_rate=0.3), watched()
    fitting.fit(model, *data)
    assert fitting.test(model, data[0], verbose=False)[0]["test_tpauc"] > 0.6
    assert len(torch.cat(fitting.predict(model, data[0]))) in (400, 61, 60)
    with pytest.raises(ValueError, match="The inputs are a dict"):
        trainer().fit(TPAUCClassifier(**REGION, input_shape=[2] if form == "own loader" else None), *data)


def test_the_validation_loss_has_one_meaning_for_the_whole_run():
    def note(fitting, module):
        losses.append((module.tpauc_warming_up, fitting.callback_metrics["val_loss"].item()))

    losses, module = [], Own(warmup_epochs=2)
    module.configure_optimizers = lambda: torch.optim.SGD(module.parameters(), 0.0)
    trainer(max_epochs=4, callbacks=[pl.callbacks.LambdaCallback(on_train_epoch_end=note)]).fit(
        module, loader(), loader()
    )
    assert losses == [(warming_up, losses[-1][1]) for warming_up in (True, True, False, False)]


@pytest.mark.parametrize(("options", "warm"), [({}, True), ({"warmup_epochs": 1}, True), ({"warmup_share": 0}, False)])
def test_lr_find_sweeps_one_loss(options, warm):
    module, fitting = Own(**options), trainer(max_epochs=5)
    module.lr = 0.01
    Tuner(fitting).lr_find(module, loader(), num_training=20, early_stop_threshold=None, max_lr=0.01)
    assert [step[0] for step in module.steps] == [warm] * 20
    module.steps.clear()
    fitting.fit(module, loader())
    assert [step[0] for step in module.steps] == [warm] * 4 + [False] * 16


@pytest.mark.parametrize("options", [{"warmup_epochs": 1}, {"warmup_epochs": 1.5}, {"warmup_steps": 4}])
def test_warming_up_is_known_before_the_step(options):
    module, before, epochs = Own(**options), [], []
    hooks = {
        "on_train_batch_start": lambda *_: before.append(module.tpauc_warming_up),
        "on_train_epoch_start": lambda *_: epochs.append(module.tpauc_warming_up),
    }
    trainer(max_epochs=3, callbacks=[pl.callbacks.LambdaCallback(**hooks)]).fit(module, loader())
    warm = 6 if options.get("warmup_epochs") == 1.5 else 4
    assert before == [step[0] for step in module.steps] == [True] * warm + [False] * (12 - warm)
    assert epochs == before[::4]


def test_without_a_trainer_the_warm_up_counts_steps_or_says_that_it_is_skipped():
    (preds, target), module = scored(50), Own(warmup_steps=2)
    bce, risk = make_objective("bce")(preds, target), make_objective("tpauc")(preds, target)
    assert module.eval().tpauc_step(preds, target) == risk and module.train().tpauc_step(preds, target) == bce
    resumed = Own(warmup_steps=2)
    resumed.load_state_dict(module.state_dict())
    assert [(resumed.tpauc_warming_up, resumed.tpauc_step(preds, target)) for _ in range(2)] == [
        (True, bce),
        (False, risk),
    ]
    with pytest.warns(UserWarning, match="warm-up is skipped.*warmup_steps"):
        assert Own().tpauc_step(preds, target) == risk


def counting_backend(graphs):
    torch.compiler.reset()
    return lambda graph, inputs: graphs.append(graph) or graph.forward


def test_a_compiled_module_is_not_compiled_again_at_every_step():
    graphs, counts = [], []
    count = pl.callbacks.LambdaCallback(on_train_batch_end=lambda *_: counts.append(len(graphs)))
    module = torch.compile(Compiled(objective="band", warmup_epochs=1), backend=counting_backend(graphs))
    trainer(max_epochs=3, callbacks=[count]).fit(module, loader())
    assert counts == [1] * 12


class Compiled(Own):
    def training_step(self, batch):
        return self.tpauc_step(self.net(batch[0]), batch[1])


@pytest.mark.skipif(torch.__version__ < "2.7", reason="It compiles again after each call that is not compiled.")
def test_a_compiled_loss_is_compiled_for_the_warm_up_and_after_it():
    graphs, counts, loss = [], [], make_objective("band", **REGION, warmup_steps=4)
    loss = torch.compile(loss, backend=counting_backend(graphs))
    for seed in range(9):
        loss(*scored(200, seed=seed, dtype=torch.float32))
        counts.append(len(graphs))
    assert counts == [counts[0]] * 4 + [counts[4]] * 5
