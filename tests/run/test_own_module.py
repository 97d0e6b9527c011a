"""A user's own module is a run like any other."""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import pytorch_lightning
import torch
import yaml
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from lightning_tpauc import Run, TPAUCClassifier, TwoWayPartialAUC, train
from lightning_tpauc.data import LongTailDataModule, Table
from lightning_tpauc.functional import operating_points
from tests.support.files import patients
from tests.support.own import Dicts, Screen, Shaped, Splits, Tokens, samples
from tests.support.program import ON_CPU, QUIET, VISITS, checkpoint, exits, finish, run, start
from tests.support.reference import polygon_value
from tests.support.training import loader, own_module, trainer

REGION = {"min_tpr": 0.6, "max_fpr": 0.4}
OWN = ["--model=tests.support.own.Screen", "--data=tests.support.own.Splits", *ON_CPU, "--trainer.max_epochs=3"]
X, Y = samples(400, 2)


def safest(scores, target, **region):
    return operating_points(scores.detach().flatten(), target, **region or REGION).safest.threshold


def saved(module, data=None, **options):
    """Train with a plain Trainer, and save by hand."""
    fitting = trainer(**options)
    fitting.fit(module, **data or {"datamodule": Splits()})
    fitting.save_checkpoint("own.ckpt", weights_only=False)
    return module.eval()


@pytest.mark.parametrize("package", [pl, pytorch_lightning])
@pytest.mark.parametrize("weights_only", [False, True])
def test_a_plain_trainers_checkpoint_has_its_threshold(package, weights_only):
    kind, val = own_module(package), loader(300, seed=1)
    saving = package.callbacks.ModelCheckpoint("saves", "own", save_weights_only=weights_only)
    trainer(package, enable_checkpointing=True, callbacks=[saving]).fit(module := kind(), loader(), val)
    inputs, target = val.dataset.tensors
    loaded = Run.load("saves/own.ckpt", model=kind)
    assert loaded.threshold == pytest.approx(safest(module.net(inputs), target, min_tpr=0.7, max_fpr=0.3))
    assert loaded.guarantee.chose_model and type(loaded.model) is kind and not loaded.model.training
    np.testing.assert_allclose(loaded.predict(inputs).score, module.net(inputs).detach()[:, 0], atol=1e-6)


def test_every_form_of_inputs_gets_the_same_scores():
    expected = saved(Screen()).net(X).detach()[:, 0]
    loaded, pairs = Run.load("own.ckpt", model=Screen), TensorDataset(X, Y)
    for given in (X, X.double(), X.numpy(), pairs, TensorDataset(X), DataLoader(pairs, 7), DataLoader(X, 50)):
        found = loaded.predict(given)
        np.testing.assert_allclose(found.score, expected, atol=1e-6)
        assert found.id.tolist() == list(range(400)) and found.flagged.equals(found.score >= loaded.threshold)
    assert len(loaded.predict(X[0])) == 1 and len(loaded.predict(X[:0])) == 0
    result = loaded.evaluate(pairs, Y)
    assert result.tpauc == pytest.approx(polygon_value(expected, Y, 0.6, 0.4)) and result.threshold == loaded.threshold


class Surprising(Screen):
    """Its `forward` gives probabilities, its step rescales, and its own metric is of another region."""

    def __init__(self):
        super().__init__()
        self._modules = {"own": TwoWayPartialAUC(min_tpr=0.1, max_fpr=0.9)} | self._modules

    def forward(self, inputs):
        return self.net(inputs).sigmoid()

    def validation_step(self, batch):
        self.own.update(self(batch[0]), batch[1])
        self.log("seen", 1.0)
        return self.tpauc_step(self.net(batch[0] / 2), batch[1])


