import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import BatchSampler, DataLoader, TensorDataset

from lightning_tpauc.data import StratifiedSampler
from tests.support.ranks import on_ranks
from tests.support.training import own_module, trainer

TARGET = np.arange(200) % 20 == 0


@given(st.integers(3, 60), st.integers(40, 200), st.integers(2, 12), st.integers(1, 3), st.booleans())
def test_ranks_share_one_global_batch_that_holds_both_classes(scarce, plenty, batch_size, world, flipped):
    target = (np.arange(scarce + plenty) < scarce) ^ flipped
    samplers = [StratifiedSampler(target, batch_size, num_replicas=world, rank=rank) for rank in range(world)]
    batches = np.stack([np.reshape(list(sampler), (-1, batch_size)) for sampler in samplers], axis=1)
    assert batches[:, 0].size == len(samplers[0])
    positives = target[batches].sum(2)
    assert 0 < positives.min() == positives.max() < batch_size
    assert all(len(set(batch.ravel())) == world * batch_size for batch in batches)
    assert set(batches.ravel()) == set(range(len(target)))


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    def order(seed, epoch):
        sampler = StratifiedSampler(TARGET, 16, seed=seed)
        sampler.set_epoch(epoch)
        return list(sampler)

    assert order(0, 0) == order(0, 0)
    assert order(0, 1) != order(0, 0) != order(1, 0)


SAMPLER = StratifiedSampler(TARGET, 8, 2)  # built before any process group exists


def own_loader(rank, world):
    return [rows.tolist() for (rows,) in DataLoader(TensorDataset(torch.arange(200)), batch_size=8, sampler=SAMPLER)]


def test_two_processes_without_lightning_see_the_batches_of_one():
    single = np.reshape(list(StratifiedSampler(TARGET, 16, 4)), (-1, 16))
    shared = np.concatenate(on_ranks(own_loader, 2), axis=1)
    np.testing.assert_array_equal(np.sort(shared), np.sort(single))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TARGET, 1), "at least 2"),
        ((TARGET, 8, 8), "from 1 to 7"),
        (([0] * 9, 4), "0 positives"),
        (([0, 1, 2], 2), "labels"),
    ],
)
def test_bad_options_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        StratifiedSampler(*arguments)


def test_inside_a_batch_sampler_each_pass_is_a_new_epoch():
    batches, told = BatchSampler(StratifiedSampler(TARGET, 16), 16, drop_last=False), StratifiedSampler(TARGET, 16)
    loader = DataLoader(torch.arange(200), batch_size=None, sampler=batches)
    for epoch in range(3):
        told.set_epoch(epoch)
        assert torch.cat(list(loader)).tolist() == list(told) == list(told)


def test_inside_a_batch_sampler_a_new_loader_and_a_resumed_run_follow_the_trainers_epoch():
    class Reloading(own_module()):
        def train_dataloader(self):
            batches = BatchSampler(StratifiedSampler(TARGET, 50), 50, drop_last=False)
            return DataLoader(TensorDataset(torch.arange(200.0)[:, None], torch.tensor(TARGET)), None, sampler=batches)

        def on_train_batch_start(self, batch, batch_idx):
            seen.setdefault(self.current_epoch, batch[0][:, 0].long().tolist())

    seen, told = {}, StratifiedSampler(TARGET, 50)
    (fitting := trainer(reload_dataloaders_every_n_epochs=1)).fit(Reloading())
    fitting.save_checkpoint("model.ckpt")
    trainer(max_epochs=4).fit(Reloading(), ckpt_path="model.ckpt")
    assert [told.set_epoch(epoch) or list(told)[:50] for epoch in range(4)] == list(seen.values())
