"""Checks DATA: how it was read, its statistics, and any leakage that would inflate a metric.

DATA is a file of triples, a directory of splits, or the name of a benchmark such as wn18rr."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import kg_complete

from .command import Command
from .flags import define_data_flags, read_graph_with_flags
from .output import print_escaped, print_json, print_table

if TYPE_CHECKING:
    from kg_core.data.statistics import AttributeSummary, GraphDescription

_MAX_LISTED_LABELS = 5
_MAX_LISTED_RELATIONS = 20
_MAX_LISTED_ATTRIBUTES = 200
_OVERLAP_TEMPLATES = {
    "symmetric": "{relation} is symmetric: {share:.0%} of its triples also occur reversed.",
    "reverse": "{relation} is the reverse of {other} in {share:.0%} of its triples.",
    "duplicate": "{relation} duplicates {other} in {share:.0%} of its triples.",
}


def _format_truncated_list(items: Sequence[str]) -> str:
    listed_items = ", ".join(items[:_MAX_LISTED_LABELS])
    omitted_count = len(items) - _MAX_LISTED_LABELS
    return f"{listed_items} and {omitted_count:,} more" if omitted_count > 0 else listed_items


def _format_statistics(description: "GraphDescription") -> Iterator[str]:
    degrees = description["degrees"]
    category_counts = Counter(relation["category"] for relation in description["by_relation"].values())
    yield "{entities:,} entities, {relations:,} relations, {triples:,} triples".format_map(description)
    yield "Splits: " + ", ".join(f"{count:,} {split}" for split, count in description["splits"].items())
    yield "Of {candidates:,} candidates, {named:,} are named and {described:,} described.".format_map(description)
    if description["types"]:
        type_counts = [f"{label} ({count:,})" for label, count in description["by_type"].items()]
        yield f"Types: {description['types']:,}. {_format_truncated_list(type_counts)}"
    counts = {
        "Literals": description["literals"],
        "Undirected edges": description["undirected_triples"],
        "Triples with a timestamp": description["timestamped_triples"],
        "Triples labeled false": description["false_triples"],
    }
    if any(counts.values()):
        yield " ".join(f"{noun}: {count:,}." for noun, count in counts.items() if count)
    yield "Duplicate rows dropped: {repeats:,}. Self-loops: {self_loops:,}.".format_map(description)
    yield (
        f"Triples per entity: median {degrees['median']:g}, mean {degrees['mean']:.1f}; "
        f"{degrees['with_one_fact']:,} have only one. Highest: "
        + ", ".join(f"{label} ({degree:,})" for label, degree in degrees["highest"].items())
    )
    yield "Relations by category: " + ", ".join(f"{count:,} {name}" for name, count in sorted(category_counts.items()))
    yield from description["notes"]


def _format_warnings(description: "GraphDescription") -> Iterator[str]:
    from kg_core.data.statistics import format_split_warnings  # It imports NumPy, which --help must not load.

    leakage_by_split = description["cautions"]
    for split, leakage in leakage_by_split.items():
        yield from format_split_warnings(split, leakage)
    if overlaps := description["overlaps"]:
        yield "Triples that follow from another triple inflate the metrics:"
        for overlap in overlaps[:_MAX_LISTED_RELATIONS]:
            yield f"  {_OVERLAP_TEMPLATES[overlap['kind']].format_map(overlap)}"
        if len(overlaps) > _MAX_LISTED_RELATIONS:
            yield f"  --json lists {len(overlaps) - _MAX_LISTED_RELATIONS:,} more."
    if leakage_by_split and description["nothing_held_out"]:
        relations = _format_truncated_list(description["nothing_held_out"])
        yield f"Nothing is held out of these relations, so no metric covers them: {relations}."
    if label_groups := [" / ".join(group) for group in description["look_alikes"]]:
        labels = _format_truncated_list(label_groups)
        yield f"These labels differ only in case or Unicode form, and are treated as distinct: {labels}."


def _print_relations(description: "GraphDescription") -> None:
    rows = [
        [label, f"{relation['triples']:,}", f"{relation['held_out']:,}", relation["category"]]
        for label, relation in description["by_relation"].items()
    ]
    print_table([["Relation", "Triples", "Held out", "Category"], *rows[:_MAX_LISTED_RELATIONS]], "<>><")
    if len(rows) > _MAX_LISTED_RELATIONS:
        print(f"--json lists {len(rows) - _MAX_LISTED_RELATIONS:,} more.")


def _format_attribute_values(attribute: "AttributeSummary") -> str:
    bounds = [bound if isinstance(bound, str) else f"{bound:.12g}" for bound in attribute.get("range", ())]
    summary = " to ".join(bounds) or f"{attribute['distinct_values']:,} distinct"
    return f"{summary}; {attribute['unparsed']:,} invalid or ambiguous" if attribute["unparsed"] else summary


def _print_attributes(description: "GraphDescription") -> None:
    rows = [
        [label, attribute["kind"], f"{attribute['literals']:,}", _format_attribute_values(attribute)]
        for label, attribute in description["by_attribute"].items()
    ]
    print_table([["Attribute", "Kind", "Literals", "Values"], *rows[:_MAX_LISTED_ATTRIBUTES]], "<<><")
    if len(rows) > _MAX_LISTED_ATTRIBUTES:
        print(f"--json lists {len(rows) - _MAX_LISTED_ATTRIBUTES:,} more.")


def main(data: str) -> None:
    description = kg_complete.describe(read_graph_with_flags(COMMAND, data))
    if COMMAND.flags.json:
        print_json(description)
        return
    for line in _format_statistics(description):
        print_escaped(line)
    print()
    _print_relations(description)
    if description["by_attribute"]:
        print()
        _print_attributes(description)
    if warnings := list(_format_warnings(description)):
        print()
        for warning in warnings:
            print_escaped(warning)


COMMAND = Command("info", "DATA", __doc__, main)
define_data_flags(COMMAND)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
