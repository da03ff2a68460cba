"""Rebuilds report.html in the model directory DIR, with each relation's completeness, rules and sample suggestions."""

import sys

import kg_complete

from .command import Command
from .output import print_escaped, print_json
from .runtime import define_device_flag, init_jax


def main(model_directory: str) -> None:
    init_jax(COMMAND)
    path = kg_complete.rebuild_report(model_directory)
    if COMMAND.flags.json:
        print_json({"report": str(path)})
    else:
        print_escaped(f"The report is {path}.")


COMMAND = Command("report", "DIR", __doc__, main)
define_device_flag(COMMAND)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
