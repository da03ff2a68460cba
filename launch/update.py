"""Adds the triples in DATA to the model in DIR, saves the result in --out, then evaluates it.

Omit DATA to add only what --names, --descriptions, --types and --literals state."""

import sys

import kg_complete
from kg_core.options import FileFormat

from . import START_TIME
from .command import Command, ExitStatus
from .flags import (
    ANNOTATION_FLAGS,
    check_output_flag,
    define_annotation_flags,
    define_model_output_flags,
    define_text_encoder_flag,
)
from .output import print_training_report
from .runtime import define_device_flag, init_jax


def main(model_directory: str, data: str | None = None) -> ExitStatus:
    check_output_flag(COMMAND, "the directory to save the updated model in")
    init_jax(COMMAND)
    options = COMMAND.get_flag_values(*ANNOTATION_FLAGS, "text_encoder", "minutes", "out", "overwrite")
    options |= COMMAND.get_set_flags(FileFormat)
    model = kg_complete.update(model_directory, data, start_time=START_TIME, **options)
    return print_training_report(COMMAND, model.report)


COMMAND = Command("update", "DIR [DATA]", __doc__, main)
define_model_output_flags(COMMAND)
define_device_flag(COMMAND)
define_annotation_flags(COMMAND)
define_text_encoder_flag(COMMAND)
COMMAND.define_config_flags(FileFormat)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
