import numpy as np
import pandas as pd
import pytest
import torch

from lightning_tpauc.data import LongTailDataModule, Table
from tests.support.files import patients


def module(frame, positive=("yes",), header=True, threshold=None, **options):
    frame.to_csv("table.csv", index=False, header=header)
    options = {"label": "outcome", "exclude": ["note", "patient"]} | options
    return LongTailDataModule(Table("table.csv", **options), positive, positive_threshold=threshold, batch_size=1000)


def test_preprocessing_is_fitted_on_the_training_split_alone():
    frame = patients().round({"age": -1})  # so that many share the median, which is then kept exactly
    data = module(frame)
    train, test = (frame.iloc[data.ids(split)] for split in ("train", "test"))
    age = (test.age.fillna(train.age.median()) - train.age.mean()) / train.age.std(ddof=0)
    marker = (test.marker - train.marker.mean()) / train.marker.std(ddof=0)
    expected = np.column_stack([marker, age, test.age.isna(), pd.get_dummies(test.site.str.lower())]).astype(np.float32)
    features, target = next(iter(data.test_dataloader()))
    np.testing.assert_allclose(features, expected, atol=1e-6)
    assert target.tolist() == (test.outcome == "yes").tolist()


@pytest.mark.parametrize("header", [True, False])
def test_a_new_unlabelled_file_gets_the_stored_preprocessing(header):
    frame = patients()[["outcome", "note", "patient", "marker", "age", "site"]]
    options = {} if header else {"label": 0, "exclude": [1, 2]}
    trained = module(frame, header=header, **options)
    expected, state = next(iter(trained.test_dataloader()))[0], trained.state_dict()
    new = frame.iloc[trained.ids("test")].drop(columns="outcome")
    new.loc[new.index[0], "site"], expected[0, 3:] = "never seen", 0
    data = module(new[["site", "age", "marker"]] if header else new, header=header, **options)
    data.load_state_dict(state)
    features, target = next(iter(data.predict_dataloader()))
    assert torch.equal(features, expected)
    assert set(target.tolist()) == {-1}


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (("'1'", "'-1'"), {"positive": [1]}),
        ((1, 2), {"positive": [1]}),
        ((2.0, 1.0), {"positive": ["2"]}),
        (("Yes", "No"), {"positive": [True]}),
        ((15, 14.5), {"positive": [], "threshold": 15}),
    ],
)
def test_positives_are_label_values_and_never_indices(labels, options):
    frame = patients()
    counts = module(frame.assign(outcome=np.where(frame.outcome == "yes", *labels)), **options).describe()
    assert sum(counts[split]["positives"] for split in ("train", "val", "test")) == (frame.outcome == "yes").sum()


def test_columns_with_a_role_are_not_features():
    frame = patients().assign(fold=np.where(np.arange(400) < 300, "train", "test"), code=np.arange(400) % 4)
    data = module(frame, exclude=[], id="note", group="patient", split="fold", categorical=["code"])
    assert data.input_shape == (1 + 2 + 3 + 4,)
    assert sorted(data.ids("test")) == [f"visit {row}" for row in range(300, 400)]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"exclude": []}, "'note' has .* like an identifier"),
        ({}, {"exclude": ["notes"]}, "no column 'notes'"),
        ({"marker": ["<5"] + [1] * 399}, {}, "line 2, column 'marker': '<5' is not a number"),
        ({"marker": [np.inf] + [1] * 399}, {}, "cannot be infinite"),
        ({"outcome": [None] + ["yes"] * 399}, {}, "line 2, column 'outcome': the label is missing"),
        ({"": np.arange(400)}, {}, "column 6 has no name"),
        ({}, {"id": "patient"}, "also on line 2"),
        ({}, {"split": "site"}, "is not one of train, val and test"),
    ],
)
def test_what_would_mislead_a_model_is_refused(change, options, message):
    with pytest.raises(ValueError, match=message):
        module(patients().assign(**change), **options).test_dataloader()


def test_an_empty_last_column_is_not_taken_for_an_absent_label():
    frame = patients()[["outcome", "marker", "age"]]
    trained = module(frame, header=False, label=0, exclude=[])
    trained.test_dataloader()
    features = []
    for gap in ("NA", ""):
        data = module(frame[:9].assign(age=gap), header=False, label=0, exclude=[])
        data.load_state_dict(trained.state_dict())
        features.append(next(iter(data.predict_dataloader()))[0])
    assert torch.equal(*features)
