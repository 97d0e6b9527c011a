"""What would give a wrong result without any error."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.utils.data import TensorDataset

from lightning_tpauc import TPAUCClassifier
from lightning_tpauc.data import ImageFolder, LongTailDataModule, Table
from tests.support.files import patients, write_class_folders, write_image

FRAME = patients(800).drop(columns=["note", "patient"])
SICK = FRAME.outcome == "yes"


def module(frame, state=None, embedded=False, **options):
    data = LongTailDataModule(Table(frame, "outcome", **options), ["yes"], batch_size=10_000)
    data.suit(TPAUCClassifier("tabular" if embedded else "linear", min_tpr=0.7, max_fpr=0.3))
    data.load_state_dict(state) if state else data.test_dataloader()
    return data


def features(loader):
    return next(iter(loader))[0]


def said(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("has_digest", [True, False])
def test_reordered_or_new_rows_are_not_the_training_data(has_digest):
    ordered = FRAME.sort_values("outcome", kind="stable")
    state = module(ordered).state_dict()
    if not has_digest:  # as in format 1
        del state["source"]["content"], state["format"], state["seen"]
    ordered.to_csv("again.csv", index=False)
    assert len(module("again.csv", state).predict_dataloader().dataset) < 130
    shuffled = FRAME.sample(frac=1, random_state=0).sort_values("outcome", kind="stable")
    assert len(module(shuffled, state).predict_dataloader().dataset) == 800
    if has_digest:
        assert len(module(shuffled, state).test_dataloader().dataset) == len(module(ordered).ids("test"))
    else:
        assert "not the data that the checkpoint was trained with" in said(module(shuffled, state).test_dataloader)


def test_other_images_or_tensors_under_the_same_names_are_not_either():
    def relation(make, change):
        state = LongTailDataModule(make(), [1]).state_dict()
        change()
        (data := LongTailDataModule(make(), [1])).load_state_dict(state)
        return data.relation_to_checkpoint

    root, inputs = write_class_folders(Path("scans"), {"a": 5, "b": 5}), torch.randn(20, 3)
    assert relation(lambda: ImageFolder(root), lambda: None) == "same"
    assert relation(lambda: ImageFolder(root), lambda: write_image(root / "a/001.png", seed=77)) == "other data"
    assert relation(lambda: TensorDataset(inputs, torch.arange(20) % 2), inputs.neg_) == "other data"


def test_a_new_file_is_read_in_the_training_files_format():
    days = pd.date_range("2024-01-01", periods=800)
    frame = FRAME[["outcome"]].assign(dose=np.arange(800) ** 2 * 3 + 1, when=days)
    typed = frame.assign(dose=[f"{dose:,}".replace(",", ".") for dose in frame.dose], when=days.strftime("%d/%m/%Y"))
    typed.to_csv("old.tsv", sep="\t", index=False)
    typed[31:40].to_csv("new.tsv", sep="\t", index=False)
    state = module("old.tsv").state_dict()
    assert features(module("new.tsv", state).predict_dataloader()).equal(
        features(module(frame[31:40], state).predict_dataloader())
    )


@pytest.mark.parametrize(
    "leak",
    [
        FRAME.outcome.rank(method="first"),
        SICK.map({True: "dead", False: "alive"}),
        FRAME.marker.where(SICK),
        SICK ^ (np.arange(800) % 33 == 0),
        np.where(SICK, 0, np.sign(FRAME.marker)) + FRAME.marker / 100,
    ],
    ids=["row number", "recoded", "filled in afterwards", "wrong in 3%", "in the middle"],
)
def test_a_column_that_gives_the_label_away_needs_a_role(leak):
    with pytest.raises(ValueError, match="'extra' alone tells the classes apart"):
        module(FRAME.assign(extra=leak))
    assert "extra" in module(FRAME.assign(extra=leak), as_features=["extra"]).source.input_reader.columns_read()[0]


@pytest.mark.parametrize("label", ["yse", "yes!"])
def test_a_stray_spelling_of_a_label_is_refused(label):
    with pytest.raises(ValueError, match=f"{label!r} looks like a spelling of the positive 'yes'"):
        module(FRAME.assign(outcome=FRAME.outcome.mask(FRAME.index < 9, label)))


@pytest.mark.parametrize("label", ["n", "unsure"])
def test_another_label_is_named_as_negative(label, caplog):
    with caplog.at_level("INFO"):
        module(FRAME.assign(outcome=FRAME.outcome.mask(FRAME.index < 9, label)))
    assert "count as negative" in caplog.text and repr(label.lower()) in caplog.text


@pytest.mark.parametrize("embedded", [False, True])
def test_rare_categories_are_pooled(embedded):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in random.zipf(1.2, 20_000) % 9000]})
    data = module(frame.assign(outcome=random.choice(["yes", "no"], 20_000)), embedded=embedded)
    counts, test = frame.shop[data.ids("train")].value_counts(), frame.shop[data.ids("test")]
    known = features(data.test_dataloader()).sum(1).numpy() > 0
    assert len(counts) > 2000 and known[test.map(counts) >= 20].all() and not known[~(test.map(counts) >= 5)].any()
    assert data.input_shape[0] <= 256 and said(module(frame[:3000], data.state_dict()).predict_dataloader) == ""


def test_normal_scores_ignore_the_scale_and_outliers():
    data = module(FRAME.assign(marker=np.exp(5 * FRAME.marker)), embedded=True)
    train, test = (FRAME.marker[data.ids(split)] for split in ("train", "test"))
    shares = stats.norm.cdf(features(data.test_dataloader())[:, 0])
    np.testing.assert_allclose(shares, stats.ecdf(train).cdf.evaluate(test), atol=0.02)
    assert data.input_kinds == [0, 0, 1, 4]


def test_a_split_by_time_keeps_days_and_groups_together():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 100, 800), "D")
    frame = FRAME.assign(when=days.strftime("%d.%m.%Y"), patient=np.arange(800) // 2)
    data = module(frame, time="when", exclude=["patient"])
    train, val, test = (days[data.ids(split)] for split in ("train", "val", "test"))
    assert train.max() < val.min() and val.max() < test.min() and len(train) == pytest.approx(560, abs=10)
    grouped = module(frame, time="when", group="patient")
    assert {row // 2 for row in grouped.ids("train")}.isdisjoint(row // 2 for row in grouped.ids("test"))
    assert grouped.input_shape == data.input_shape == module(FRAME).input_shape


def test_an_outlier_leaves_the_tail_its_order():
    frame = pd.concat([FRAME] * 4, ignore_index=True).assign(marker=np.append(np.linspace(0, 1, 3197), [1e6] * 3))
    data = module(frame, embedded=True)
    assert max(data.ids("train")) >= 3197
    low, high = features(module(FRAME[:2].assign(marker=[0.99, 0.996]), data.state_dict()).predict_dataloader())[:, 0]
    assert high - low > 0.1


def test_a_row_is_read_alike_whatever_the_other_rows_hold():
    frame = FRAME[["outcome", "marker"]].assign(test=np.resize(["+", "-", ""], 800))
    frame.to_csv("old.csv", sep=";", decimal=",", index=False)
    state, new = module("old.csv").state_dict(), frame[:2].assign(marker=[0.5, 1.234])
    expected = features(module(new, state).predict_dataloader())[1:]
    for alone in (new[1:], new[1:].convert_dtypes(), new[1:].astype(object)):
        assert features(module(alone, state).predict_dataloader()).equal(expected)
