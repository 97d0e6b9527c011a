from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

from lightning_tpauc.data import Catalog, Digits, LongTailDataModule, Source, TorchDataset
from lightning_tpauc.data._loader import Augmentation
from tests.support.ranks import on_ranks

SPLITS = ("train", "val", "test")


class Listed(Source):
    """Each input is its sample's id."""

    def __init__(self, sizes, order=None, **extras):
        classes = np.repeat(np.arange(len(sizes)), sizes)
        order = np.arange(len(classes)) if order is None else order
        extras = {name: np.asarray(values)[order] for name, values in extras.items()}
        self.listing = Catalog(order, classes[order], [f"c{index}" for index in range(len(sizes))], **extras)

    def catalog(self):
        return self.listing

    def load(self, rows):
        return torch.from_numpy(self.listing.ids[rows]).float()[:, None]


def class_sizes(data):
    return [sum(row[split] for split in SPLITS) for row in data.describe()["classes"]]


def all_ids(data):
    return [data.ids(split) for split in SPLITS]


@pytest.mark.parametrize(
    ("classes", "positive", "positives", "total"),
    [
        (10, [2], 1508, 10415),
        (10, [1], 2517, 10415),
        (10, [3], 904, 10415),
        (100, [6, 7, 14, 18, 24], 1155, 9038),
        (100, [0, 51, 53, 57, 83], 530, 9038),
        (100, [15, 19, 21, 32, 38], 700, 9038),
    ],
)
def test_the_long_tail_of_a_full_cifar_gives_the_known_counts(classes, positive, positives, total):
    source = Listed([60_000 // classes] * classes, parts=np.arange(60_000) % 6 == 0)
    assert LongTailDataModule(source, positive, imbalance="exponential").class_counts == (positives, total - positives)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, [100] * 4),
        ({"imbalance_ratio": 0.125}, [100, 50, 25, 12]),
        ({"imbalance": "step", "imbalance_ratio": 0.2}, [100, 100, 20, 20]),
    ],
)
def test_own_data_is_thinned_only_on_request(options, sizes):
    assert class_sizes(LongTailDataModule(Listed([100] * 4), ["c3"], **options)) == sizes


@pytest.mark.parametrize("extras", [{}, {"groups": np.arange(600) % 97}])
def test_the_split_is_a_partition_that_depends_on_the_seed_alone(extras):
    def split(seed, order=None):
        return all_ids(LongTailDataModule(Listed([400, 120, 80], order, **extras), [2], seed=seed))

    assert sorted(sum(split(0), [])) == list(range(600))
    assert split(0) == split(0, np.random.default_rng(0).permutation(600)) != split(1)
    assert [len(ids) for ids in split(0)] == pytest.approx([420, 90, 90], abs=20 if extras else 0)


def test_no_group_is_on_two_sides_and_each_side_has_its_positives():
    groups = np.random.default_rng(0).integers(150, size=600)
    data = LongTailDataModule(Listed([540, 60], groups=groups), [1])
    sides = [set(groups[ids]) for ids in all_ids(data)]
    assert sum(map(len, sides)) == len(set(groups))
    assert [data.describe()[split]["positives"] for split in SPLITS] == pytest.approx([42, 9, 9], abs=2)


