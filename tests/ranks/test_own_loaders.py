"""A user's own DataLoaders give the numbers of one process."""

import warnings

import lightning.pytorch as pl
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, SubsetRandomSampler, TensorDataset

from lightning_tpauc import TwoWayPartialAUC
from lightning_tpauc.data import EvaluationSampler, StratifiedSampler
from tests.support.ranks import on_ranks
from tests.support.reference import scored
from tests.support.training import own_module, trainer

pytestmark = pytest.mark.slow

SIZE = 97  # which leaves a remainder on any number of ranks


def dataset(shape=()):
    signal, target = scored(SIZE * torch.Size(shape).numel(), dtype=torch.float32)
    signal[:8], target[:8] = -1, 1  # a repeat of these changes the value
    return TensorDataset(signal.reshape(SIZE, *shape, 1), target.reshape(SIZE, *shape))


class MetricOnly(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.metric = torch.nn.BatchNorm1d(1), TwoWayPartialAUC(min_tpr=0.5, max_fpr=0.5)

    def training_step(self, batch):
        return 0 * self.net(batch[0]).sum()

    def validation_step(self, batch):
        self.metric.update(self.net(batch[0]), batch[1])
        self.log("value", self.metric)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def ddp(world, accelerator, **options):
    return trainer(accelerator=accelerator, devices=world, strategy="ddp" if world > 1 else "auto", **options)


def evaluations(rank, world, accelerator="cpu"):
    warnings.filterwarnings("error", ".*EvaluationSampler")
    data, results = dataset(), {}
    loaders = {
        "plain": DataLoader(data, 10),
        "the repeat alone in its batch": DataLoader(data, 16),
        "shuffled": DataLoader(data, 10, shuffle=True),
        "a sampler that Lightning wraps": DataLoader(data, 10, sampler=SubsetRandomSampler(range(89))),
        "masks": DataLoader(dataset((2, 2)), 10),
        "several": {"first": DataLoader(data, 10), "second": DataLoader(dataset((3, 3)), 7)},
        "unpadded": DataLoader(data, 16, sampler=EvaluationSampler(data)),
    }
    for name, loader in loaders.items():
        torch.manual_seed(0)
        module, fitting = own_module()(warmup_epochs=0), ddp(world, accelerator)
        results[name] = fitting.test(module, loader, verbose=False)
    module.configure_optimizers = lambda: torch.optim.SGD(module.parameters(), 0.0)
    fitting.fit(module, DataLoader(data, 30), loaders["plain"])
    results["after the sanity check and an epoch"] = fitting.callback_metrics["val_tpauc"].item()
    fitting = ddp(world, accelerator)
    fitting.fit(MetricOnly(), DataLoader(data, 200), loaders["unpadded"])
    results["only the metric, with unequally many batches"] = fitting.callback_metrics["value"].item()
    return results


def test_evaluations_count_each_sample_once(on_each_rank):
    with warnings.catch_warnings():
        expected = evaluations(0, 1)
    for results in on_each_rank(evaluations):
        torch.testing.assert_close(results, expected, atol=1e-6, rtol=0)


def what_cannot_be_known_or_done(rank, world):
    class Flattening(own_module()):
        def test_step(self, batch):
            return self.tpauc_step(self.net(batch[0]).flatten(), batch[1].flatten())

    class WithBatchSampler(own_module()):
        def train_dataloader(self):
            return [DataLoader(rows, batch_sampler=self.kind(StratifiedSampler(rows.tensors[1], 10), 10, False))]

        def training_step(self, batch):
            return super().training_step(batch[0])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ddp(world, "cpu").test(Flattening(), DataLoader(dataset((2, 2)), 10), verbose=False)
        ddp(world, "cpu").test(own_module()(), DataLoader(dataset(), 10, drop_last=True), verbose=False)
    assert any("With `drop_last=True`" in str(warning.message) for warning in caught) or rank
    assert any("sampler=EvaluationSampler(dataset)" in str(warning.message) for warning in caught) or rank

    rows = TensorDataset(*dataset().tensors, torch.arange(SIZE))
    batches = BatchSampler(StratifiedSampler(rows.tensors[1], 10), 10, drop_last=False)
    with pytest.raises(ValueError, match="share that out again"):
        ddp(world, "cpu").fit(own_module()(), DataLoader(rows, batch_size=None, sampler=batches))
    for WithBatchSampler.kind in (BatchSampler, type("Own", (BatchSampler,), {})):
        with pytest.raises(ValueError, match="Lightning replaces a `batch_sampler`"):
            ddp(world, "cpu").fit(WithBatchSampler(), None)
    seen = []
    watch = pl.callbacks.LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: seen.append(batch[2]))
    fitting = ddp(world, "cpu", use_distributed_sampler=False, callbacks=[watch])
    fitting.fit(own_module()(), DataLoader(rows, batch_size=None, sampler=batches))
    return torch.stack(seen).chunk(2)


def test_mistakes_are_named_and_their_remedy_works():
    first, second = (torch.cat(epoch) for epoch in zip(*on_ranks(what_cannot_be_known_or_done, 2), strict=True))
    assert first.unique().tolist() == second.unique().tolist() == list(range(SIZE))
    assert not torch.equal(first, second)
