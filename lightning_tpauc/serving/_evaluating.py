"""Evaluating and watching a predictor on samples whose labels are known."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_tpauc._types import Options
from lightning_tpauc.data._copies import Contents, Identity, any_positive, with_copies
from lightning_tpauc.data.inputs._base import Reading, as_array
from lightning_tpauc.evaluation._monitor import monitor
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.functional._inputs import check_aligned, index_of
from lightning_tpauc.functional._labels import Regions, one_or_each
from lightning_tpauc.functional._pairing import columns_by_name
from lightning_tpauc.functional._units import as_one_column, coded_names, spread_groups, subgroups_from
from lightning_tpauc.serving._predictor import Predictor

_MOST_RESAMPLED_PIXELS = 100_000
_OF_ROWS = ("groups", "by", "sample_weight")


def _aligned_scores(
    predictor: Predictor, reading: Reading, index: pd.Index | None, target: object, takes_masks: bool = False
) -> np.ndarray | pd.Series | pd.DataFrame:
    """Return the scores with the inputs' pandas index, by which they are checked against the ``target``."""
    regions = predictor.regions
    scores = predictor.scores_of(reading, takes_masks=takes_masks)
    if scores.ndim > 2:
        return scores
    scores = scores.reshape(-1, *regions.label_shape)
    if index is not None and regions.names is None:
        return pd.Series(scores, index)
    if index is not None:
        return pd.DataFrame(scores, index, regions.names)
    order = index_of(target)
    if order is not None and not order.is_monotonic_increasing and set(order) == set(range(len(order))):
        raise ValueError(
            "The index of `target` numbers the samples in another order, and the inputs have no index. Give "
            "`target.to_numpy()` if they match by position, and else `target.sort_index()`."
        )
    return scores


def _lacking(what: str, option: str) -> ValueError:
    return ValueError(
        f"The run has {what}, which these inputs do not name. Add their column, or give `{option}=`. Only if they "
        f"really have none, give `{option}=None`."
    )


def with_names(predictor: Predictor, reading: Reading, given: Options) -> Options:
    """Add the groups, weights and subgroups that the run is evaluated with, unless they are ``given``."""
    options, by = {"ignore_index": predictor.ignore_index} | given, predictor.evaluation.by
    roles = {
        "groups": ("groups", predictor.grouped or predictor.evaluation.aggregate, reading.groups),
        "sample_weight": ("sample weights", predictor.weighted, reading.weights),
        "by": (
            "subgroups" if by is None else f"the subgroups {by!r}",
            by is not None or predictor.has_subgroups,
            lambda: None if by is None else subgroups_from(by, reading.subgroups),
        ),
    }
    for option, (what, is_needed, read) in roles.items():
        if option not in given:
            options[option] = read()
            if is_needed and options[option] is None:
                raise _lacking(what, option)
    if options["groups"] is None:
        options.setdefault("aggregate", None)
    return options


def _taken(values: Any, kept: np.ndarray) -> Any:
    if values is None or kept.all():
        return values
    if hasattr(values, "iloc") or isinstance(values, Tensor):
        return values[kept]
    return np.asarray(values)[kept]


def _as_pixels(scores: np.ndarray, target: Any, options: Options, regions: Regions) -> tuple[Any, Any, Options]:
    """Give each pixel of some masks a row. Unless there are groups, each mask is one."""
    target = as_array(target) if isinstance(target, Tensor) else np.asarray(target)
    if np.squeeze(target).shape != np.squeeze(scores).shape:
        raise ValueError(f"The module gives masks of the shape {scores.shape}, and `target` has {target.shape}.")
    images, pixels = len(scores), scores[0, 0].size
    if options["groups"] is None:
        options = options | {"groups": np.arange(images)}
    options = options | {"groups": coded_names(spread_groups(options["groups"], images, images))[1]}
    named = [name for name in _OF_ROWS if options[name] is not None]
    options |= {name: spread_groups(options[name], images, images * pixels, name) for name in named}
    if regions.first.ties == "polygon" and images * pixels > _MOST_RESAMPLED_PIXELS:
        options = {"method": "analytic"} | options
    rows = (
        np.moveaxis(each.reshape(scores.shape), 1, -1).reshape(-1, *regions.label_shape) for each in (scores, target)
    )
    return next(rows), next(rows), options


