"""Writes the embeddings of the model in DIR to --out, with their labels.

The suffix selects the format: .parquet, .npz, or .tsv for TensorBoard's projector, which has the labels in a
second file."""

import sys

import kg_complete

from .command import Command
from .flags import check_output_flag
from .output import print_escaped, print_json


def main(model_directory: str) -> None:
    flags = COMMAND.flags
    check_output_flag(COMMAND, "the .parquet, .npz or .tsv file to write")
    model = kg_complete.load(model_directory)
    paths = model.export(flags.out, relations=flags.relations, part=flags.part, overwrite=flags.overwrite)
    file_names = list(map(str, paths))
    vector_count = len(model.graph.relations if flags.relations else model.graph.entities)
    if flags.json:
        print_json({"files": file_names, "vectors": vector_count})
    else:
        print_escaped(f"Wrote {vector_count:,} vectors to {' and '.join(file_names)}.")


COMMAND = Command("export", "DIR", __doc__, main)
COMMAND.define_flag(str, "out", None, "The file to write.")
COMMAND.define_switch("overwrite", "Replace the --out file if it exists.")
COMMAND.define_switch("relations", "Write the relation embeddings instead of the entity embeddings.")
COMMAND.define_flag(
    str, "part", None, "One component of cone-plus: rotate, complex or reader. Default: all, concatenated."
)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
