"""Prints a table or figure of either paper, with the reproduced values first and the paper's in parentheses.

TABLE is table3 to table9 or figure5 of the CoNE paper; controls, which test the encoder's gain; or ntn, for the NTN
paper's table and figures. Runs that are cached in --out are reused, and the others are trained."""

import sys

import kg_complete
from kg_core.options import DEFAULT_REPRODUCTION_DIRECTORY, DEFAULT_RUN_MINUTES

from .command import Command
from .flags import split_list_flag
from .output import print_escaped, print_json, print_table
from .runtime import define_device_flag, init_jax


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int) or value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value > 1 else f"{value:.3f}"


def _format_cell(reproduced_value: float | None, published_value: float | None) -> str:
    cell = _format_number(reproduced_value)
    return cell if published_value is None else f"{cell} ({_format_number(published_value)})"


def main(table_name: str) -> None:
    flags = COMMAND.flags
    init_jax(COMMAND)
    table = kg_complete.reproduce(
        table_name,
        datasets=split_list_flag(flags.datasets) if flags.datasets else None,
        rows=split_list_flag(flags.rows) if flags.rows else None,
        **COMMAND.get_flag_values("out", "data", "minutes", "run"),
    )
    if flags.json:
        for result in table.lines:
            print_json(result)
        return
    rows = [["Data", "", *table.metrics, ""]]
    for result in table.lines:
        reproduced_values = result["ours"] or {}
        cells = [_format_cell(reproduced_values.get(metric), result["paper"].get(metric)) for metric in table.metrics]
        rows.append([result["dataset"], result["row"], *cells, result["note"]])
    print_escaped(f"{table.title}. Reproduced values, with the paper's in parentheses.")
    print_table(rows, f"<<{'>' * len(table.metrics)}<")


COMMAND = Command("reproduce", "TABLE", __doc__, main)
COMMAND.define_flag(
    str,
    "out",
    DEFAULT_REPRODUCTION_DIRECTORY,
    "The directory of cached runs and figures. Delete a run's JSON file to repeat it.",
)
COMMAND.define_flag(float, "minutes", DEFAULT_RUN_MINUTES, "The time limit of each run.")
COMMAND.define_flag(str, "datasets", None, "Use only these of the table's datasets, as in wn18rr.")
COMMAND.define_flag(str, "rows", None, "Train only these rows, as in RotatE,CoNE-RotatE.")
COMMAND.define_flag(bool, "run", True, "Train the runs that are not cached.")
COMMAND.define_flag(str, "data", None, "A directory with a subdirectory per dataset. Default: download them by name.")
define_device_flag(COMMAND)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
