"""Times PyKEEN's training and ranking. Runs in the peers' environment: `time_pykeen.py DIRECTORY OPTIONS`.

OPTIONS is a JSON object. If it has `timeout`, the script writes snapshots for time_to_accuracy.py instead of timing.
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.losses import NSSALoss
from pykeen.models import RotatE, TransE
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import CoreTriplesFactory
from snapshots import write_snapshots

TIMED_STEP_COUNT = 30
TIMED_TRIPLE_COUNT = 64


def train_epochs(factory: CoreTriplesFactory, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields RotatE's weights after each epoch, trained with the loss and optimizer of its paper."""
    loss = NSSALoss(margin=options["margin"], adversarial_temperature=1.0)
    model = RotatE(triples_factory=factory, embedding_dim=options["dim"] // 2, loss=loss, random_seed=0)
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer=torch.optim.Adam(model.parameters(), lr=options["learning_rate"]),
        negative_sampler_kwargs={"num_negs_per_pos": options["negatives"]},
        automatic_memory_optimization=False,
    )
    for epoch in count(1):
        loop.train(factory, epoch, options["batch_size"], continue_training=epoch > 1, use_tqdm=False)
        entities = model.entity_representations[0]().detach().numpy()
        relations = model.relation_representations[0]().detach().numpy()
        yield {"entity": np.hstack([entities.real, entities.imag]), "relations": np.angle(relations)}


def main(data_directory: Path, options: dict[str, Any]) -> None:
    train, valid, test = (
        torch.from_numpy(np.loadtxt(data_directory / f"{split}.tsv", dtype=np.int64, ndmin=2))
        for split in ("train", "valid", "test")
    )
    max_ids = torch.cat([train, valid, test]).max(dim=0).values.tolist()
    vocabulary_sizes = {"num_entities": max(max_ids[0], max_ids[2]) + 1, "num_relations": max_ids[1] + 1}
    if "timeout" in options:
        factory = CoreTriplesFactory.create(
            train, num_entities=options["entity_count"], num_relations=options["relation_count"]
        )
        return write_snapshots(train_epochs(factory, options), data_directory, options)
    factory = CoreTriplesFactory.create(train[: TIMED_STEP_COUNT * options["batch_size"]], **vocabulary_sizes)
    if options["model"] == "transe":
        model = TransE(triples_factory=factory, embedding_dim=options["dim"], scoring_fct_norm=1, random_seed=0)
    else:  # PyKEEN's embedding_dim counts complex numbers, and its RotatE uses the Euclidean distance.
        model = RotatE(triples_factory=factory, embedding_dim=options["dim"] // 2, random_seed=0)
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer=torch.optim.Adagrad(model.parameters(), lr=0.1),
        negative_sampler_kwargs={"num_negs_per_pos": options["negatives"]},
        automatic_memory_optimization=False,
    )
    for epoch in (1, 2):  # The first epoch warms up.
        start_time = time.perf_counter()
        loop.train(factory, epoch, options["batch_size"], continue_training=epoch > 1, use_tqdm=False)
        train_rate = factory.num_triples / (time.perf_counter() - start_time)

    def measure_ranking_rate(batch_size: int) -> float:
        timed_triples = test[:TIMED_TRIPLE_COUNT]
        start_time = time.perf_counter()
        RankBasedEvaluator().evaluate(
            model, timed_triples, batch_size=batch_size, additional_filter_triples=[train, valid, test], use_tqdm=False
        )
        return 2 * len(timed_triples) / (time.perf_counter() - start_time)

    print(json.dumps({"train": train_rate, "rank": max(measure_ranking_rate(size) for size in (4, 32))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