@pytest.mark.parametrize("inputs_of", [lambda batch: batch[0], lambda batch: batch], ids=["pairs", "inputs alone"])
def test_predict_step_goes_before_forward(inputs_of):
    class Predicting(Surprising):
        def predict_step(self, batch, batch_idx):
            return self.net(inputs_of(batch) / 2)

    module, (inputs, target) = saved(Predicting()), samples(400, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loaded = Run.load("own.ckpt", model=Predicting)
    np.testing.assert_allclose(loaded.predict(X).score, module.net(X / 2).detach()[:, 0], atol=1e-6)
    assert loaded.threshold == pytest.approx(safest(module.net(inputs / 2), target), abs=1e-6)


def test_a_method_that_gives_other_logits_than_the_step_is_refused_until_another_is_added():
    class Mended(Surprising):
        def predict_step(self, batch):
            return self.net(batch[0] / 2)

    class Bare(Screen):
        def validation_step(self, batch):
            return self.tpauc_step(self.net(batch[0] / 2), batch[1])

    expected = saved(Surprising()).net(X / 2).detach()[:, 0]
    with pytest.raises(ValueError, match="by its `forward`.*were off by.*Give it a `predict_step`"):
        Run.load("own.ckpt", model=Surprising)
    with pytest.warns(UserWarning, match="No fit has checked"):
        np.testing.assert_allclose(Run.load("own.ckpt", model=Mended).predict(X).score, expected, atol=1e-6)
    saved(Bare())
    with pytest.raises(ValueError, match="neither a `predict_step` nor a `forward`"):
        Run.load("own.ckpt", model=Bare)


@pytest.mark.filterwarnings("ignore:No fit has checked")
def test_an_unchecked_forward_that_gives_probabilities_is_refused():
    class Squashed(Screen):
        forward = Surprising.forward

    saved(Screen())
    with pytest.raises(ValueError, match="ends in a sigmoid"):
        Run.load("own.ckpt", model=Squashed).predict(X)


def test_the_check_allows_for_random_scores_and_leaves_the_random_numbers_alone():
    class Noisy(Screen):
        def forward(self, inputs):
            return self.net(inputs) + torch.randn(len(inputs), 1)

        def validation_step(self, batch):
            return self.tpauc_step(self(batch[0]), batch[1])

    weights = []
    for is_checked in (False, True):
        torch.manual_seed(0)
        module = Noisy()
        module.tpauc_logging = is_checked
        weights.append(saved(module).net.state_dict())
    torch.testing.assert_close(*weights)
    assert Run.load("own.ckpt", model=Noisy).threshold is not None


def test_two_logits_become_one():
    class Two(Screen):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(4, 2)
            self.setup_tpauc(**REGION, two_logits=True)

    logits = saved(Two()).net(X).detach()
    np.testing.assert_allclose(Run.load("own.ckpt", model=Two).predict(X).score, logits.diff()[:, 0], atol=1e-6)


def test_dicts_are_scored_and_exported():
    data = {"train_dataloaders": DataLoader(Dicts(), 100), "val_dataloaders": DataLoader(Dicts(400, 1), 100)}
    module, new = saved(Tokens(), data), Dicts(50, 2)
    loaded, inputs = Run.load("own.ckpt", model=Tokens), {"values": new.values, "words": new.words}
    expected = module(**inputs).detach()[:, 0]
    for given in (inputs, new, DataLoader(new, 16)):
        np.testing.assert_allclose(loaded.predict(given).score, expected, atol=1e-6)
    about = json.loads(loaded.export("own.onnx").read_text())
    assert [(each["name"], each["dtype"]) for each in about["inputs"]] == [("values", "float32"), ("words", "int64")]
    served = onnxruntime.InferenceSession("own.onnx").run(None, {name: part.numpy() for name, part in inputs.items()})
    np.testing.assert_allclose(served[0], expected, atol=1e-5)
    assert about["threshold"] == loaded.threshold is not None
    longer = json.loads(loaded.export("longer.pt2", example=inputs | {"words": new.words.repeat(1, 2)}).read_text())
    assert longer["inputs"][1]["shape"] == [None, 6]
    with pytest.raises(ValueError, match="lack 'words'"):
        loaded.predict({"values": new.values})


def test_a_checkpoint_never_decides_what_is_imported(monkeypatch, tmp_path):
    class Saving(Screen):
        def __init__(self, width=8, **more):
            super().__init__(width)
            self.save_hyperparameters()

    expected = saved(Saving(3)).net(X).detach()[:, 0]
    Path("planted.py").write_text("def build(*_, **__): pass")
    monkeypatch.syspath_prepend(tmp_path)
    stored = torch.load("own.ckpt")
    stored["hyper_parameters"] |= {"_instantiator": "planted.build", "_class_path": "planted.build"}
    torch.save(stored, "own.ckpt")
    np.testing.assert_allclose(Run.load("own.ckpt", model=Saving).predict(X).score, expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"model=MyModule"):
        Run.load("own.ckpt")
    stored["hyper_parameters"]["width"] = {"class_path": "planted.build"}
    torch.save(stored, "own.ckpt")
    with pytest.raises(ValueError, match="given an object as `width`"):
        Run.load("own.ckpt", model=Saving)
    assert Run.load("own.ckpt", model=lambda: Saving(3)).threshold is not None and "planted" not in sys.modules


def test_what_cannot_be_opened_or_scored_is_named():
    saved(Screen(width=3))
    for make, message in ((Screen, "do not fit this Screen"), (pl.LightningModule, "must use `TPAUCMixin`")):
        with pytest.raises(ValueError, match=message):
            Run.load("own.ckpt", model=make)
    loaded = Run.load("own.ckpt", model=Screen(width=3))
    for given, message in (
        (DataLoader(TensorDataset(X, Y), 10, shuffle=True), "shuffles or drops"),
        (DataLoader(TensorDataset(X, Y), None, sampler=BatchSampler(RandomSampler(X), 50, False)), "shuffles or drops"),
        (DataLoader(TensorDataset(X, Y), batch_sampler=BatchSampler(range(400), 64, True)), "shuffles or drops"),
        (X[:, :3], "could not score these inputs"),
        (X.reshape(200, 2, 4), "gives a mask for each sample"),
        (patients(), "cannot read a DataFrame"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            loaded.predict(given)


def test_weights_have_no_threshold_unless_they_were_validated():
    saved(Screen(), max_epochs=3, check_val_every_n_epoch=2)
    assert Run.load("own.ckpt", model=Screen).predict(X).flagged.isna().all()
    assert Run.load("own.ckpt", model=Screen, deploy=0.5).threshold == 0.5


class Untested(Screen):
    test_step = pl.LightningModule.test_step


def wide(width: int = 5):
    return Screen(width)


@pytest.mark.parametrize(
    ("model", "options"), [(Screen, {"model.width": 5}), (wide, {}), (lambda: Screen(5), {}), (partial(Screen, 5), {})]
)
def test_train_takes_a_class_or_a_factory(model, options):
    made = train((), QUIET | options | {"then_test": True}, model=model, data=Splits())
    inputs, target = samples(400, 1)
    assert made.model.net[0].out_features == 5 and set(made.evaluations) == {"val", "test"}
    assert made.threshold == pytest.approx(safest(made.model.net(inputs), target), abs=1e-6)
    assert made.evaluations["val"].tpauc == pytest.approx(polygon_value(made.predict(inputs).score, target, 0.6, 0.4))
    assert made.evaluations["test"].tpauc == pytest.approx(polygon_value(made.predict(X).score, Y, 0.6, 0.4))
    Path(made.checkpoint).rename("alone.ckpt")
    assert Run.load("alone.ckpt", model=model).predict(X).equals(made.predict(X))


@pytest.mark.parametrize("data", [TensorDataset(*samples()), LongTailDataModule(TensorDataset(*samples()), [1])])
def test_folds_of_ones_own_module_are_an_ensemble(data):
    made = train("table", QUIET | {"folds": 2, "then_test": True}, model=Screen, data=data)
    inputs, target = samples()
    members = [Run.load(made.folder / f"fold-{fold}", model=Screen).predict(inputs).score for fold in range(2)]
    oof = pd.read_csv(made.folder / "oof.csv")
    assert oof.score.tolist() == pytest.approx([members[row.fold][row.id] for row in oof.itertuples()], abs=1e-5)
    scores, test = Run.load(made.folder, model=Screen).predict(inputs).score, np.setdiff1d(range(600), oof.id)
    np.testing.assert_allclose(scores, sum(members) / 2, atol=1e-6)
    assert made.evaluations["test"].tpauc == pytest.approx(polygon_value(scores[test], target[test], 0.6, 0.4))
    assert made.threshold == pytest.approx(safest(torch.tensor(oof.score), oof.label)) and len(made.model.members) == 2
    made.export("own.pt2")
    np.testing.assert_allclose(torch.export.load("own.pt2").module()(inputs).detach(), scores, atol=1e-5)


def test_ones_own_module_reads_a_table_as_the_classifier_does():
    frame = patients()
    made = train("table", QUIET | VISITS | {"data.source.path": frame, "run_name": "a"}, model=Shaped)
    frame.drop(columns="outcome").to_csv("new.csv", index=False)
    run("predict", "--ckpt_path=runs/a", "--data.source.path=new.csv", "--out=out.csv")
    scores = Run.load(made.checkpoint, model=Shaped).predict(frame).score
    np.testing.assert_allclose(pd.read_csv("out.csv").score, scores, atol=1e-6)
    new = patients(seed=1).assign(patient=frame.patient + 1000)
    assert made.evaluate(new, new.outcome == "yes").tpauc > 0.3


def test_one_datamodule_serves_two_runs_alike():
    data = LongTailDataModule(Table(patients().drop(columns="note"), "outcome"), ["yes"], batch_size=32)
    first, second = (train("table", QUIET | {"then_test": True}, data=data) for _ in range(2))
    assert first.predict(patients()).equals(second.predict(patients()))
    patients().to_csv("new.csv", index=False)
    run("predict", f"--ckpt_path={first.folder}", "--data.source.path=new.csv")
    assert pd.read_csv("predictions.csv").score.tolist() == pytest.approx(first.predict("new.csv").score.tolist())


def test_a_classifier_around_ones_own_network_opens_through_a_factory():
    def make():
        return TPAUCClassifier(torch.nn.Linear(4, 1), **REGION, learning_rate=0.1)

    made = train((), QUIET | {"folds": 2}, model=make, data=TensorDataset(*samples()))
    assert Run.load(made.folder, model=make).predict(X).equals(made.predict(X))
    assert json.loads(made.export("model.pt2").read_text())["inputs"][0]["shape"] == [None, 4]
    with pytest.raises(ValueError, match="a function that builds the classifier"):
        Run.load(made.folder)


@pytest.mark.parametrize(
    ("overrides", "given", "message"),
    [
        ({"folds": 3}, {}, "Splits has fixed splits of its own"),
        ({"by": "site"}, {}, "give `tpauc_step` `by=`"),
        ({"data.batch_size": 3}, {}, "built already"),
        ({"model.widht": 3}, {}, "Did you mean model.width"),
        ({}, {"model": Screen()}, "must be a class"),
        ({}, {"model": own_module(pytorch_lightning)}, "is built on `pytorch_lightning`"),
        ({"then_test": True}, {"model": Untested}, "needs a `test_step`"),
        ({}, {"data": (X, Y)}, r"TensorDataset\(x, y\)"),
        ({"data.source": (X.numpy(), Y.numpy())}, {"data": None}, r"data=TensorDataset\(x, y\)"),
    ],
)
def test_a_mistake_is_named_in_a_line_before_a_folder_is_made(overrides, given, message):
    with pytest.raises((ValueError, TypeError), match=message) as error:
        train("table", overrides, **{"model": Screen, "data": Splits()} | given)
    assert len(str(error.value)) < 300 and not Path("runs").exists()


def test_the_commands_take_both_by_class_path(capsys):
    run("fit", *OWN, "--model.init_args.width=3", "--data.batch_size=50", "--run_name=a")
    settings = yaml.safe_load(Path("runs/a/config.yaml").read_text())
    assert settings["model"] == {"class_path": "tests.support.own.Screen", "init_args": {"width": 3, "rate": 0.05}}
    same = train(
        (), QUIET | {"trainer.max_epochs": 3, "model.width": 3, "data.batch_size": 50}, model=Screen, data=Splits
    )
    again = train("runs/a/config.yaml")
    for other in (same, again):
        torch.testing.assert_close(checkpoint(other.folder)["state_dict"], checkpoint("runs/a")["state_dict"])
    run("test", "--ckpt_path=runs/a")
    assert f"test_tpauc: {same.evaluate(X, Y).tpauc:.4f}" in capsys.readouterr().out
    run("predict", "--ckpt_path=runs/a", "--out=out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").score, same.predict(X).score, atol=1e-6)
    run("export", "--ckpt_path=runs/a", "--out=a.pt2")
    Path(same.checkpoint).rename("alone.ckpt")
    run("export", "--ckpt_path=alone.ckpt", "--model=tests.support.own.Screen", "--out=b.pt2")
    assert Path("a.json").read_text() == Path("b.json").read_text().replace("b.pt2", "a.pt2")
    run("fit", "--ckpt_path=runs/a/checkpoints/last.ckpt", "--trainer.max_epochs=4")
    assert checkpoint("runs/a")["epoch"] == 3


def test_a_config_says_what_it_cannot_describe(capsys):
    train((), QUIET | {"run_name": "a"}, model=lambda: Screen(), data=Splits())
    for more, message in (([], "cannot be imported"), (OWN[:1], "The run's data was given in Python")):
        with exits(2):
            run("test", "--ckpt_path=runs/a", *more)
        assert message in capsys.readouterr().err
    run("test", "--ckpt_path=runs/a", *OWN[:2])
    assert "test_tpauc: 0." in capsys.readouterr().out


def test_a_class_shows_its_options_and_its_config(capsys):
    with exits(0):
        run("fit", "--model.help", "tests.support.own.Screen")
    assert "--model.width" in capsys.readouterr().out
    with exits(0):
        run("fit", *OWN, "--print_config")
    assert yaml.safe_load(capsys.readouterr().out)["data"]["class_path"] == "tests.support.own.Splits"


@pytest.mark.slow
def test_folds_of_ones_own_module_on_two_processes_are_those_of_one():
    source = ["--data.source=tests.support.own.Centred", "--data.positive_classes=[faulty]"]
    options = [OWN[0], *OWN[2:], *source, "--folds=2", "--then_test=true"]
    run("fit", *options, "--data.batch_size=64", "--run_name=one")
    finish(start("fit", *options, "--data.batch_size=32", "--trainer.devices=2", "--run_name=two"))
    pd.testing.assert_frame_equal(pd.read_csv("runs/two/oof.csv"), pd.read_csv("runs/one/oof.csv"), atol=1e-3)
