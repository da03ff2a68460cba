"""Compares the NTN's searches on DATA, across population sizes and seeds. Every run has the same time limit."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import kg_complete
from kg_core.errors import InputError
from ntn_jax.config import DEFAULT_BENCHMARK_SEARCHES, NtnConfig

from .command import Command, ExitStatus
from .flags import define_data_flags, read_graph_with_flags, split_list_flag
from .output import print_json, print_table
from .runtime import define_device_flag, init_jax

if TYPE_CHECKING:
    from kg_complete.experiments.population_benchmark import BenchmarkResult, MetricSummary, RunMetric

# By metric key: the column title and the format spec.
_COLUMNS: "dict[RunMetric, tuple[str, str]]" = {
    "candidates_per_second": ("Scored/s", ",.1f"),
    "cost": ("Lowest cost", ".3f"),
    "generations_to_target": ("Generations*", ".1f"),
    "evaluations_to_target": ("Evaluations*", ",.0f"),
    "seconds_to_target": ("Seconds*", ",.1f"),
    "accuracy": ("Accuracy", ".2%"),
}


def _format_cell(summary: "MetricSummary", spec: str, seed_count: int) -> str:
    if summary is None:
        return "-"
    mean, deviation = summary
    return f"{mean:{spec}} ± {deviation:{spec}}" if seed_count > 1 else f"{mean:{spec}}"


def _print_summary_table(result: "BenchmarkResult", seed_count: int) -> None:
    rows = [["Search", "Population", "Reached", *(title for title, _ in _COLUMNS.values())]]
    for group in result.summarize():
        cells = [_format_cell(group[key], spec, seed_count) for key, (_, spec) in _COLUMNS.items()]
        rows.append([group["search"], str(group["population"]), f"{group['reached']}/{seed_count}", *cells])
    print_table(rows, "<" + ">" * (len(rows[0]) - 1))
    if result.target_cost is not None:
        print(f"* To a cost of {result.target_cost:.4f}, in the runs that reached it. Mean ± standard deviation.")


def main(data: str) -> ExitStatus:
    flags = COMMAND.flags
    population_sizes = split_list_flag(flags.populations)
    if not all(size.isdecimal() for size in population_sizes):
        raise InputError(f"--populations must be comma-separated integers, as in 4,16; got {flags.populations!r}.")
    graph = read_graph_with_flags(COMMAND, data)
    init_jax(COMMAND)
    result = kg_complete.benchmark(
        graph,
        searches=split_list_flag(flags.searches),
        populations=list(map(int, population_sizes)),
        out=flags.out and Path(flags.out),
        **COMMAND.get_flag_values("seeds", "minutes", "target_cost"),
        **COMMAND.get_set_flags(NtnConfig),
    )
    if flags.json:
        for run in result.runs:
            print_json(run)
    else:
        _print_summary_table(result, flags.seeds)
    return ExitStatus.SUCCESS if any(run["history"] for run in result.runs) else ExitStatus.FAILURE


COMMAND = Command("benchmark", "DATA", __doc__, main)
COMMAND.define_flag(str, "searches", ",".join(DEFAULT_BENCHMARK_SEARCHES), "The searches to compare.")
COMMAND.define_flag(str, "populations", "4", "The population sizes of sa, ga and pso, as in 4,16.")
COMMAND.define_flag(int, "seeds", 3, "The number of seeds to run, counting up from --seed.")
COMMAND.define_flag(float, "minutes", 0.5, "The search time of each run.")
COMMAND.define_flag(
    float, "target_cost", None, "The cost to which runs are timed. Default: the lowest that all runs reach."
)
COMMAND.define_flag(str, "out", None, "A new or empty directory for runs.json and the figures.")
define_device_flag(COMMAND)
define_data_flags(COMMAND)
COMMAND.define_config_flags(NtnConfig, "Settings, each for the searches that use it", exclude=("search", "population"))

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
