"""Classifies each triple in FILE as true or false, with the model saved in DIR.

If FILE has a fourth column of true/false labels, the command also prints classification metrics."""

import sys
from typing import TYPE_CHECKING

import kg_complete
from kg_core.errors import InputError
from kg_core.options import FileFormat

from .command import Command, log
from .flags import check_prediction_output_flags, define_prediction_output_flags
from .output import (
    format_classification_metrics,
    format_probability,
    print_json,
    print_summary,
    print_table,
    write_output_file,
)
from .runtime import define_device_flag, init_jax

if TYPE_CHECKING:
    from kg_core.tasks.results import ClassifiedTriple, SkippedTriple

_CLASS_NAMES = {True: "true", False: "false", None: ""}


def _format_row(triple: "ClassifiedTriple | SkippedTriple") -> list[str]:
    labels = [triple["head"], triple["relation"], triple["tail"]]
    if triple["score"] is None:
        return [*labels, "", "", "skipped"]
    return [*labels, f"{triple['score']:.3f}", format_probability(triple["probability"]), _CLASS_NAMES[triple["true"]]]


def main(model_directory: str, triples_file: str) -> None:
    flags = COMMAND.flags
    check_prediction_output_flags(COMMAND)
    init_jax(COMMAND)
    model = kg_complete.load(model_directory)
    triples, metrics = model.classify(triples_file, prior=flags.prior, **COMMAND.get_set_flags(FileFormat))
    if model.calibration.classification is None:
        log.warning("The model had no validation triples to fit thresholds on, so it returns only scores.")
    elif prior := next((triple["prior"] for triple in triples if triple["score"] is not None), None):
        log.info(f"The probabilities assume that {prior:.3g} of such rows are true. --prior sets another fraction.")
    if flags.summary and not metrics:
        raise InputError("--summary needs a model with thresholds, and a fourth column of true/false labels in FILE.")
    if flags.out:
        write_output_file(COMMAND, model, triples)
    elif flags.json and not flags.summary:
        for triple in triples:
            print_json(triple)
    elif not flags.summary:
        print_table([["Head", "Relation", "Tail", "Score", "Probability", ""], *map(_format_row, triples)], "<<<>><")
    if metrics and flags.json and flags.summary:
        print_json(metrics)
    elif metrics:
        print_summary(COMMAND, format_classification_metrics(metrics))


COMMAND = Command("classify", "DIR FILE", __doc__, main)
COMMAND.define_switch("summary", "Print only the accuracy, F1, AUC and calibration error on the labeled rows.")
COMMAND.define_flag(
    float, "prior", None, "The fraction of the rows that is expected to be true. Default: as in validation."
)
define_prediction_output_flags(COMMAND)
define_device_flag(COMMAND)
COMMAND.define_config_flags(FileFormat)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
