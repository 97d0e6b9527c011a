"""Printing an evaluation, for every command alike."""

from lightning_tpauc.evaluation import (
    Evaluation,
    TextTable,
    curve_facts,
    subgroup_cautions,
    subgroup_tables,
    threshold_facts,
    verdict,
)


def print_table(caption: str, table: TextTable) -> None:
    """Print a table with its columns lined up."""
    lines = [table[0], *table[1]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"  {caption}:", *("    " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), sep="\n")


def print_results(result: Evaluation) -> None:
    """Print all that stands under the TPAUC."""
    print(f"  {verdict(result)}")
    for name, fact in (threshold_facts(result) | curve_facts(result)).items():
        print(f"  {name}: {fact}")
    for caption, table in subgroup_tables(result).items():
        print_table(caption, table)
    for caution in subgroup_cautions(result):
        print(f"    {caution}")
