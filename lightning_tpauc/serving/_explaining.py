"""What each column adds to a row's score, and how much TPAUC it is worth."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_tpauc._importing import needs_extra
from lightning_tpauc._types import Options, State
from lightning_tpauc.data.inputs._encoded import EncodedInputs
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.data.tables._encoder import Columns, feature_kinds
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._inputs import check_aligned, index_of
from lightning_tpauc.functional._labels import one_or_each
from lightning_tpauc.functional._pairing import columns_by_name
from lightning_tpauc.functional._units import spread_groups
from lightning_tpauc.models._fitted import NETWORK, Additive
from lightning_tpauc.serving._ensemble import Ensemble, Member
from lightning_tpauc.serving._evaluating import Labelled
from lightning_tpauc.serving._predictor import Predictor

ORDERS = 25
_ROWS_AT_A_TIME, _CELLS_AT_A_TIME = 4096, 1 << 19

_SHUFFLED_ROWS, _MOST_SHUFFLES = 10_000, 10
_RESAMPLES = 500


class UserColumns(NamedTuple):
    """The user's columns, of which each may have become several features. A text or an image counts as one.

    Attributes:
        names: Their names.
        owners: The column of each feature.
        typical: The features of a row of training's medians and commonest categories, with an average text or image.
    """

    names: list[str]
    owners: Tensor
    typical: Tensor

    @classmethod
    def of(cls, predictor: Predictor) -> "UserColumns":
        inputs = predictor.inputs
        table = inputs.table if isinstance(inputs, EncodedInputs) else inputs
        if not isinstance(table, TableInputs):
            raise ValueError("Only a model of a table has columns to explain, and this one was trained on other data.")
        owners = [rule["name"] for rule in table.rules for _ in feature_kinds(rule)]
        numbers = [rule["filler"] for rule in table.rules if "categories" not in rule]
        codes = [_commonest(rule) for rule in table.rules if "categories" in rule]
        typical = table.encoder.encode(Columns(np.array([numbers]), np.array([codes], np.int64)), "The table")
        if isinstance(inputs, EncodedInputs):
            name = " + ".join(table.layout.get("texts", ())) or str(getattr(inputs.images, "column", ""))
            owners += [name] * (len(inputs.kinds()) - len(owners))
            typical = torch.nn.functional.pad(typical, (0, len(owners) - typical.shape[1]))
        names = [rule["name"] for rule in table.rules] + owners  # a column of rare categories may own no feature
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        return cls(list(places), torch.tensor([places[name] for name in owners]), typical)


def _commonest(rule: State) -> int:
    """Where none is recorded, a category that training never saw stands in."""
    if "commonest" in rule:
        return rule["categories"].index(rule["commonest"])
    return -1


def rows_at_a_time(width: int) -> int:
    """Return how many rows of some width fit into a step."""
    return max(1, min(_ROWS_AT_A_TIME, _CELLS_AT_A_TIME // width))


def features_of(batches: Iterable[Any], columns: UserColumns) -> Tensor:
    """Return all rows of a table as the model takes them."""
    return torch.cat([columns.typical[:0], *(batch.cpu().float() for batch in batches)])


def scores_by_label(predictor: Predictor, features: Tensor) -> Tensor:
    """Return the scores of some rows, with a column for each label."""
    return torch.from_numpy(predictor.scores(features.split(_ROWS_AT_A_TIME)))


def _is_a_sum(model: Ensemble) -> bool:
    def is_linear(member: Member) -> bool:
        return member.kind == NETWORK and member.module.hparams.get("backbone") == "linear"  # type: ignore[union-attr, operator]

    return all(isinstance(member.module, Additive) or is_linear(member) for member in model.entries)


def parts_of_a_sum(model: Ensemble, rows: Tensor, baseline: Tensor, owners: Tensor, count: int) -> Tensor:
    """Return what each of ``count`` owners of features adds to the score of a ``baseline``, in one pass."""
    device, dtype = model.placement()
    rows, baseline, parts = rows.to(device, dtype), baseline.to(device, dtype), torch.zeros((), dtype=torch.float64)
    for _, module, weights, _ in model.entries:
        if isinstance(module, Additive):
            own = module.parts(rows) - module.parts(baseline)
        else:
            slopes = torch.autograd.functional.jacobian(module, baseline).reshape(-1, rows.shape[1])
            own = (rows - baseline).cpu().double()[:, None] * slopes.cpu()
        parts = parts + own * torch.tensor(weights, dtype=torch.float64)[:, None]
    return parts.new_zeros(*parts.shape[:2], count).index_add_(2, owners, parts)


def _shapley_values(predictor: Predictor, columns: UserColumns, rows: Tensor, orders: int) -> Tensor:
    """Return them in the shape (rows, labels, columns)."""

    def scores(is_own: Tensor, features: Tensor) -> Tensor:
        return scores_by_label(predictor, features.where(is_own[:, columns.owners] > 0, columns.typical))

    if _is_a_sum(predictor.model):  # in which a column adds the same in every order
        return parts_of_a_sum(predictor.model, rows, columns.typical, columns.owners, len(columns.names))
    with needs_extra("tables", "Explaining this model"):
        from captum.attr import ShapleyValueSampling

    options = {"n_samples": orders, "perturbations_per_eval": max(1, _ROWS_AT_A_TIME // len(rows))}
    with torch.random.fork_rng(devices=[]):  # every row gets the same orders, whatever its batch
        torch.default_generator.manual_seed(0)
        everything = torch.ones(len(rows), len(columns.names))
        found = ShapleyValueSampling(scores).attribute(everything, 0, additional_forward_args=rows, **options)
    return found.reshape(len(rows), -1, len(columns.names)).double()


def parts_of(predictor: Predictor, columns: UserColumns, features: Tensor, orders: int = ORDERS) -> np.ndarray:
    """Return each column's part in each score, in the shape (rows, labels, columns)."""
    check_positive("orders", orders)
    none = torch.zeros(0, len(predictor.decisions), len(columns.names), dtype=torch.float64)
    batches = features.split(rows_at_a_time(features.shape[1] * len(predictor.decisions))) if len(features) else ()
    return torch.cat([none, *(_shapley_values(predictor, columns, rows, orders) for rows in batches)]).numpy()


