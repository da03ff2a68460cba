"""Times PyTorch-BigGraph's ComplEx. Runs in the peers' environment: `time_biggraph.py DIRECTORY OPTIONS`.

OPTIONS is a JSON object. If it has `timeout`, the script writes snapshots for time_to_accuracy.py instead of timing.
"""

import json
import logging
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
from snapshots import write_snapshots
from torchbiggraph import schema
from torchbiggraph.config import parse_config
from torchbiggraph.converters.import_from_tsv import convert_input_data
from torchbiggraph.model import make_model
from torchbiggraph.train import train, train_and_report_stats
from torchbiggraph.types import Side


def unpack_optional(annotation: Any) -> Any:
    """BigGraph's own version compares types by identity, which fails once `typing` has evicted them from its cache."""
    arguments = get_args(annotation)
    if type(None) not in arguments:
        raise TypeError(annotation)
    return arguments[0]


schema.unpack_optional = unpack_optional


class EpochRateHandler(logging.Handler):
    """Collects queries per second from BigGraph's own log, which excludes its disk I/O."""

    def __init__(self) -> None:
        super().__init__()
        self.rates: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if match := re.search(r"Processed (\d+) edges in ([\d.]+) s", record.getMessage()):
            self.rates.append(2 * int(match[1]) / float(match[2]))  # Each edge is a head query and a tail query.


def train_epochs(config: Any, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the weights after each epoch, with rows in the order of kg-complete's ids."""

    def reorder_rows(rows: Any, labels_file: str, row_count: int) -> np.ndarray:
        """BigGraph renumbers the labels, which are kg-complete's ids, and has no row for an id that train lacks."""
        table = np.zeros((row_count, rows.shape[1]), np.float32)
        table[list(map(int, json.loads(Path(config.entity_path, labels_file).read_bytes())))] = rows
        return table

    model = make_model(config)
    for _ in train_and_report_stats(config, model):
        vectors = model.get_embeddings("all", Side.LHS).detach()
        operators = [
            np.hstack([operator.real.detach(), operator.imag.detach()])
            for operator in (*model.lhs_operators, *model.rhs_operators)
        ]
        yield {
            "entity": reorder_rows(vectors, "entity_names_all_0.json", options["entity_count"]),
            "relations": np.vstack(
                [reorder_rows(rows, "dynamic_rel_names.json", options["relation_count"]) for rows in operators]
            ),
        }


def main(data_directory: Path, options: dict[str, Any], temporary_directory: str) -> None:
    config = parse_config(
        {
            "entities": {"all": {"num_partitions": 1}},
            "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}],
            "dynamic_relations": True,
            "entity_path": f"{temporary_directory}/entities",
            "edge_paths": [f"{temporary_directory}/edges"],
            "checkpoint_path": f"{temporary_directory}/model",
            "dimension": options["dim"],
            "batch_size": options["batch_size"],
            # The whole batch shares its candidates, which is BigGraph's fastest configuration.
            "num_batch_negs": options["batch_size"],
            "num_uniform_negs": options["negatives"] - options["batch_size"],
            "comparator": "dot",
            "loss_fn": "softmax",
            "global_emb": False,
            "lr": 0.1,
            "num_epochs": 10_000 if "timeout" in options else 5,
            "eval_fraction": 0.0,
            "workers": os.cpu_count(),
            "hogwild_delay": 0.0,
        }
    )
    convert_input_data(
        config.entities,
        config.relations,
        config.entity_path,
        config.edge_paths,
        [data_directory / "train.tsv"],
        lhs_col=0,
        rel_col=1,
        rhs_col=2,
        dynamic_relations=True,
    )
    if "timeout" in options:
        return write_snapshots(train_epochs(config, options), data_directory, options)
    rate_handler = EpochRateHandler()
    logger = logging.getLogger("torchbiggraph")
    logger.setLevel(logging.INFO)
    logger.addHandler(rate_handler)
    train(config)
    print(json.dumps({"train": statistics.median(rate_handler.rates[1:])}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]), json.loads(sys.argv[2]), temporary_directory)
