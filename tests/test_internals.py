"""Other libraries' private names are used in one file, and still do there what it needs of them."""

import argparse
import ast
import zipfile
from collections import defaultdict

import lightning.pytorch as pl
import openpyxl
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

from lightning_tpauc import TPAUCClassifier, TwoWayPartialAUC, _internals
from lightning_tpauc._call_stack import calling_trainer, evaluation_step
from tests.support.program import ROOT
from tests.support.training import loader, own_module, trainer

DOCUMENTED = {"_asdict", "_fields", "_make", "_replace", "_exit"}  # of named tuples and of os


def test_no_package_touches_a_private_name_that_is_not_its_own():
    defined, used = defaultdict(set), defaultdict(set)
    for path in set((ROOT / "lightning_tpauc").rglob("*.py")) - {ROOT / "lightning_tpauc/_internals.py"}:
        part = path.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute):
                (defined if isinstance(node.ctx, ast.Store) else used)[part].add(node.attr)
            elif isinstance(node, ast.FunctionDef) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
                defined[part].add(getattr(node, "name", None) or node.id)
    foreign = {part: names - defined[part] - DOCUMENTED for part, names in used.items()}
    assert [(part, name) for part, names in foreign.items() for name in names if name[0] == "_" != name[1]] == []


def test_what_is_read_of_a_running_trainer():
    def after_a_batch(fitting, *_):
        assert calling_trainer() is fitting
        assert _internals.attached_trainer(module) is fitting and _internals.given_train_loaders(fitting) is data
        plain.append(_internals.is_between_plain_steps(fitting))

    def after_a_validation_batch(fitting, *_):
        steps.append(evaluation_step())

    module, data, plain, steps = own_module()(), loader(400), [], []
    assert _internals.attached_trainer(module) is None
    watch = pl.callbacks.LambdaCallback(
        on_train_batch_end=after_a_batch, on_validation_batch_end=after_a_validation_batch
    )
    options = {"accumulate_grad_batches": 2, "val_check_interval": 4, "num_sanity_val_steps": 0}
    trainer(max_epochs=1, callbacks=[watch], **options).fit(module, data, loader())
    assert plain == [False, True, False, False] * 2 and [step[1:] for step in steps] == [(0, n) for n in range(4)] * 2


def test_the_help_of_a_parsers_options():
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--size", help="How large.")
    assert _internals.option_help(parser) == {"size": "How large."}


def test_a_sheets_place_in_its_workbook():
    book = openpyxl.Workbook()
    book.create_sheet("second").merge_cells("A1:B2")
    book.save("book.xlsx")
    page = openpyxl.load_workbook("book.xlsx", read_only=True)["second"]
    assert b'ref="A1:B2"' in zipfile.ZipFile("book.xlsx").read(_internals.sheet_part(page))


def test_torch_func_is_noticed():
    def scaled(x):
        return x * (2 if _internals.is_in_torch_func() else 1)

    assert (scaled(torch.ones(())), torch.func.grad(scaled)(torch.ones(()))) == (1, 2)


def test_batch_norms_are_told_from_other_norms():
    layers = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm3d(1), torch.nn.InstanceNorm2d(1)
    assert list(map(_internals.is_batch_norm, layers)) == [True, True, False]


def test_a_state_dicts_notes_survive_saving():
    torch.save(TPAUCClassifier(min_tpr=0.7, max_fpr=0.3, input_shape=[3]).state_dict(), "weights.pt")
    assert _internals.state_dict_notes(torch.load("weights.pt"))["input_shape"] == [3]


def test_a_metric_is_drawn_and_moves_without_being_cast():
    metric = TwoWayPartialAUC(min_tpr=0.5, max_fpr=0.5)
    assert _internals.plot_metric(metric, torch.tensor(0.25), None)[1].lines[0].get_ydata() == 0.25
    metric.update(torch.rand(4), torch.arange(4) % 2)
    torch.nn.Sequential(metric).to("meta", torch.bfloat16)
    assert (metric.scores[0].device.type, metric.scores[0].dtype) == ("meta", torch.float32)


def test_the_nodes_of_boosted_trees_add_up_to_their_score():
    features, target = [[0.0]] * 30 + [[1.0]] * 50, [0] * 30 + [1] * 50
    booster = HistGradientBoostingClassifier(max_iter=3).fit(features, target)
    start, trees = _internals.boosted_nodes(booster)
    score = start + sum(nodes["value"][nodes["left"][0]] for nodes in trees)
    assert abs(score - booster.decision_function([[0.0]])) < 1e-9
