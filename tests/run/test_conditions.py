"""A guarantee is given only where its conditions can hold, and folds keep to one config."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from lightning_tpauc import Run, evaluate, functional, train
from lightning_tpauc.data import ImageFolder, LongTailDataModule, Table, TorchDataset
from lightning_tpauc.data.sources import _tabular
from tests.support.files import write_class_folders
from tests.support.program import QUIET, exits, run

REGION = {"min_tpr": 0.6, "max_fpr": 0.4}
RANDOM = np.random.default_rng(0)
Y = np.arange(600) % 3 == 0
FRAME = pd.DataFrame(RANDOM.normal(size=(600, 3)) + 3 * Y[:, None], columns=list("abc")).assign(y=Y)


def options(frame=FRAME, **more):
    data = {"data.source.path": frame, "data.source.label": "y", "data.positive_classes": [True]}
    return QUIET | data | {"model.learning_rate": 0.1, "model.objective": "bce"} | more


@pytest.mark.parametrize(
    ("function", "name"),
    [
        *((evaluate, name) for name in ("target", "groups", "by", "sample_weight")),
        *((functional.two_way_partial_auc, name) for name in ("target", "sample_weight")),
        (functional.operating_points, "target"),
        (functional.certified_threshold, "groups"),
        (functional.two_way_partial_auc_interval, "groups"),
    ],
)
def test_series_in_another_order_are_refused(function, name):
    given = {"target": FRAME.y} | {name: FRAME.y.sample(frac=1, random_state=0)}
    with pytest.raises(ValueError, match=f"`preds` and `{name}` have different indexes"):
        function(FRAME.a, **given, **REGION | ({"edges": "exact"} if name == "sample_weight" else {}))


def test_the_other_places_that_take_several_series():
    within_class = FRAME.iloc[np.arange(600).reshape(-1, 3)[::-1].ravel()]  # whose labels are in the same order
    with pytest.raises(ValueError, match="different indexes"):
        functional.compare_two_way_partial_auc(FRAME.a, within_class.b, Y, **REGION)
    with pytest.raises(ValueError, match="in one order"):
        evaluate(FRAME.a, FRAME.y, **REGION).versus(evaluate(within_class.b, within_class.y, **REGION))
    with pytest.raises(ValueError, match="different indexes"):
        TorchDataset(TensorDataset(torch.zeros(600)), labels=FRAME.y, groups=within_class.a)
    scores = FRAME[["a", "b"]]
    truth = scores > 1
    assert functional.two_way_partial_auc(scores, truth[["b", "a"]], **REGION) == 1
    made = train("table", options())
    with pytest.raises(ValueError, match="different indexes"):
        made.evaluate(FRAME, within_class.y)
    within_class.to_csv("new.csv", index=False)
    with pytest.raises(ValueError, match="numbers the samples in another order"):
        made.evaluate("new.csv", within_class.y)
    assert made.evaluate("new.csv", within_class.y.to_numpy()).tpauc == made.evaluate(FRAME, FRAME.y).tpauc
    twice = made.evaluate(pd.concat([FRAME] * 2), np.tile(Y, 2))
    assert twice.guarantee.counts == made.evaluate(FRAME, Y).counts and twice.guarantee.grouped


@pytest.mark.parametrize("region", [{"min_tpr": 0, "max_fpr": 0.05}, {"min_tpr": 0.9, "max_fpr": 1}])
def test_a_threshold_that_is_of_no_use_is_not_certified(region):
    found = evaluate(-Y.astype(float), Y, **region)
    assert found.guarantee.shortfall == "idle" and "in vain" in found.summary().verdict
    assert "Within the bounds" not in found.summary().facts


@pytest.mark.parametrize("folds", [1, 2])
def test_copies_stay_in_one_split_and_count_once(folds):
    made = train("table", options(pd.concat([FRAME] * 2, ignore_index=True), folds=folds, then_test=True))
    assert made.guarantee.certified and 2 * sum(made.guarantee.counts) == sum(made.evaluations["test"].counts)
    assert made.evaluations["test"].seen == 0 and 150 < sum(made.evaluations["test"].counts) < 210
    if folds > 1:
        oof = pd.read_csv(made.folder / "oof.csv")
        assert oof.groupby(oof.id % 600).fold.agg(["nunique", "size"]).drop_duplicates().to_numpy().tolist() == [[1, 2]]


def test_the_folds_of_a_table_share_one_search_for_copies():
    with mock.patch.object(_tabular, "row_contents", wraps=_tabular.row_contents) as search:
        train("table", options(folds=2))
    assert search.call_count == 1


def test_copies_of_any_source_and_rows_that_agree_by_chance():
    def flaw(source, positive):
        plan = LongTailDataModule(source, [positive]).plan()
        return None if plan.dependent(plan.eligible) is None else "copies"

    inputs, target = torch.tensor(FRAME[list("abc")].to_numpy()), torch.tensor(Y).long()
    assert flaw(TensorDataset(inputs, target), 1) is None
    assert flaw(TensorDataset(inputs.repeat(2, 1), target.repeat(2)), 1) == "copies"
    assert flaw(Table(pd.concat([FRAME, FRAME[Y][:5]]), "y"), True) == "copies"
    assert flaw(Table(FRAME.round(), "y"), True) is None
    bits = pd.DataFrame(RANDOM.integers(2, size=(120, 14))).add_prefix("x").assign(y=Y[:120])
    assert flaw(Table(pd.concat([bits] * 20), "y"), True) == "copies"
    assert (
        flaw(Table(FRAME[list("abc")].mask(pd.Series(~Y & (FRAME.index < 40)), axis=0).assign(y=Y), "y"), True) is None
    )
    heat = (FRAME.a + 9 * Y).round(1)
    assert flaw(Table(pd.DataFrame({"c": heat, "f": 1.8 * heat + 32, "k": heat + 273, "y": Y}), "y"), True) is None
    town = RANDOM.integers(60, size=600)
    assert (
        flaw(Table(pd.DataFrame({"town": town, "east": town * 7 % 61, "north": town * 11 % 61, "y": Y}), "y"), True)
        is None
    )
    write_class_folders(Path("scans"), {"a": 20, "b": 20})
    assert flaw(ImageFolder("scans"), "b") is None
    shutil.copytree("scans/b", "scans/c"), shutil.move("scans/c", "scans/b/again")
    assert flaw(ImageFolder("scans"), "b") == "copies"


def test_with_a_time_the_threshold_is_chosen_on_later_rows_than_trained_it():
    timed = options(FRAME.assign(day=range(600)), folds=2, then_test=True, **{"data.source.time": "day"})
    made = train("table", timed)
    assert pd.read_csv(made.folder / "oof.csv").id.tolist() == list(range(420, 510)) and made.guarantee.certified


@pytest.mark.parametrize(
    ("frame", "more", "message"),
    [
        (FRAME.assign(y=["w" * 3000 + str(row) for row in range(600)]), {}, r"(?s)^There is no class.{1,1480}$"),
        (FRAME.assign(s="z" * 4000), {"data.source.split": "s"}, r"column 's': 'z{57}\.\.\.' .{1,200}$"),
        (FRAME.assign(a=1, b="x", c=0.5), {}, "every feature is constant"),
        (
            FRAME.assign(g=np.where(Y, -1, range(600))),
            {"data.source.group": "g"},
            "All positives are in the group '-1'",
        ),
        (FRAME.assign(g=np.where(Y, -1, range(600))), {"data.source.group": "g", "folds": 3}, "All positives are in"),
    ],
)
def test_data_that_cannot_train_gets_advice_that_helps(frame, more, message):
    with pytest.raises(ValueError, match=message):
        train("table", options(frame, **more))


def test_folds_keep_to_the_config_that_trained_them_and_resume_by_their_folder(capsys):
    made = train("table", options(folds=2, run_name="h"))
    config, scores = Path("runs/h/config.yaml").read_text(), made.predict(FRAME)
    for removed in (None, "runs/h/checkpoints", "runs/h/fold-1"):
        removed and shutil.rmtree(removed)
        with exits(2):
            run("fit", "--run_name=runs/h", "--model.objective=band")
        assert "fold-0 was trained with model.objective 'bce', and not 'band'" in capsys.readouterr().err
        assert Path("runs/h/config.yaml").read_text() == config
    run("fit", "--ckpt_path=runs/h/fold-0/checkpoints/last.ckpt")
    assert "is not finished. Finish it with `lightning-tpauc fit --run_name runs/h`" in capsys.readouterr().err
    for given in (["--run_name=runs/h"], ["--run_name=h"], ["--config=runs/h/config.yaml", "--run_name=runs/h"]):
        run("fit", *given)
        assert Run.load("runs/h").predict(FRAME).equals(scores)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["data", "h"]