class Labelled(NamedTuple):
    """Labelled inputs, of which those that shaped a model are left out.

    Attributes:
        kept: A mask of the other samples, to which the ``target`` and the ``options`` are cut.
        options: Those of ``evaluate``.
        is_checked: Whether the samples could be compared with the model's.
    """

    kept: np.ndarray
    target: Any
    options: Options
    is_checked: bool

    @classmethod
    def of(cls, readings: Sequence[tuple[Predictor, Reading]], size: int, target: Any, given: Options) -> "Labelled":
        """Take the options of the first of some models, and leave out what any has seen."""
        predictor, reading = readings[0]
        options, labels = with_names(predictor, reading, given), predictor.regions.names
        ids = options.pop("ids", None)
        options["by"] = as_one_column(options["by"], target, labels is not None)
        for name, values in {"target": target, "ids": ids, **{name: options[name] for name in _OF_ROWS}}.items():
            if values is not None and len(values) != size:
                raise ValueError(f"`{name}` has {len(values):,} entries for {size:,} samples. Give one for each.")
        cells = target if labels is None else columns_by_name(target, labels, "target", "label")
        cells = as_array(cells) if isinstance(cells, Tensor) else np.asarray(cells)
        positive = any_positive(np.where(pd.isna(cells), 0, cells))
        groups = None if options["groups"] is None else spread_groups(options["groups"], size, size)
        kept, is_checked, contents = np.ones(size, bool), True, None
        for model, own in reversed(readings):
            contents, is_known = own.contents(), False
            if model.seen is not None:
                names = own.ids if ids is None else spread_groups(ids, size, size, "ids")
                is_seen, is_known = model.seen.among(Identity(size, contents, positive, names, groups))
                kept &= ~is_seen
            is_checked &= is_known
        if size and not kept.any():
            raise ValueError(
                f"All {size:,} samples, or their groups, shaped the model, so they say nothing of new data. Give "
                "others."
            )
        if not kept.all():
            warnings.warn(
                f"{(~kept).sum():,} of the {size:,} samples are left out, since they or their groups shaped the model.",
                stacklevel=4,
            )
        options |= {name: _taken(options[name], kept) for name in _OF_ROWS}
        if contents is not None and not options.get("aggregate", predictor.evaluation.aggregate):
            originals = Contents(*(part[kept] for part in contents)).originals(positive[kept])
            own_groups = _taken(groups, kept)
            joined = with_copies(own_groups, originals, positive[kept])
            if joined is not own_groups:
                options["groups"] = joined
        return cls(kept, _taken(target, kept), options, is_checked)

    def evaluation(self, predictor: Predictor, scores: object) -> AnyEvaluation:
        """Evaluate the scores of all samples, at no threshold yet."""
        scores, target, options = _taken(scores, self.kept), self.target, self.options
        if np.ndim(scores) > 2:
            scores, target, options = _as_pixels(scores, target, options, predictor.regions)
        found = predictor.evaluation.evaluate(scores, target, predictor.regions, **options)
        return found.of_samples("these samples", False if self.is_checked else None, int((~self.kept).sum()))


def evaluated(predictors: Sequence[Predictor], raw: object, target: object, given: Options) -> list[AnyEvaluation]:
    """Evaluate some models as the first is evaluated, on the samples that none of them has seen."""
    index = index_of(raw)
    check_aligned(inputs=None if index is None else index.to_series(), target=target, groups=given.get("groups"))
    readings = [(predictor, predictor.read(raw)) for predictor in predictors]
    scores = [_aligned_scores(predictor, reading, index, target, takes_masks=True) for predictor, reading in readings]
    labelled = Labelled.of(readings, len(scores[0]), target, given)
    return [labelled.evaluation(predictors[0], own) for own in scores]


def monitor_options(predictor: Predictor, given: Options) -> Options:
    """Return the options of ``monitor``: the run's, unless they are ``given``."""
    regions, evaluation = predictor.regions, predictor.evaluation
    thresholds = {label: decision.threshold for label, decision in predictor.decisions.items()}
    if "threshold" not in given and set(thresholds.values()) == {None}:
        raise ValueError("The run has no threshold, so there is nothing to watch. Name one with `deploy`.")
    options = {limit: regions.options()[limit] for limit in ("min_tpr", "max_fpr")}
    options |= {"threshold": one_or_each(thresholds), "confidence": evaluation.confidence}
    options["ignore_index"] = predictor.ignore_index
    if given.get("groups") is not None:
        options["aggregate"] = evaluation.aggregate
    if regions.names is not None:
        options |= {"task": "multilabel", "labels": regions.names}
    return options | given


def monitored(predictor: Predictor, raw: object, target: object, given: Options) -> Monitoring:
    """Do what ``Run.monitor`` describes."""
    reading = predictor.read(raw)
    given = with_names(predictor, reading, given | {"sample_weight": None})
    del given["sample_weight"]
    if "time" not in given and predictor.inputs.option("time") is not None:
        given["time"] = reading.times()
        if given["time"] is None:
            raise _lacking(f"the time {predictor.inputs.option('time')!r}", "time")
    options = monitor_options(predictor, given)
    return monitor(_aligned_scores(predictor, reading, index_of(raw), target), target, **options)