def test_ready_made_splits_are_kept_and_a_missing_one_comes_from_training():
    splits = np.where(np.arange(200) % 4 == 0, "test", "train")
    data = LongTailDataModule(Listed([100, 100], splits=splits), [1])
    assert data.ids("test") == list(range(0, 200, 4))
    assert [len(ids) for ids in all_ids(data)] == [122, 28, 50]
    with pytest.raises(ValueError, match="is in both the test and the train split"):
        LongTailDataModule(Listed([100, 100], splits=splits, groups=np.arange(200) // 2), [1]).setup()


def test_batches_are_pairs_unless_indices_are_asked_for():
    assert len(next(iter(LongTailDataModule(Listed([300, 40]), [1]).train_dataloader()))) == 2
    data = LongTailDataModule(Listed([300, 40]), [1], batch_size=20, positives_per_batch=3, return_indices=True)
    for inputs, target, index in data.train_dataloader():
        assert inputs[:, 0].tolist() == [data.ids("train")[place] for place in index]
        assert torch.equal(target.bool(), inputs[:, 0] >= 300)
        assert target.sum() == 3


def held_out_batches(rank, world):
    data = LongTailDataModule(Listed([300, 40]), [1], batch_size=16)
    return [inputs[:, 0].tolist() for inputs, _ in data.test_dataloader()]


def test_evaluation_counts_each_sample_once_in_equally_many_batches():
    ranks = on_ranks(held_out_batches, 3)
    assert [len(batches) for batches in ranks] == [2, 2, 2]
    assert sorted(sum(sum(ranks, []), [])) == LongTailDataModule(Listed([300, 40]), [1]).ids("test")


def test_workers_give_the_same_augmented_batches():
    def first_epoch(workers):
        return list(
            LongTailDataModule(Digits(), [3], flip=True, shift=1, rotation=10, num_workers=workers).train_dataloader()
        )

    torch.testing.assert_close(first_epoch(0), first_epoch(1), rtol=0, atol=0)


def test_flips_and_shifts_copy_whole_pixels():
    image = torch.rand(1, 3, 6, 9)
    padded = [torch.nn.functional.pad(x, (1,) * 4, mode="replicate") for x in (image, image.flip(3))]
    allowed = torch.cat(
        [x[..., down : down + 6, right : right + 9] for x in padded for down in range(3) for right in range(3)]
    )
    results = Augmentation(flip=True, shift=1)(image.expand(300, -1, -1, -1), np.random.default_rng(0))
    matches = (results[:, None] == allowed).flatten(2).all(2)
    assert matches.any(1).all() and matches.any(0).all()


def test_rotation_keeps_the_distance_from_the_centre():
    image = torch.zeros(50, 1, 41, 61)
    image[..., 20, 45] = 1
    results = Augmentation(rotation=30)(image, np.random.default_rng(0))[:, 0]
    down, right = (
        (results.sum(axis) * (torch.arange(size) - size // 2)).sum(1) / results.sum((1, 2))
        for axis, size in ((2, 41), (1, 61))
    )
    torch.testing.assert_close(down.hypot(right), torch.full((50,), 15.0), atol=0.2, rtol=0)
    assert 20 < down.atan2(right).rad2deg().abs().max() < 31


def test_any_dataset_is_a_source():
    inputs, labels = torch.arange(200.0)[:, None], torch.arange(200) % 2 * 2 - 1
    plain = TensorDataset(inputs, labels)
    for source in (plain, Subset(plain, range(200)), TorchDataset(list(zip(inputs, labels.tolist(), strict=True)))):
        batch, target = next(iter(LongTailDataModule(source, [1]).test_dataloader()))
        assert torch.equal(batch[:, 0] % 2, target.float())


def test_a_number_that_is_both_a_name_and_an_index_is_not_guessed():
    source = Listed([50, 30, 20])
    source.listing = replace(source.listing, class_names=["1", "2", "3"])
    with pytest.raises(ValueError, match="class:1"):
        LongTailDataModule(source, [1]).setup()
    assert LongTailDataModule(source, ["class:1"]).class_counts[0] == 35


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive_classes": ["c9"]}, "no class 'c9'.*'c0', 'c1'"),
        ({"positive_classes": [2]}, "no class 2"),
        ({"positive_classes": [0, 1]}, "Every class is positive"),
        ({}, "exactly one of"),
        ({"positive_threshold": 1}, "plain numbers"),
        ({"positive_classes": [1], "val_share": 15}, "write 0.15"),
        ({"positive_classes": [1], "val_share": 0.5, "test_share": 0.6}, "add up to over 1"),
        ({"positive_classes": [1], "flip": True, "batch_size": 8}, "need images"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        next(iter(LongTailDataModule(Listed([50, 50]), **options).train_dataloader()))


@pytest.mark.parametrize("groups", [None, np.arange(600) // 3])
def test_folds_share_out_the_training_and_validation_samples_and_keep_groups(groups):
    def made():
        return LongTailDataModule(Listed([480, 120], **({} if groups is None else {"groups": groups})), [1])

    whole, held_out = made(), []
    for fold in range(3):
        (data := made()).hold_out_fold(fold, 3)
        assert data.ids("test") == whole.ids("test")
        assert sorted(data.ids("train") + data.ids("val")) == sorted(whole.ids("train") + whole.ids("val"))
        assert data.describe()["val"]["positives"] == pytest.approx(34, abs=2)
        assert groups is None or not set(groups[data.ids("train")]) & set(groups[data.ids("val")])
        held_out += data.ids("val")
    assert sorted(held_out) == sorted(whole.ids("train") + whole.ids("val"))


@pytest.mark.parametrize(("size", "batch"), [(100, 17), (1000, 128), (4000, 175), (40_000, 1024)])
def test_the_batch_can_follow_the_size_of_the_data(size, batch):
    data = LongTailDataModule(Listed([size * 9 // 10, size // 10]), [1], batch_size=None)
    assert len(next(iter(data.train_dataloader()))[1]) == batch
