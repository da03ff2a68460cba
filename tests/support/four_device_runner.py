"""Trains models for test_devices.py and prints measurements of their sharding as JSON.

It is a separate process because JAX fixes its device count at startup.

Usage: python -m tests.support.four_device_runner OUTPUT_DIRECTORY RUNS_JSON
"""

import json
import re
import sys
from pathlib import Path

import jax
import numpy as np

import kg_complete
from cone_jax import trainer
from cone_jax.train_step import run_train_steps
from kg_core.scoring.scorer import QUERY_BATCH_SIZE, call_scorer
from ntn_jax.problem import Problem


def count_rows_by_device(array):
    return [len(shard.data) for shard in array.addressable_shards]


def find_max_collective_axis(jitted_function, *arguments):
    """Returns the longest axis of any array that the devices exchange in the compiled function."""
    compiled_text = jitted_function.lower(*arguments).compile().as_text()
    collective_shapes = re.findall(r"= (.*?) (?:all-gather|all-reduce|all-to-all)", compiled_text)
    return max(int(size) for shapes in collective_shapes for size in re.findall(r"(?<=[\[,])\d+(?=[,\]])", shapes))


def main(output_directory, runs):
    measurements = {}
    run_local_steps = Problem.run_local_steps

    def record_train_steps(config, state, neighbors, *arguments):
        if config.encoder and "training_table_rows" not in measurements:
            tables = jax.tree.leaves((state.tables, state.accumulators, neighbors))
            measurements["training_table_rows"] = list(map(count_rows_by_device, tables))
            measurements["training_collective_axis"] = find_max_collective_axis(
                run_train_steps, config, state, neighbors, *arguments
            )
        return run_train_steps(config, state, neighbors, *arguments)

    def record_local_steps(problem, *arguments):
        population, counters = run_local_steps(problem, *arguments)
        measurements["population_rows"] = count_rows_by_device(population["entities"]["entity_offsets"])
        return population, counters

    trainer.run_train_steps = record_train_steps
    Problem.run_local_steps = record_local_steps
    models = {name: kg_complete.train(**run, out=output_directory / name, resume=True) for name, run in runs.items()}

    scorer = models["cone"].bound_scorer
    queries = np.zeros((QUERY_BATCH_SIZE, 3), np.int32)
    scores = scorer.call_method("score_candidates", scorer.call_method("encode_queries", queries), np.arange(50))
    measurements["scoring_table_rows"] = count_rows_by_device(scorer.weights["tables"]["entity"])
    measurements["query_rows"] = count_rows_by_device(scores)
    measurements["scoring_collective_axis"] = find_max_collective_axis(
        call_scorer, scorer.scorer, "encode_queries", scorer.weights, queries
    )
    measurements["answers"] = {name: model.predict("person 1", "knows")["answers"] for name, model in models.items()}
    print(json.dumps(measurements))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
