"""Printing an evaluation, for every command alike."""

from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._label_tables import labels_facts, labels_table, labels_verdict
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation
from lightning_tpauc.evaluation._tables import TextTable, subgroup_cautions, subgroup_tables
from lightning_tpauc.evaluation._words import curve_facts, prevalence_fact, printable, threshold_facts, verdict


def print_table(caption: str, table: TextTable) -> None:
    """Print a table with its columns lined up."""
    lines = [table[0], *table[1]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"  {caption}:", *("    " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), sep="\n")


def _print_subgroups(result: Evaluation, prefix: str = "") -> None:
    for caption, table in subgroup_tables(result).items():
        print_table(prefix + caption, table)
    for caution in subgroup_cautions(result):
        print(f"    {caution}")


def _print_labels(result: MultilabelEvaluation) -> None:
    for name, fact in labels_facts(result).items():
        print(f"  {name}: {fact}")
    print(f"  {labels_verdict(result)}")
    print_table("Labels, worst first", labels_table(result))
    for label, each in result.labels.items():
        if each.at_prevalence is not None:
            name, fact = prevalence_fact(each.at_prevalence)
            print(f"  {printable(label)}: {name}: {fact}")
            if each.guarantee.certified:
                print(f"    {each.guarantee}")
    for label, each in result.labels.items():
        _print_subgroups(each, f"{printable(label)}: ")


def print_results(result: AnyEvaluation) -> None:
    """Print all that stands under the TPAUC."""
    if isinstance(result, MultilabelEvaluation):
        _print_labels(result)
        return
    print(f"  {verdict(result)}")
    for name, fact in (threshold_facts(result) | curve_facts(result)).items():
        print(f"  {name}: {fact}")
    _print_subgroups(result)
