"""Lists the rules that hold in the training triples of the model in DIR, with exact counts, best first."""

import sys

import kg_complete
from kg_core.options import DEFAULT_TOP

from .command import Command, log
from .output import print_json, print_table


def main(model_directory: str) -> None:
    flags = COMMAND.flags
    rules = kg_complete.load(model_directory).rules(flags.relation, top=flags.top)
    if not rules:
        log.warning("No rule holds in two or more cases.")
    elif flags.json:
        for rule in rules:
            print_json(rule)
    else:
        rows = [
            [f"{rule['confidence']:.1%}", f"{rule['support']:,}", f"{rule['cases']:,}", rule["text"]] for rule in rules
        ]
        print_table([["Confidence", "Support", "Cases", "Rule"], *rows], ">>><")


COMMAND = Command("rules", "DIR", __doc__, main)
COMMAND.define_flag(str, "relation", None, "List only the rules that imply this relation.")
COMMAND.define_flag(int, "top", DEFAULT_TOP, "The number of rules for each relation.")

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
