from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kg_complete
from cone_jax.config import build_config
from cone_jax.neighbors import build_neighbor_table, sample_composite_neighbors
from cone_jax.network import PADDING_ID
from cone_jax.train_step import mask_target_edges
from kg_core.data.vocabulary import Vocabulary
from kg_core.errors import InputError
from kg_core.text.mentions import find_mention_pairs
from kg_core.training.sampling import Batch

ENTITY_PAIRS = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=25)


def find_mentioned_names(description, *other_names):
    """Returns the names that occur in the description of an entity named "Itself"."""
    names = ["Itself", *other_names]
    labels = list(map(str, range(len(names))))
    entities = Vocabulary("entity", labels, names, [description] + [""] * len(other_names))
    return [names[mentioned_id] for _, mentioned_id in find_mention_pairs(entities)]


def build_neighbor_lists(source, graph, word_vocabulary=None):
    """Returns each entity's ids without padding, and the word vocabulary."""
    overrides = {"neighbors": 70, "neighbor_source": source}
    config = build_config("cone-rotate", overrides, len(graph.entities), len(graph.relations), 1)
    table, word_vocabulary = build_neighbor_table(config, graph, word_vocabulary)
    return [row[row != PADDING_ID].tolist() for row in table.ids], word_vocabulary


def test_mentions_match_whole_words_case_insensitively():
    description = "A PARTY in new  york, itself near the Café."
    names = "art", "party", "New_York", "York", "in", "caf"
    assert find_mentioned_names(description, *names) == ["party", "New_York", "York"]


def test_longer_match_inside_word_does_not_suppress_whole_word_match():
    assert find_mentioned_names("the red sealion", "red sea", "red") == ["red"]


def test_mentions_in_unspaced_scripts_match_substrings():
    assert find_mentioned_names("他住在北京市", "北京", "上海") == ["北京"]


def test_entities_without_names_have_no_mentions():
    assert not len(find_mention_pairs(Vocabulary("entity", ["Q1", "Q2"], ["", ""], ["near Q2", ""])))


def test_mention_of_homonym_matches_every_entity_with_that_name():
    assert find_mentioned_names("by the bank", "bank", "Bank") == ["bank", "Bank"]


@given(ENTITY_PAIRS, ENTITY_PAIRS, st.integers(1, 5))
def test_neighbors_from_both_sources_precede_the_others(edges, mentions, max_neighbor_count):
    train = np.array([(head, 0, tail) for head, tail in edges], np.int32).reshape(-1, 3)
    mention_pairs = np.array(mentions, np.int32).reshape(-1, 2)
    table = sample_composite_neighbors(train, mention_pairs, 8, max_neighbor_count, seed=0)
    for entity_id, row in enumerate(table.ids):
        local, semantic = (
            {other_id for pair in pairs if entity_id in pair for other_id in pair} - {entity_id}
            for pairs in (edges, mentions)
        )
        selected = row[row != PADDING_ID].tolist()
        assert len(set(selected)) == len(selected) == min(max_neighbor_count, len(local | semantic))
        assert set(selected) <= local | semantic
        assert set(selected[: len(local & semantic)]) <= local & semantic


def test_only_target_edge_is_masked():
    train = np.array([[0, 0, 1], [0, 0, 2], [2, 1, 0], [0, 0, 3]], np.int32)
    table = sample_composite_neighbors(train, np.array([[3, 0]], np.int32), 4, 3, seed=0)
    batch = Batch(np.zeros((3, 3), np.int32), np.array([1, 2, 3]), None, None)
    unmasked = [set(row) - {PADDING_ID} for row in mask_target_edges(table, batch).tolist()]
    # Entity 2 stays because of its second edge, and entity 3 because of its mention.
    assert unmasked == [{2, 3}, {1, 2, 3}, {1, 2, 3}]


@pytest.mark.parametrize(("hide_pair", "expected_ids"), [(False, []), (True, [1])])
def test_hide_pair_marks_every_neighbor_without_mention(hide_pair, expected_ids):
    train = np.array([[0, 0, 1], [1, 1, 0], [0, 0, 2]], np.int32)
    table = sample_composite_neighbors(train, np.array([[0, 2]], np.int32), 3, 2, 0, hide_pair)
    assert table.ids[0, table.is_single_edge[0]].tolist() == expected_ids


def test_neighbor_source_selects_triples_mentions_or_permuted_rows(town_graph):
    local, semantic, composite, shuffled = (
        list(map(frozenset, build_neighbor_lists(source, town_graph)[0]))
        for source in ("local", "semantic", "composite", "shuffled")
    )
    person = town_graph.entities.ids["person 2"]
    town = town_graph.entities.ids["town 2"]
    assert semantic[person] == {town}
    edges = town_graph.train[:, [0, 2]].tolist()
    assert local[person] == {head + tail - person for head, tail in edges if person in (head, tail)}
    assert composite == list(map(frozenset.union, local, semantic))
    assert Counter(shuffled) == Counter(composite)
    assert shuffled != composite


def test_word_ids_keep_text_order_and_are_stable_after_update():
    triples = [("Q1", "r", "Q2")]
    graph = kg_complete.read_graph(triples, descriptions={"Q1": "Red, red wine.", "Q2": "WINE 北京"})
    (first, second), word_vocabulary = build_neighbor_lists("words", graph)
    assert (len(word_vocabulary), len(second)) == (4, 3)
    assert first[0] == first[1] != first[2] == second[0]
    updated_graph = kg_complete.read_graph(triples, descriptions={"Q1": "white wine, red"})
    assert build_neighbor_lists("words", updated_graph, word_vocabulary)[0] == [[first[2], first[0]], []]


def test_word_encoder_rejects_graph_without_text():
    with pytest.raises(InputError, match="--descriptions"):
        build_neighbor_lists("words", kg_complete.read_graph([("Q1", "r", "Q2")]))
