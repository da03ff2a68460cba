"""The statistics that `kgc info` and the report show: graph checks, relation overlaps and the frequency baseline."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kg_core.data.graph import convert_to_queries, deduplicate_triples
from kg_core.data.relation_statistics import MIN_OVERLAP, find_relation_overlaps
from kg_core.evaluation.baseline import evaluate_frequency_baseline
from kg_core.evaluation.link_prediction import compute_rank_metrics
from tests.support.files import write_rows
from tests.support.graphs import build_town_triples


def test_info_reports_duplicates_self_loops_similar_labels_and_overlaps(kgc, tmp_path):
    residence_triples = [triple for triple in build_town_triples() if triple[1] == "lives in"]
    rows = [
        *build_town_triples(),
        *residence_triples[:3],
        *((town, "is home to", person) for person, _, town in residence_triples),
        *((person, "votes in", town) for person, _, town in residence_triples[:20]),
        ("Town 1", "is", "Town 1"),
    ]
    data_path = write_rows(tmp_path / "triples.tsv", rows)
    info = json.loads(kgc("info", data_path, "--json")[1])
    assert (info["repeats"], info["self_loops"], info["look_alikes"]) == (3, 1, [["Town 1", "town 1"]])
    assert [info["by_relation"][name]["category"] for name in ("lives in", "is home to")] == ["N-1", "1-N"]
    assert "is" in info["nothing_held_out"]
    assert info["degrees"]["mean"] == 2 * info["triples"] / info["entities"]
    stdout = kgc("info", data_path)[1]
    for message in ("knows is symmetric", "lives in is the reverse of is home to", "votes in duplicates lives in"):
        assert message in stdout
    assert "lives in duplicates" not in stdout


@given(st.integers(0, 999))
def test_relation_overlaps_match_a_set_based_reference(seed):
    triples = deduplicate_triples(np.random.default_rng(seed).integers([5, 3, 5], size=(110, 3), dtype=np.int32))
    pairs_by_relation = [
        {(head, tail) for head, _, tail in triples[triples[:, 1] == relation].tolist() if head != tail}
        for relation in range(3)
    ]
    expected = {}
    for relation, other_relation in np.ndindex(3, 3):
        pairs = pairs_by_relation[relation]
        reversed_pairs = {(tail, head) for head, tail in pairs_by_relation[other_relation]}
        if relation == other_relation:
            pairs_by_kind = {"symmetric": reversed_pairs}
        else:
            pairs_by_kind = {"reverse": reversed_pairs, "duplicate": pairs_by_relation[other_relation]}
        for kind, other_pairs in pairs_by_kind.items():
            fraction = len(pairs & other_pairs) / len(pairs)
            if fraction >= MIN_OVERLAP:
                expected[relation, kind] = max(fraction, expected.get((relation, kind), 0))
    overlaps = find_relation_overlaps(triples, 5, 3)
    assert {(overlap.relation, overlap.kind): overlap.fraction for overlap in overlaps} == expected


def test_frequency_baseline_matches_a_counting_reference(town_graph):
    train_queries, train_answers = convert_to_queries(town_graph.train)
    known_queries, known_answers = convert_to_queries(town_graph.all_triples)
    ranks = []
    for query, answer in zip(*convert_to_queries(town_graph.test), strict=True):
        counts = Counter(train_answers[(train_queries[:, 1:] == query[1:]).all(axis=1)].tolist())
        filtered_ids = set(known_answers[(known_queries == query).all(axis=1)].tolist())
        candidate_counts = [counts[entity] for entity in set(range(len(town_graph.entities))) - filtered_ids]
        ranks.append(1 + sum((count > counts[answer]) + (count == counts[answer]) / 2 for count in candidate_counts))
    metrics = evaluate_frequency_baseline(town_graph, town_graph.test, len(ranks))
    assert metrics.pop("mrr_by_relation").keys() == set(town_graph.relations.labels)
    expected = compute_rank_metrics(np.array(ranks))
    assert metrics.pop("mrr_interval") == pytest.approx(expected.pop("mrr_interval"))
    assert metrics == pytest.approx(expected)
