"""What real projects have: patients, several loaders, masks, objects among the hyperparameters, and so on."""

import json
import pickle
from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from lightning_tpauc import Run, TPAUCClassifier, TPAUCMixin, TwoWayPartialAUC, evaluate, train
from lightning_tpauc.callbacks import BestCheckpoint, TPAUCReport
from lightning_tpauc.data import Digits, LongTailDataModule
from lightning_tpauc.functional import two_way_partial_auc
from tests.support.ranks import on_ranks
from tests.support.training import trainer
from tests.support.wandb_file import read_run

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def tiles(cohort, patients=120, shift=2.5):
    random, patient = torch.Generator().manual_seed(sum(cohort.encode())), torch.arange(patients).repeat_interleave(5)
    target = (patient % 3 == 0).long()
    values = torch.randn(patients, generator=random)[patient] + torch.randn(len(patient), generator=random)
    names = [f"{cohort}{number}" for number in patient.tolist()]
    return {"x": (values + shift * target)[:, None], "label": target, "patient": names, "site": patient % 2}


def batches(columns, size=64):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return DataLoader(rows, size)


class Tiles(TPAUCMixin, pl.LightningModule):
    roles = {"groups": "patient"}

    def __init__(self, **options):
        super().__init__()
        self.net = nn.Linear(1, 1)
        nn.init.ones_(self.net.weight), nn.init.zeros_(self.net.bias)
        self.setup_tpauc(**REGION | options)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx, dataloader_idx=0):
        return self.tpauc_step(
            self(batch["x"]), batch["label"], **{role: batch[key] for role, key in self.roles.items()}
        )

    validation_step = test_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def fitted(module, val=None, data=None, path="m.ckpt", **options):
    fitting = trainer(**{"max_epochs": 1} | options)
    fitting.fit(module, data or batches(tiles("train")), val or batches(tiles("val")))
    fitting.save_checkpoint(path)
    return fitting


def by_patient(rank, world):
    torch.set_num_threads(1)
    options = {"devices": world, "strategy": "ddp"} if world > 1 else {}
    fitting = fitted(Tiles(aggregate="max"), batches(tiles("val", 121)), **options)
    run = Run.load("m.ckpt", model=Tiles)
    return [fitting.callback_metrics["val_tpauc"].item(), run.threshold, len(run.predictor.seen.digests["groups"])]


@pytest.mark.parametrize("world", [1, 2])
def test_with_aggregate_the_logged_value_and_the_threshold_are_by_patient(world):
    val = tiles("val", 121)
    scores, target = val["x"].view(-1, 5).amax(1), val["label"][::5]
    value, threshold, patients = on_ranks(by_patient, world)[0]
    assert value == pytest.approx(two_way_partial_auc(scores, target, **REGION).item())
    assert threshold in scores.tolist() and patients == 241


def test_tiles_count_as_their_patients_and_known_patients_are_left_out():
    module = Tiles()
    fitting, run, new = fitted(module), Run.load("m.ckpt", model=Tiles), tiles("new")
    assert run.guarantee.counts == (40, 80)
    with pytest.raises(ValueError, match="The run has groups"):
        run.certify({"x": new["x"]}, new["label"])
    mixed = tiles("new") | {"patient": tiles("train")["patient"][:50] + new["patient"][50:]}
    with pytest.warns(UserWarning, match="50 of the 600 samples are left out"):
        assert run.certify({"x": new["x"]}, new["label"], groups=mixed["patient"]).chose_model is False
    with pytest.warns(UserWarning, match="50 test samples are left out"):
        (logged,) = fitting.test(module, batches(mixed), verbose=False)
    assert logged["test_tpauc"] == pytest.approx(two_way_partial_auc(new["x"][50:], new["label"][50:], **REGION))


def test_subgroups_are_remembered():
    class Sites(Tiles):
        roles = {"by": "site"}

    fitted(Sites())
    run, new = Run.load("m.ckpt", model=Sites), tiles("new")
    with pytest.raises(ValueError, match="The run has subgroups"):
        run.certify({"x": new["x"]}, new["label"])
    assert run.certify({"x": new["x"]}, new["label"], by=new["site"]).subgroups == 2


def test_the_first_of_several_loaders_chooses():
    fitted(Tiles(), path="alone.ckpt")
    loaders, best = {"own": batches(tiles("val")), "other": batches(tiles("far", shift=1))}, BestCheckpoint("best")
    logged = fitted(Tiles(), loaders, callbacks=[best], enable_checkpointing=True).callback_metrics
    assert logged["val_tpauc"] == logged["val_tpauc/dataloader_idx_0"] > logged["val_tpauc/dataloader_idx_1"]
    assert Run.load(best.best_model_path, model=Tiles).threshold == Run.load("alone.ckpt", model=Tiles).threshold


