import pytest
import torch

from lightning_tpauc.callbacks import CollapseGuard
from tests.support.training import loader, own_module, trainer


class Fast(own_module()):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


def guarded(shift, start=(1.0, 0.0), **options):
    module, guard = Fast(**{"warmup_epochs": 0} | options), CollapseGuard(stop=True)
    module.net.load_state_dict({"weight": torch.tensor([start[:1]]), "bias": torch.tensor(start[1:])})
    fitting = trainer(max_epochs=8, callbacks=[guard])
    fitting.fit(module, loader(1000, shift=shift))
    return guard.diagnosis, fitting.current_epoch


@pytest.mark.parametrize(
    ("objective", "start", "symptom"),
    [
        ("poly", (1.0, 1.0), "weights of the positives are vanishing"),
        ("exp", (1.0, -3.0), "weights of the negatives are vanishing"),
        ("hardest", (1.0, 0.0), "almost constant|are vanishing"),
    ],
)
def test_fires_says_what_to_change_and_stops(objective, start, symptom):
    with pytest.warns(UserWarning, match=f"({symptom}).*warmup_share"):
        diagnosis, epochs = guarded(0.8, start, objective=objective)
    assert "collapsed" in diagnosis
    assert epochs < 8


@pytest.mark.parametrize(
    ("shift", "start", "options"),
    [
        (0.8, (1.0, 0.0), {"warmup_epochs": 2}),
        (1.5, (0.001, 0.0), {}),
        (12, (1.0, -6.0), {"objective": "poly"}),
        (1.5, (1.0, -20.0), {"objective": "logistic"}),
        (0.8, (1.0, 0.0), {"objective": "bce"}),
    ],
    ids=["the default", "a flat start", "separated classes", "shifted logits", "bce"],
)
def test_is_quiet_on_healthy_runs(shift, start, options):
    assert guarded(shift, start, **options) == (None, 8)
