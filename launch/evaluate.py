"""Ranks the head and the tail of every test triple among all entities, with the model saved in DIR."""

import sys

import kg_complete
from kg_core.options import FileFormat

from .command import Command
from .output import format_classification_metrics, print_json, print_ranking_metrics, print_split_warnings
from .runtime import define_device_flag, init_jax


def main(model_directory: str) -> None:
    init_jax(COMMAND)
    model = kg_complete.load(model_directory)
    metrics = model.evaluate(
        COMMAND.flags.test, **COMMAND.get_flag_values("relation", "candidates"), **COMMAND.get_set_flags(FileFormat)
    )
    if COMMAND.flags.json:
        print_json(metrics)
        return
    metrics_by_title = {"Filtered": metrics, "Raw": metrics["raw"]}
    for prefix, metrics_by_group in (
        ("side", metrics["by_side"]),
        ("category", metrics["by_category"]),
        ("side", metrics["by_side_and_category"]),
    ):
        metrics_by_title |= {f"{prefix} {group}": group_metrics for group, group_metrics in metrics_by_group.items()}
    for label, relation_metrics in metrics["by_relation"].items():
        metrics_by_title[f"relation {label}"] = relation_metrics
        # The stored metrics of a format 2 model have no sides.
        metrics_by_title |= {
            f"relation {label}, {side}": row for side, row in relation_metrics.get("by_side", {}).items()
        }
    print_ranking_metrics(metrics_by_title)
    if "accuracy" in metrics:
        print(format_classification_metrics(metrics))
    print_split_warnings("test", metrics)


COMMAND = Command("evaluate", "DIR", __doc__, main)
COMMAND.define_flag(str, "test", None, "A file of triples to rank instead of the model's test split.")
COMMAND.define_flag(str, "relation", None, "Rank only the triples of this relation.")
COMMAND.define_flag(str, "candidates", None, "A file of the only entities to rank among, one id or name per line.")
define_device_flag(COMMAND)
COMMAND.define_config_flags(FileFormat)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