def explain(predictor: Predictor, raw: object, orders: int) -> pd.DataFrame:
    """Do what ``Run.explain`` describes."""
    columns, labels = UserColumns.of(predictor), predictor.regions.names
    features = features_of(predictor.read(raw).batches, columns)
    parts = parts_of(predictor, columns, features, orders)
    header = columns.names
    if labels is not None:
        header = pd.MultiIndex.from_product([labels, columns.names])
    frame = pd.DataFrame(parts.reshape(len(parts), len(header)), index_of(raw), header)
    typical = scores_by_label(predictor, columns.typical)[0].tolist()
    frame.attrs["typical_score"] = one_or_each(dict(zip(predictor.decisions, typical, strict=True)))
    return frame


def importance(predictor: Predictor, raw: object, target: object, seed: int, options: Options) -> pd.DataFrame:
    """Do what ``Run.importance`` describes."""
    index = index_of(raw)
    check_aligned(inputs=None if index is None else index.to_series(), target=target, groups=options.get("groups"))
    columns, reading, labels = UserColumns.of(predictor), predictor.read(raw), predictor.regions.names
    features = features_of(reading.batches, columns)
    labelled = Labelled.of([(predictor, reading)], len(features), target, {"by": None} | options)
    features, options, target = features[labelled.kept], labelled.options, labelled.target
    target = np.asarray(target if labels is None else columns_by_name(target, labels, "target", "label"))
    # A few rows are shuffled several times. The copies of a row are one group, which is resampled whole.
    joins_rows = options.get("aggregate", predictor.evaluation.aggregate) is not None
    if joins_rows:
        copies = 1
    else:
        copies = int(np.clip(_SHUFFLED_ROWS // max(len(features), 1), 1, _MOST_SHUFFLES))
    size = len(features)
    rows = np.tile(np.arange(size), copies)
    if options["groups"] is None:
        options["groups"] = rows
    else:
        options["groups"] = spread_groups(options["groups"], size, size)[rows]
    if options["sample_weight"] is not None:
        options["sample_weight"] = np.asarray(options["sample_weight"])[rows]
    options = {"resamples": _RESAMPLES, "seed": seed} | options

    def evaluated(changed: torch.Tensor) -> AnyEvaluation:
        scores = scores_by_label(predictor, changed).reshape(target[rows].shape)
        return predictor.evaluation.evaluate(scores, target[rows], predictor.regions, **options)

    random, whole = np.random.default_rng(seed), evaluated(features[rows])
    if whole.shortage:
        raise ValueError(f"There are too few samples: {whole.shortage}.")
    if whole.tpauc == 0:
        warnings.warn("The TPAUC is 0 on these samples, so no column can be worth any. Widen the region.", stacklevel=3)
    found = {}
    for place, name in enumerate(columns.names):
        others = np.concatenate([random.permutation(len(features)) for _ in range(copies)])
        shuffled: Any = evaluated(features[others].where(columns.owners == place, features[rows]))
        found[name] = [float(value) for value in whole.versus(shuffled)[:3]]
    table = pd.DataFrame(found, ["importance", "low", "high"]).T.rename_axis("column")
    return table.sort_values("importance", ascending=False, kind="stable")
