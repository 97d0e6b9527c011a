"""The mixin and the classifier with many labels."""

import lightning.pytorch as pl
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import Run, TPAUCClassifier, TPAUCMixin, evaluate
from lightning_tpauc.data import Digits, LongTailDataModule
from lightning_tpauc.losses import PerLabel, make_objective
from lightning_tpauc.losses._named import ObjectiveName
from tests.support.reference import polygon_value, scored_labels
from tests.support.training import trainer

REGION = {"min_tpr": 0.6, "max_fpr": 0.4}


class Own(TPAUCMixin, pl.LightningModule):
    def __init__(self, **options):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(3, dtype=torch.float64))
        self.setup_tpauc(**REGION | options)

    def forward(self, inputs):
        return inputs * self.scale

    def training_step(self, batch):
        return self.tpauc_step(self(batch[0]), batch[1])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def loader(size=300, batch_size=100):
    return DataLoader(TensorDataset(*scored_labels(size)), batch_size=batch_size)


def test_each_label_is_logged_in_its_own_region_and_the_mean_leaves_some_out():
    (preds, target), limits = scored_labels(300), [0.5, 0.7, 0.6]
    module = Own(labels=["a", "b.1", "c"], min_tpr=limits, left_out=["c"], objective="bce")
    (logged,) = trainer().validate(module, loader(), verbose=False)
    kept = (~target.isnan()).T
    values = [polygon_value(preds[own, k], target[own, k], limits[k], 0.4) for k, own in enumerate(kept)]
    assert [logged[f"val_tpauc/{name}"] for name in ("a", "b.1", "c")] == pytest.approx(values)
    assert logged["val_tpauc"] == pytest.approx(sum(values[:2]) / 2)


@pytest.mark.parametrize("size", [300, 9000])
def test_the_validation_loss_leaves_out_the_gaps(size):
    (logged,) = trainer().validate(Own(num_labels=3, objective="band"), loader(size, 3000), verbose=False)
    expected = PerLabel(make_objective("band", **REGION), 3).eval()(*scored_labels(size))
    assert logged["val_loss"] == pytest.approx(expected.item(), rel=0.01) and "val_tpauc/0" not in logged


@pytest.mark.parametrize(("options", "names"), [({"labels": ["a", "b", "c"]}, "abc"), ({"num_labels": 3}, "012")])
def test_the_checkpoint_of_any_trainer_flags_every_label(options, names):
    fitting, (preds, target) = trainer(), scored_labels(300)
    fitting.fit(module := Own(**options), loader(), loader())
    fitting.save_checkpoint("own.ckpt")
    run = Run.load("own.ckpt", model=lambda: Own(**options))
    scores = (preds * module.scale).detach()
    found = evaluate(scores, target, task="multilabel", labels=list(names), **REGION)
    assert run.threshold == {name: each.operating_point.threshold for name, each in found.labels.items()}
    predicted = run.predict(preds)
    assert predicted[f"flagged_{names[2]}"].tolist() == (scores[:, 2] >= run.threshold[names[2]]).tolist()


def digits(classes=(2, 3, 4)):
    return LongTailDataModule(Digits(), classes, one_vs_rest=True, batch_size=64)


@pytest.mark.parametrize("objective", ObjectiveName.__args__)
def test_every_named_objective_trains_every_label(objective):
    model = TPAUCClassifier(**REGION, objective=objective, warmup_share=0, input_shape=[1, 8, 8], labels=[2, 3, 4])
    before = model.network[-1].weight.clone()
    trainer(max_epochs=1, limit_train_batches=2, limit_val_batches=0).fit(model, digits())
    assert ((model.network[-1].weight - before).abs().amax(1) > 1e-3).all()


@pytest.mark.parametrize("backbone", ["mlp", "tabular", "resnet20", "timm/test_resnet", "torchvision/squeezenet1_1"])
@pytest.mark.parametrize("classes", [[2], [2, 3]])
def test_every_backbone_takes_its_labels_from_the_data(backbone, classes):
    options = {"image_size": 32} if "/" in backbone else {"input_shape": [1, 8, 8]}
    model = TPAUCClassifier(backbone, min_tpr={"2": 0.5, "others": 0.6}, max_fpr=0.4, **options)
    fitting = trainer(max_epochs=1, limit_train_batches=1, limit_val_batches=0)
    fitting.fit(model, digits(classes))
    fitting.save_checkpoint("last.ckpt")
    loaded, images = TPAUCClassifier.load_from_checkpoint("last.ckpt").eval(), torch.rand(2, 1, 8, 8)
    assert loaded(images).shape == (2, len(classes)) and loaded(images).equal(model.eval()(images))
    assert loaded.tpauc_state.regions.by_name["2"].min_tpr == 0.5


def test_each_label_is_reweighted_by_its_own_counts():
    model, data = TPAUCClassifier(**REGION, objective="ce-rw", warmup_share=0), digits()
    trainer(fast_dev_run=True).fit(model, data)
    assert [each.class_counts for each in model.tpauc_objective.objectives] == list(data.class_counts.values())


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Own, digits, r"the model has one label.*setup_tpauc\(labels="),
        (lambda: Own(num_labels=2), digits, "has 2 labels, but there are 3"),
        (
            lambda: TPAUCClassifier(min_tpr=[0.5, 0.6], max_fpr=0.4),
            lambda: LongTailDataModule(Digits(), [3]),
            "one label",
        ),
        (lambda: TPAUCClassifier(**REGION, left_out=["5"]), digits, "'5', which is not a label"),
    ],
)
def test_a_model_that_does_not_suit_the_labels_is_refused(model, data, message):
    with pytest.raises(ValueError, match=message):
        trainer().fit(model(), data())