def test_a_second_head_is_not_pooled_and_a_sigmoid_is_refused():
    class TwoHeads(Tiles):
        def validation_step(self, batch):
            return self.training_step(batch, 0) + self.training_step(batch, 0)

    with pytest.raises(ValueError, match="called twice.*tpauc_objective"):
        fitted(TwoHeads())
    with pytest.raises(ValueError, match="output of a sigmoid"):
        Tiles().tpauc_step(torch.zeros(4, requires_grad=True).sigmoid(), torch.tensor([0, 1, 0, 1]))


@pytest.mark.parametrize("callbacks", [list, lambda: [TPAUCReport()]])
def test_a_trained_model_gets_its_threshold_from_validate_alone(callbacks):
    fitted(Tiles())
    validating, new = trainer(callbacks=callbacks()), tiles("new")
    validating.validate(Tiles(), batches(tiles("val")), verbose=False)
    validating.save_checkpoint("validated.ckpt")
    run = Run.load("validated.ckpt", model=Tiles)
    assert run.threshold == Run.load("m.ckpt", model=Tiles).threshold is not None
    assert run.certify({"x": new["x"]}, new["label"], groups=new["patient"]).chose_model is None  # training is unknown


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_objects_among_the_hyperparameters_are_kept_and_never_built():
    omegaconf = pytest.importorskip("omegaconf")

    class Configured(Tiles):
        def __init__(self, root=Path("data"), config=None, make=None, trap=None):
            super().__init__()
            self.save_hyperparameters()
            self.root = root

    config, new = omegaconf.OmegaConf.create({"net": {"sizes": [1, 2]}, "same": "${net.sizes}"}), tiles("new")
    fitted(Configured(Path("scans")), path="path.ckpt")
    assert Run.load("path.ckpt", model=Configured).model.root == Path("scans")
    fitted(Configured(config=config, make=partial(torch.optim.Adam, lr=0.1), trap=Trap()))
    Path("sprung").unlink()  # by Lightning, which copies the hyperparameters
    with pytest.raises(ValueError, match="given an object as `config`.*model="):
        Run.load("m.ckpt", model=Configured)
    assert Run.load("m.ckpt", model=lambda: Configured()).certify({"x": new["x"]}, new["label"], groups=new["patient"])
    assert not Path("sprung").exists()
    stored = torch.load("m.ckpt", weights_only=False)["hyper_parameters"]
    assert stored["config"].same == [1, 2] and stored["make"].func is torch.optim.Adam and Path("sprung").exists()
    with pytest.raises(pickle.UnpicklingError):
        torch.load("m.ckpt")


def test_a_network_that_is_compiled_in_setup_loads():
    class Compiled(Tiles):
        def setup(self, stage):
            self.net = torch.compile(self.net, backend="eager")

    fitted(Compiled())
    assert Run.load("m.ckpt", model=Compiled).predict({"x": torch.ones(2, 1)}).score.tolist() == [1, 1]


class Pairs(Tiles):
    def training_step(self, batch, batch_idx):
        return self.tpauc_step(self(batch[0]), batch[1])

    validation_step = training_step


def pairs(cohort):
    columns = tiles(cohort)
    return columns["x"], columns["label"]


def test_the_run_remembers_ignore_index_and_its_tensors_and_takes_any_loader():
    class Stream(IterableDataset):
        def __init__(self, items):
            self.items = items

        def __iter__(self):
            return iter(self.items)

    make, (inputs, target) = partial(Pairs, ignore_index=-1), pairs("new")
    fitted(make(), *(DataLoader(TensorDataset(*pairs(cohort)), 50) for cohort in ("val", "train")))
    run, target[::7] = Run.load("m.ckpt", model=make), -1
    assert run.evaluate(inputs, target).tpauc == evaluate(inputs, target, ignore_index=-1, **REGION).tpauc
    with pytest.raises(ValueError, match="All 600 samples"):
        run.certify(*pairs("train"))
    ready = list(DataLoader(TensorDataset(inputs, target), 50))
    for loader in (ready, iter(ready), Stream(ready), Stream(list(TensorDataset(inputs, target)))):
        assert run.predict(loader).score.tolist() == inputs[:, 0].tolist()


def masks(images, side, seed):
    random = torch.Generator().manual_seed(seed)
    target = (torch.rand(images, side, side, generator=random) < 0.1).long()
    offsets = 0.3 * torch.randn(images, 1, 1, generator=random)
    return (3 * target + offsets + torch.randn(target.shape, generator=random))[:, None], target


class Segmenter(Pairs):
    def forward(self, images):
        return self.net(images[..., None])[..., 0]


@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
def test_masks_get_a_threshold_are_certified_by_image_and_export_at_any_size(suffix, monkeypatch):
    monkeypatch.setattr("lightning_tpauc.module._keeper._MOST_TO_CHOOSE_ON", 2000)
    fitted(Segmenter(), *(DataLoader(TensorDataset(*masks(80, side, side)), 16) for side in (12, 8)))
    run, (images, target) = Run.load("m.ckpt", model=Segmenter), masks(90, 10, 0)
    assert 0.7 < run.threshold < 2.3 and run.guarantee.counts == (80, 80)
    guarantee = run.certify(images, target)
    assert guarantee.certified and guarantee.counts == (90, 90)
    with pytest.raises(ValueError, match="gives a mask for each sample"):
        run.predict(images)
    assert json.loads(run.export(f"m.{suffix}").read_text())["inputs"][0]["shape"] == [None, 1, None, None]
    if suffix == "pt2":
        torch.testing.assert_close(torch.export.load("m.pt2").module()(images), images[:, 0])


