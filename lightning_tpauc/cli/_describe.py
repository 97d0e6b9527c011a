"""``lightning-tpauc describe``."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd
from lightning.pytorch.cli import LightningArgumentParser

from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data.sources._base import SPLITS
from lightning_tpauc.data.tables._encoder import describe_rule
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.functional._labels import UNNAMED, Regions
from lightning_tpauc.reporting._figures import label_counts_figure, long_tail_figure, save_figure
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._building import build_data, build_model, suit
from lightning_tpauc.run._parser import parse_spec

_MOST_LISTED = 200


def _add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the counts as JSON.")
    parser.add_argument("--plot", type=str | None, help="Draw the long tail into this PNG, SVG or PDF file.")


def _print_classes(classes: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(classes)
    table["name"] = table["name"].map(printable)
    table["positive"] = table["positive"].map({True: "yes", False: ""})
    print(table.rename(columns={"name": "class"}).to_string(index=False, max_rows=_MOST_LISTED), end="\n\n")


def _print_labels(counts: dict[str, Any]) -> None:
    samples, rows = sum(counts[split]["samples"] for split in SPLITS), []
    for label in counts["labels"]:
        positives, negatives = (sum(label[split][side] for split in SPLITS) for side in ("positives", "negatives"))
        row = {"label": printable(label["name"]), "positives": positives, "negatives": negatives}
        row["not measured"] = samples - positives - negatives
        rows.append(row | {f"{split} positives": label[split]["positives"] for split in SPLITS})
    print(pd.DataFrame(rows).to_string(index=False, max_rows=_MOST_LISTED), end="\n\n")


def _print_splits(data: LongTailDataModule, counts: dict[str, Any], regions: Regions) -> None:
    plan = data.plan()
    for split in SPLITS:
        if regions.names is None:
            counts[split]["positives in the region"] = int(regions.first.counts(*plan.counts(split)[UNNAMED])[0])
        if plan.catalog.groups is not None:
            counts[split]["groups"] = len(set(plan.catalog.groups[plan.splits[split]]))
    print(pd.DataFrame({split: counts[split] for split in SPLITS}).to_string())


def _print_shortages(data: LongTailDataModule, regions: Regions) -> None:
    for split in SPLITS[1:]:
        counts = data.plan().counts(split)
        shortages = {label: region.shortage(*counts[label]) for label, region in regions.by_name.items()}
        rare = [label for label, shortage in shortages.items() if shortage]
        if rare and regions.names is None:
            print(f"\nThe {split} split is too small to train with: {shortages[UNNAMED]}.")
        elif rare:
            print(f"\nToo rare for their region in the {split} split: {printable(', '.join(rare))}.")


def run(command: str, words: Sequence[str]) -> None:
    """Print the counts of each class or label, and of each split."""
    spec, options = parse_spec(command, Arguments.of((), words), _add_options)
    model, data = build_model(spec.model), build_data(spec.data)
    if not isinstance(data, LongTailDataModule):
        raise ValueError(f"`describe` counts the samples of a source, and {type(data).__name__} has none.")
    suit(data, model, spec)
    data.prepare_data()
    counts = data.describe()
    table = data.fitted_table()  # which finds the mistakes in a table's columns that `fit` would
    if options["plot"]:
        if data.labels:
            figure = label_counts_figure(counts["labels"])
        else:
            figure = long_tail_figure(counts["classes"])
        save_figure(figure, options["plot"], command)
    if options["json"]:
        print(json.dumps(counts))
        return
    if data.labels:
        _print_labels(counts)
    else:
        _print_classes(counts["classes"])
    regions = model.tpauc_state.regions_for(data.labels)
    _print_splits(data, counts, regions)
    if table is not None and table.text:
        print(f"\nText: {printable(', '.join(map(str, table.text)))}")
    if table is not None and table.rules:
        rules = table.rules
        more = f", and {len(rules) - _MOST_LISTED:,} more" * (len(rules) > _MOST_LISTED)
        print(f"\nFeatures: {printable(', '.join(map(describe_rule, rules[:_MOST_LISTED])))}{more}")
    if list(regions.by_name) == (data.labels or [UNNAMED]):
        _print_shortages(data, regions)
