"""``lightning-tpauc describe``."""

import json
from collections.abc import Sequence

import pandas as pd
from lightning.pytorch.cli import LightningArgumentParser

from lightning_tpauc.data import SPLITS, LongTailDataModule, Table, describe_rule
from lightning_tpauc.evaluation import printable
from lightning_tpauc.reporting import long_tail_figure, save_figure
from lightning_tpauc.run import Stack, build_data, build_model, parse_spec

_MOST_LISTED = 200


def _add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the counts as JSON.")
    parser.add_argument("--plot", type=str | None, help="Draw the long tail into this PNG, SVG or PDF file.")


def run(command: str, arguments: Sequence[str]) -> None:
    """Print the counts of each class and split."""
    spec, options = parse_spec(command, Stack.of((), arguments), _add_options)
    model, data = build_model(spec.model), build_data(spec.data)
    if not isinstance(data, LongTailDataModule):
        raise ValueError(f"`describe` counts the samples of a source, and {type(data).__name__} has none.")
    data.suit(model)
    data.prepare_data()
    counts = data.describe()
    kinds = data.input_kinds  # which finds the mistakes in a table's columns that `fit` would
    if options["plot"]:
        save_figure(long_tail_figure(counts["classes"]), options["plot"])
    if options["json"]:
        print(json.dumps(counts))
        return
    classes = pd.DataFrame(counts["classes"])
    classes["name"] = classes["name"].map(printable)
    classes["positive"] = classes["positive"].map({True: "yes", False: ""})
    print(classes.rename(columns={"name": "class"}).to_string(index=False, max_rows=_MOST_LISTED), end="\n\n")
    region, plan = model.tpauc_state.region, data.plan()
    for split in SPLITS:
        counts[split]["positives in the region"] = int(region.counts(*plan.counts(split))[0])
        if plan.catalog.groups is not None:
            counts[split]["groups"] = len(set(plan.catalog.groups[plan.splits[split]]))
    print(pd.DataFrame({split: counts[split] for split in SPLITS}).to_string())
    if kinds and isinstance(data.source, Table):
        rules = data.source.rules
        more = f", and {len(rules) - _MOST_LISTED:,} more" * (len(rules) > _MOST_LISTED)
        print(f"\nFeatures: {printable(', '.join(map(describe_rule, rules[:_MOST_LISTED])))}{more}")
    for split in SPLITS[1:]:
        if shortage := region.shortage(counts[split]["positives"], counts[split]["negatives"]):
            print(f"\nThe {split} split is too small to train with: {shortage}.")