class PlainMetric(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.metric = nn.Parameter(torch.ones(1)), TwoWayPartialAUC(**REGION)

    def validation_step(self, batch):
        self.metric.update(*batch)
        self.log("value", self.metric)


def padded_samples():
    inputs, target = (part[:301] for part in pairs("val"))
    return inputs.index_fill(0, torch.tensor(0), -1), target


def plain_metric_value(rank, world):
    loader = DataLoader(TensorDataset(*padded_samples()), 32)
    return trainer(devices=world, strategy="ddp").validate(PlainMetric(), loader, verbose=False)[0]["value"]


def test_the_metric_alone_leaves_out_lightnings_repeats():
    assert on_ranks(plain_metric_value, 2)[0] == pytest.approx(two_way_partial_auc(*padded_samples(), **REGION).item())


def test_the_metric_takes_a_region_for_each_label():
    inputs, target = pairs("val")
    options = {"task": "multilabel", "num_labels": 2, "labels": ["a", "b"], "average": "none"}
    metric = TwoWayPartialAUC(min_tpr={"b": 0.5, "a": 0.8}, max_fpr=[0.2, 0.4], **options)
    regions = [{"min_tpr": 0.8, "max_fpr": 0.2}, {"min_tpr": 0.5, "max_fpr": 0.4}]
    expected = [two_way_partial_auc(inputs, target, **region).item() for region in regions]
    assert metric(inputs.expand(-1, 2), target[:, None].expand(-1, 2)).tolist() == expected


@pytest.mark.parametrize(("objective", "epochs"), [("band", 0), ("bce", 0), ("tpauc", 1)])
def test_only_pairwise_objectives_warm_up_unasked(objective, epochs):
    module = Tiles(objective=objective)
    fitted(module, max_epochs=5)
    assert module.tpauc_state.warmup_epochs == epochs


def test_batches_that_are_too_small_for_the_band_are_mentioned():
    with pytest.warns(UserWarning, match="`band` is plain cross-entropy"):
        fitted(Tiles(), data=batches(tiles("train", 24), 1))


def test_the_summary_is_wholly_the_best_epochs():
    class Worsens(Tiles):
        def on_train_epoch_start(self):
            self.net.weight.data.fill_([0.5, 1, -1][self.current_epoch])
            self.net.bias.data.fill_(self.current_epoch)

        def forward(self, x):
            return self.net(x) + (self.current_epoch == 0) * x.mul(9).sin()

    logger = pl.loggers.WandbLogger(offline=True)
    callbacks = [BestCheckpoint("best"), TPAUCReport()]
    fitted(
        Worsens(log_format="{stage}/{name}"),
        max_epochs=3,
        logger=logger,
        callbacks=callbacks,
        enable_checkpointing=True,
    )
    logger.experiment.finish()
    logged = read_run(".")
    for name in ("val/tpauc", "val/loss", "val/deployed_threshold", "val/deployed_tpr"):
        assert logged.summary[name] == logged.series(name)[1]
    assert logged.summary["best_epoch"] == 1 and logged.summary["certificate"].startswith("Chosen")
    assert not [name for name in logged.summary if "risk" in name or name.startswith(("val_", "train_"))]


def test_the_second_head_learns_the_classes_and_is_not_served():
    data = LongTailDataModule(Digits(), [3], return_classes=True)
    batch = next(iter(data.val_dataloader()))
    assert data.num_classes == 10 and batch.target.equal((batch.classes == 3).long())
    model = TPAUCClassifier("mlp", auxiliary_classes=True, **REGION)
    fitting = trainer(max_epochs=15)
    fitting.fit(model, LongTailDataModule(Digits(), [3]))
    assert (model._with_classes(batch.inputs)[1].argmax(1) == batch.classes).float().mean() > 0.7
    fitting.save_checkpoint("m.ckpt")
    run = Run.load("m.ckpt")
    assert run.model.auxiliary_head is None
    np.testing.assert_allclose(run.predict(batch.inputs).score, model.eval()(batch.inputs).detach(), atol=1e-5)


def test_small_images_are_not_enlarged_from_scratch():
    from PIL import Image

    random = np.random.default_rng(0)
    for number in range(90):
        Path("images", "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(20, 20, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"images/{'abc'[number % 3]}/{number}.png")
    options = {"data.source.root": "images", "data.positive_classes": ["a"], "trainer.max_epochs": 1}
    run = train("images", options | {"then_test": True})
    assert run.training.model.auxiliary_head.out_features == 3
    assert run.model.network.size == run.predictor.inputs.side == 20
    assert run.certify().counts == run.evaluations["test"].counts
