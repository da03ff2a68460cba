"""Predicts the triples that are missing from a knowledge graph.

  kgc info DATA                            show how the data was read, its statistics and any leakage
  kgc train DATA --out DIR                 train a model, save it and evaluate it
  kgc evaluate DIR                         rank the test triples, with metrics by relation and category
  kgc predict DIR --head H --relation R    list the most probable answers to a query
  kgc predict DIR --missing                list the most probable missing triples; --explain adds their rules
  kgc classify DIR FILE                    classify each triple as true or false, with a probability
  kgc rules DIR                            list the rules that hold in the graph, with their confidence
  kgc report DIR                           rebuild report.html: completeness, rules and sample suggestions
  kgc update DIR DATA --out DIR2           add triples and entities, and fine-tune the model
  kgc export DIR --out FILE                write the embeddings with their labels
  kgc benchmark DATA                       compare the NTN's searches across population sizes and seeds
  kgc tune DATA --out DIR                  tune hyperparameters on the validation split
  kgc reproduce TABLE                      reproduce a table or figure of either paper

`kgc COMMAND --help` lists a command's flags.
"""

import sys
from importlib import import_module, metadata

COMMANDS = (
    "info",
    "train",
    "evaluate",
    "predict",
    "classify",
    "rules",
    "report",
    "update",
    "export",
    "benchmark",
    "tune",
    "reproduce",
)


def main() -> None:
    command_name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if command_name in ("--help", "-h", "help"):
        print(__doc__, end="")
    elif command_name == "--version":
        print(metadata.version("kg-complete"))
    elif command_name in COMMANDS:
        sys.exit(import_module(f".{command_name}", __package__).COMMAND.run(sys.argv[2:]))
    else:
        print(f"kgc: there is no command {command_name!r}. Choose from {', '.join(COMMANDS)}.", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
