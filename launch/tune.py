"""Tunes a model's hyperparameters on DATA's validation split.

The best settings are written to best.json in --out, which kgc train --config reads. A setting that is passed as a
flag stays fixed."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import kg_complete
from kg_core.options import DEFAULT_TRIAL_COUNT, DEFAULT_TUNING_MINUTES

from . import START_TIME
from .command import Command
from .flags import check_output_flag, define_data_flags, define_model_flags, get_model_overrides, read_graph_with_flags
from .output import print_escaped, print_json, print_table
from .runtime import define_device_flag, init_jax


def _format_settings(settings: Mapping[str, Any]) -> str:
    assignments = [
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in settings.items()
    ]
    return " ".join(assignments) or "the defaults"


def main(data: str) -> None:
    flags = COMMAND.flags
    check_output_flag(COMMAND, "the directory for the trials and the best settings")
    graph = read_graph_with_flags(COMMAND, data)
    init_jax(COMMAND)
    options = COMMAND.get_flag_values("out", "minutes", "trials", "trial_minutes", "space", "resume")
    result = kg_complete.tune(graph, start_time=START_TIME, **options, **get_model_overrides(COMMAND))
    if flags.json:
        print_json(result._asdict())
        return
    rows = [
        [
            str(trial["number"]),
            trial["state"] if trial["valid_mrr"] is None else f"{trial['valid_mrr']:.4f}",
            _format_settings(trial["settings"]),
        ]
        for trial in sorted(result.trials, key=lambda trial: -(trial["valid_mrr"] or 0))
    ]
    print_table([["Trial", "Validation MRR", "Settings"], *rows], ">><")
    print_escaped(f"To train with the best settings, use kgc train --config {Path(flags.out, 'best.json')}")


COMMAND = Command("tune", "DATA", __doc__, main)
COMMAND.define_flag(str, "out", None, "A new or empty directory for the trials and best.json.")
COMMAND.define_switch("resume", "Continue the study in --out, for another --minutes.")
COMMAND.define_flag(float, "minutes", DEFAULT_TUNING_MINUTES, "The time limit of the whole command.")
COMMAND.define_flag(int, "trials", DEFAULT_TRIAL_COUNT, "Stop once the study has this many finished trials.")
COMMAND.define_flag(
    float, "trial_minutes", None, "The time limit of each trial. Default: an eighth of --minutes, at least 0.5."
)
COMMAND.define_flag(
    str, "space", "default", "The search space: default, paper (the CoNE paper's grid), or a JSON file."
)
define_device_flag(COMMAND)
define_data_flags(COMMAND)
define_model_flags(COMMAND)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
