"""A user's own module gets the scores that its threshold was chosen for, or else a message."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.cli import LightningCLI
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import Run, train
from lightning_tpauc.data import LongTailDataModule, Table
from tests.support.files import patients
from tests.support.own import Scaled, Screen, Shifting, Splits, samples
from tests.support.program import ON_CPU, QUIET, VISITS, run
from tests.support.training import trainer

X, Y = samples(400, 2)


def saved(module, *loaders, **options):
    fitting = trainer(**options)
    fitting.fit(module, *loaders or [Splits()])
    fitting.save_checkpoint("own.ckpt")
    return fitting


def test_the_commands_build_a_module_of_lightning_cli_with_its_hyperparameters(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["main.py"])
    cli = LightningCLI(Scaled, Splits, args=["fit", "--model.scale=-2", "--trainer.max_epochs=1", *ON_CPU])
    path, expected = cli.trainer.checkpoint_callback.best_model_path, -2 * cli.model.net(X).detach()[:, 0]
    given = [f"--ckpt_path={path}", "--model=tests.support.own.Scaled", "--data=tests.support.own.Splits", *ON_CPU]
    run("predict", *given, "--out=out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").score, expected, atol=1e-5)
    run("test", *given)
    assert f"test_tpauc: {Run.load(path, model=Scaled).evaluate(X, Y).tpauc:.4f}" in capsys.readouterr().out


def test_an_argument_that_was_not_saved_is_named():
    saved(Screen(rate=0.5))
    with pytest.warns(UserWarning, match="trained with rate=0.5 and is built with 0.05"):
        Run.load("own.ckpt", model=Screen)


def test_a_made_up_label_never_stands_for_an_input():
    class Aged(Screen):
        def training_step(self, batch):
            inputs, age, target = batch
            return self.tpauc_step(self.net(inputs)[:, 0] + age, target)

        validation_step = training_step

    data, module = TensorDataset(X, X[:, 0], Y), Aged()
    saved(module, DataLoader(data, 100), DataLoader(data, 100))
    loaded = Run.load("own.ckpt", model=Aged)
    np.testing.assert_allclose(loaded.predict(data).score, module.net(X).detach()[:, 0] + X[:, 0], atol=1e-5)
    for use in (lambda: loaded.predict(X), lambda: loaded.export("own.pt2")):
        with pytest.raises(ValueError, match="a part of the batch that these inputs lack"):
            use()


def test_a_datamodules_state_and_hooks_serve_the_command_and_are_named_elsewhere():
    made = train((), QUIET | {"run_name": "a"}, model=Screen, data=Shifting)
    run("predict", "--ckpt_path=runs/a", "--out=out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").score, made.model.net(X + 3).detach()[:, 0], atol=1e-5)
    for use in (lambda: made.predict(X), lambda: made.export("own.pt2")):
        with pytest.warns(UserWarning, match="changed each batch in a transfer hook"):
            use()


def test_a_modules_own_hook_runs_once():
    class Pixels(Screen):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [batch[0].flatten(1) / 255, *batch[1:]]

    images, module = (X.sigmoid() * 255).byte().view(-1, 1, 2, 2), Pixels()
    saved(module, *[DataLoader(TensorDataset(images, Y), 100)] * 2)
    scores = Run.load("own.ckpt", model=Pixels).predict(images).score
    np.testing.assert_allclose(scores, module.net(images.flatten(1) / 255).detach()[:, 0], atol=1e-6)


def test_weights_that_were_replaced_without_a_step_have_no_threshold():
    saved(Screen(), max_epochs=4, callbacks=[StochasticWeightAveraging(0.1, 1)])
    assert torch.load("own.ckpt", weights_only=False)["tpauc_guarantees"] is None  # torch 2.6 pickles its schedule
    fitting = saved(module := Screen())
    assert Run.load("own.ckpt", model=Screen).threshold is not None
    module.load_state_dict(Screen().state_dict())
    fitting.save_checkpoint("own.ckpt")
    assert Run.load("own.ckpt", model=Screen).threshold is None


def test_a_datamodule_does_not_carry_its_preprocessing_into_the_next_run():
    def data():
        return LongTailDataModule(Table(patients().drop(columns="note"), "outcome"), ["yes"])

    train("table", QUIET, data=(used := data()))
    first, second = (train("tabular", QUIET | {"folds": None}, data=each) for each in (used, data()))
    assert first.predict(patients()).equals(second.predict(patients()))


def test_a_table_of_numbers_alone_is_exported_under_names_that_look_like_numbers():
    frame = pd.DataFrame(X.double().numpy(), columns=list("abcd")).assign(**{"1e3": Y.numpy()})
    source = {"data.source.path": frame, "data.source.label": "1e3", "data.positive_classes": ["1"]}
    callbacks = {"trainer.callbacks+": "EarlyStopping", "trainer.callbacks.monitor": "val_loss"}
    made = train("table", QUIET | source | callbacks | {"run_name": str(1e-5)})
    run("test", "--ckpt_path=runs/1e-05")
    made.export("table.pt2")
    scores = torch.export.load("table.pt2").module()(X.double()).detach()
    np.testing.assert_allclose(scores, made.predict(frame).score, atol=1e-5)


def test_a_runs_guarantee_can_be_replaced():
    made = train("table", QUIET | VISITS | {"data.source.path": patients()})
    made.guarantee = replace(made.guarantee, threshold=-1e9)
    assert made.predict(patients()).flagged.all() and Path(made.checkpoint).is_file()
