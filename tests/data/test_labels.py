"""Many labels: reading them, sharing them out over the splits, and putting them into batches."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from lightning_tpauc.data import ImageFolder, ImageTable, LongTailDataModule, StratifiedSampler, Table, TorchDataset
from tests.support.files import LABELS, findings, write_class_folders

NAN = np.nan


def targets(data):
    """Return the target of every sample, in the order of the source."""
    return data.plan().target(np.arange(len(data.plan().catalog.ids)))


def of_cells(cells, *positives, **options):
    """A table whose two label columns hold some cells, the second in reverse."""
    rows = "".join(f"{row},{a},{b}\n" for row, (a, b) in enumerate(zip(cells, cells[::-1], strict=True)))
    Path("cells.csv").write_text(f"x,a,b\n{rows}")
    return LongTailDataModule(Table("cells.csv", ["a", "b"]), *positives, **options)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "0", "", "1.0", " 0", "NA"], {"positive_classes": [1]}, [1, 0, NAN, 1, 0, NAN]),
        (["Yes", "no", ""], {"positive_classes": ["yes"]}, [1, 0, NAN]),
        (["1", "0", "-1", ""], {"positive_classes": [1], "unmeasured_classes": [-1]}, [1, 0, NAN, NAN]),
        (["1", "0", "-1", ""], {"positive_classes": [1, -1]}, [1, 0, 1, NAN]),
        (["1", "0", "-1", ""], {"positive_classes": [1], "negative_classes": [-1, ""]}, [1, 0, 0, 0]),
        (["1", "0", ""], {"positive_classes": [1, -1]}, [1, 0, NAN]),
        (["0.2", "3", ""], {"positive_threshold": 1}, [0, 1, NAN]),
    ],
)
def test_the_codes_in_columns_of_labels(cells, options, expected):
    data = of_cells(cells, **options)
    np.testing.assert_array_equal(targets(data), np.stack([expected, expected[::-1]], 1))
    assert data.labels == ["a", "b"]


@pytest.mark.parametrize("cells", [["1", "0", "-1"], ["1", "-1", ""], ["1", "0", "2"], ["1", "0", "unsure"]])
def test_another_code_is_never_guessed(cells):
    with pytest.raises(ValueError, match="not clear what the label .* means.*`unmeasured_classes`"):
        of_cells(cells, [1]).plan()


def test_a_column_of_tags():
    frame = pd.DataFrame({"x": range(5), "found": ["Mass|Nodule", "nodule ", "No Finding", "", "Mass"]})
    data = LongTailDataModule(
        Table(frame, "found", tag_separator="|"), negative_classes=["No Finding"], unmeasured_classes=[""]
    )
    assert data.labels == ["Mass", "Nodule"]
    np.testing.assert_array_equal(targets(data), [[1, 1], [0, 1], [0, 0], [NAN, NAN], [1, 0]])


def test_classes_against_the_rest_and_tables_of_images():
    root = write_class_folders(Path("scans"), {"a": 3, "b": 2, "c": 2})
    data = LongTailDataModule(ImageFolder(root), ["c", "b"], one_vs_rest=True)
    assert data.labels == ["c", "b"] and targets(data).tolist() == [[0, 0]] * 3 + [[0, 1]] * 2 + [[1, 0]] * 2
    pd.DataFrame({"file": data.plan().catalog.ids, "u": [1, 0, None, 1, 0, 0, 1], "v": 0}).to_csv("scans/list.csv")
    listed = LongTailDataModule(ImageTable("scans/list.csv", "file", ["u", "v"]), [1])
    np.testing.assert_array_equal(targets(listed)[:3], [[1, 0], [0, 0], [NAN, 0]])


def test_a_dataset_gives_vectors_and_its_counts_leave_out_the_gaps():
    target = torch.tensor(findings()[LABELS].to_numpy())
    data = LongTailDataModule(TorchDataset(TensorDataset(torch.randn(600, 2), target), label_names=LABELS), [1])
    trained = target[data.ids("train")]
    assert data.class_counts["fever"] == ((trained[:, 1] == 1).sum(), (trained[:, 1] == 0).sum())
    inputs, given = next(iter(data.val_dataloader()))
    torch.testing.assert_close(given, target[data.ids("val")].float(), equal_nan=True)


@pytest.mark.parametrize("group", [None, "patient"])
def test_splits_and_folds_give_every_label_its_share(group):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((2000, 5)) < [0.3, 0.1, 0.03, 0.01, 0.01], columns=list("abcde")).astype(int)
    source = Table(frame.assign(x=random.random(2000), patient=np.arange(2000) // 3), list("abcde"), group=group)
    data = LongTailDataModule(source, [1])
    folds = [data.for_fold(fold, 4).ids("val") for fold in range(4)]
    parts = [(data.ids("test"), 0.15), *((fold, 0.85 / 4) for fold in folds)]
    assert sorted(row for rows, _ in parts for row in rows) == list(range(2000))
    for rows, share in parts:
        assert (abs(frame.iloc[rows].sum() - share * frame.sum()) <= 2.5).all()
    if group:
        assert sum(len({row // 3 for row in rows}) for rows, _ in parts) == 667


@pytest.mark.parametrize("world", [1, 3])
def test_batches_give_rare_labels_positives_on_any_number_of_processes(world):
    target = 1.0 * (np.random.default_rng(0).random((3000, 4)) < [0.3, 0.02, 0.005, 0.003])
    target[::7, 0] = NAN
    orders = [list(StratifiedSampler(target, 48 // world, num_replicas=world, rank=rank)) for rank in range(world)]
    batches = np.concatenate([np.reshape(order, (-1, 48 // world)) for order in orders], 1)
    assert ((target[batches] == 1).sum(1) >= 2).all() and set(batches.flat) == set(range(3000))
    assert all(len(set(batch)) == 48 for batch in batches)
    alone = np.reshape(list(StratifiedSampler(target, 48)), (-1, 48))
    assert (np.sort(batches) == np.sort(alone)).all()


def test_beside_gaps_the_only_other_code_is_not_guessed():
    with pytest.raises(ValueError, match="not clear what the label 'uncertain'"):
        targets(of_cells(["1", "uncertain", ""], [1]))


def test_rows_without_tags_need_a_meaning():
    Path("tags.csv").write_text("x,tags\n1,a|b\n2,\n3,b\n")
    with pytest.raises(ValueError, match="line 3, column 'tags': there is no tag, in 1 row"):
        targets(LongTailDataModule(Table("tags.csv", "tags", tag_separator="|")))


def test_an_unmeasured_class_counts_for_none_of_the_other_classes():
    Path("kinds.csv").write_text("x,kind\n" + "".join(f"{row},{'abu'[row % 3]}\n" for row in range(60)))
    data = LongTailDataModule(Table("kinds.csv", "kind"), one_vs_rest=True, unmeasured_classes=["u"])
    np.testing.assert_array_equal(targets(data)[:3], [[1, 0], [0, 1], [NAN, NAN]])
