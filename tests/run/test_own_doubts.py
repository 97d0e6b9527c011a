"""A user's own module gets the scores that its threshold was chosen for, or else a message."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.cli import LightningCLI
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAUROC

from lightning_tpauc import Run, train
from lightning_tpauc.data import LongTailDataModule, Table
from tests.support.files import patients
from tests.support.own import Scaled, Screen, Shifting, Splits, samples
from tests.support.program import ON_CPU, QUIET, run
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


def test_a_class_that_is_rebuilt_with_other_arguments_is_refused():
    saved(Screen(rate=0.5))
    with pytest.raises(ValueError, match=r"trained with rate=0.5 and is built with 0.05.*lambda: Screen\(rate=0.5\)"):
        Run.load("own.ckpt", model=Screen)
    assert Run.load("own.ckpt", model=lambda: Screen(rate=0.5)).threshold is not None


def test_every_input_of_forward_is_needed():
    class Aged(Screen):
        def forward(self, inputs, age):
            return self.net(inputs)[:, 0] + age

        def training_step(self, batch):
            return self.tpauc_step(self(*batch[:2]), batch[2])

        validation_step = training_step

    data, module = TensorDataset(X, X[:, 0], Y), Aged()
    saved(module, DataLoader(data, 100), DataLoader(data, 100))
    loaded = Run.load("own.ckpt", model=Aged)
    np.testing.assert_allclose(loaded.predict(data).score, module.net(X).detach()[:, 0] + X[:, 0], atol=1e-5)
    for use in (lambda: loaded.predict(X), lambda: loaded.export("own.pt2")):
        with pytest.raises(ValueError, match="could not score these inputs.*'age'"):
            use()


def test_dicts_are_scored_and_exported_without_touching_the_modules_own_metrics():
    class Measured(Screen):
        def __init__(self):
            super().__init__()
            self.auroc = BinaryAUROC()

        def forward(self, image):
            return self.net(image)

        def training_step(self, batch):
            logits = self(batch["pixels"])
            self.auroc.update(logits[:, 0].detach(), batch["label"])
            return self.tpauc_step(logits, batch["label"])

        validation_step = training_step

    batches, module = DataLoader([{"pixels": x, "label": y} for x, y in zip(X, Y, strict=True)], 100), Measured()
    saved(module, batches, batches)
    loaded, expected = Run.load("own.ckpt", model=Measured), module(X).detach()[:, 0]
    np.testing.assert_allclose(loaded.predict({"pixels": X}).score, expected, atol=1e-6)
    assert loaded.model.auroc.preds == []
    loaded.export("own.pt2")
    np.testing.assert_allclose(torch.export.load("own.pt2").module()(X).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("folds", [None, 2])
def test_under_autocast_the_threshold_is_chosen_on_the_scores_that_predict_gives(folds):
    options = QUIET | {"trainer.precision": "bf16-mixed", "folds": folds}
    made = train((), options, model=Screen, data=TensorDataset(X, Y))
    held_out = made.evaluations["oof" if folds else "val"].samples.scores
    assert len(held_out.unique()) > 0.99 * len(held_out) and not held_out.equal(held_out.bfloat16().to(held_out))
    if folds is None:
        assert np.abs(made.predict(X).score - made.threshold).min() < 1e-6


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
    stored = torch.load("own.ckpt", weights_only=False)  # torch 2.6 pickles its schedule
    assert stored["lightning_tpauc"]["predictor"]["decisions"][""]["candidates"] == {}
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
