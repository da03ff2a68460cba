"""Trains a model on DATA, saves it in --out, then evaluates it.

A setting that lists no default is derived from the model and the graph."""

import sys

import kg_complete
from kg_core.errors import Interrupted

from . import START_TIME
from .command import Command, ExitStatus, log
from .flags import (
    check_output_flag,
    define_data_flags,
    define_model_flags,
    define_model_output_flags,
    get_model_overrides,
    read_graph_with_flags,
)
from .output import print_training_report
from .runtime import define_device_flag, define_host_flags, init_jax


def _report_interrupt(interrupt: Interrupted) -> None:
    flags = COMMAND.flags
    if interrupt.is_saved:
        print_training_report(COMMAND, interrupt.model.report | {"stop_reason": "interrupted"})
    if flags.process_index:
        saved_state = "Process 0 saves the run"
    elif interrupt.is_saved:
        saved_state = f"{flags.out} holds the best model so far"
    else:
        saved_state = f"{flags.out} holds its earlier model, and a checkpoint"
    log.warning(f"kgc train: interrupted. {saved_state}. Add --resume to the same command to finish.")


def main(data: str) -> ExitStatus:
    check_output_flag(COMMAND, "the directory to save the model in")
    init_jax(COMMAND)
    graph = read_graph_with_flags(COMMAND, data)
    for message in graph.notes:
        log.info(message)
    options = COMMAND.get_flag_values("minutes", "out", "overwrite", "resume", "refit", "config")
    try:
        model = kg_complete.train(graph, start_time=START_TIME, **options, **get_model_overrides(COMMAND))
    except Interrupted as interrupt:
        _report_interrupt(interrupt)
        return ExitStatus.INTERRUPTED
    return print_training_report(COMMAND, model.report)


COMMAND = Command("train", "DATA", __doc__, main)
define_model_output_flags(COMMAND)
COMMAND.define_switch("resume", "Continue from the checkpoint in --out. The data and settings must be the same.")
COMMAND.define_flag(bool, "refit", True, "After evaluation, fine-tune on the triples that were held out of DATA.")
COMMAND.define_flag(str, "config", None, "A JSON file of settings, such as kgc tune writes. Flags override it.")
define_device_flag(COMMAND)
define_host_flags(COMMAND)
define_data_flags(COMMAND)
define_model_flags(COMMAND)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
