"""The validation metric that selects weights during training."""

import numpy as np

from kg_core.data.graph import Graph
from kg_core.data.triple_index import TripleIndex
from kg_core.evaluation.protocols import get_validation_query_count, shuffle_queries
from kg_core.scoring.ranking import compute_ranks
from kg_core.scoring.scorer import BoundScorer


class ValidationSet:
    """A fixed sample of the queries of the validation targets that train lacks. Its filter has no test triple."""

    def __init__(self, graph: Graph) -> None:
        queries, answers = shuffle_queries(graph.exclude_training_triples(graph.select_targets(graph.valid)))
        entity_count = len(graph.entities)
        query_count = get_validation_query_count(entity_count)
        self._queries = queries[:query_count]
        self._answers = answers[:query_count]
        self._filter_index = TripleIndex(np.concatenate([graph.train, graph.valid]))
        self.entity_count = entity_count

    def __len__(self) -> int:
        return len(self._queries)

    def compute_mrr(self, scorer: BoundScorer, query_limit: int | None = None) -> float:
        """Returns the filtered MRR on the whole sample, or on its first `query_limit` queries."""
        ranks = compute_ranks(scorer, self._queries[:query_limit], self._answers[:query_limit], self._filter_index)
        return float(np.mean(1 / ranks.filtered))
