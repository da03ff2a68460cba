"""Infers the order of the head, relation and tail columns from their values.

`role_indices` always lists the columns in that order.
"""

from itertools import combinations
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.values import UNIX_TIME_PATTERN, match_pattern
from kg_core.readers.column import Column
from kg_core.readers.schema.value_kinds import ValueKind, infer_kind, sample_labels
from kg_core.readers.table import Table

NO_COLUMN = -1
"""The index of the relation column in an edge list."""

_MIN_JACCARD_INDEX = 0.01
_MIN_RELIABLE_JACCARD_INDEX = 0.1
_MIN_ROWS_FOR_COUNTS = 10
"""In a smaller table, the numbers of distinct labels indicate the order only if the labels' styles agree."""
_MIN_ROWS_FOR_STYLES = 5
_MAX_SEARCHED_COLUMN_COUNT = 12
_MAX_RELATIONS_WITH_NUMERIC_TAILS = 5
_MIN_CERTAIN_ENTITY_COUNT = 13
"""Next to a column of weights, one with this many labels has entities, not the relations of numeric tails."""
_MIN_KIND_FRACTION = 0.8
"""A few cells such as `#DIV/0!` do not turn a column of weights into one of entities."""
_PROPERTY_KINDS = (ValueKind.DECIMAL, ValueKind.DATE, ValueKind.STRUCTURED)
_STYLE_PATTERNS = (r"^[-+]?\d+$", r"\d", r"^\p{Lu}+$", r"^\p{Lu}", "")


class _Profile(NamedTuple):
    """A column's distinct labels, their kind, the first of `_STYLE_PATTERNS` that most match, and any id prefix."""

    labels: pa.Array
    kind: ValueKind
    style: str
    prefix: str

    @classmethod
    def from_column(cls, column: Column) -> "_Profile":
        labels = column.get_unique_values()
        sample = sample_labels(labels)
        style = next(
            (pattern for pattern in _STYLE_PATTERNS if 2 * match_pattern(sample, pattern).sum() > len(sample)), ""
        )
        prefixes = pc.replace_substring_regex(sample, r"(?s)\d.*", "").unique()
        return cls(
            labels, infer_kind(sample, _MIN_KIND_FRACTION), style, prefixes[0].as_py() if len(prefixes) == 1 else ""
        )


def _compute_jaccard_index(first_labels: pa.Array, second_labels: pa.Array) -> float:
    fewer_labels, more_labels = sorted((first_labels, second_labels), key=len)  # Only the second argument is hashed.
    intersection_size = pc.sum(pc.is_in(more_labels, fewer_labels), min_count=0).as_py()
    return intersection_size / max(len(first_labels) + len(second_labels) - intersection_size, 1)


def _find_weight_position(profiles: list[_Profile], row_count: int) -> tuple[int, bool] | None:
    """Returns which of three columns has weights, ratings or times, if any, and whether that is certain."""
    first, second, third = profiles
    positions = [position for position, profile in enumerate(profiles) if profile.kind in _PROPERTY_KINDS]
    if third.kind is ValueKind.INTEGER and [
        match_pattern(profile.labels[:9], UNIX_TIME_PATTERN).all() for profile in (first, third)
    ] == [False, True]:
        positions.append(2)
    # The tails of a plain file may mostly be numbers or dates, but the others are then heads too.
    if (
        third.kind is not ValueKind.TEXT
        and first.kind is ValueKind.TEXT
        and _compute_jaccard_index(first.labels, third.labels)
    ):
        return None
    if len(positions) == 1:
        heads, tails = (profile for position, profile in enumerate(profiles) if position != positions[0])
        has_shared_labels = _compute_jaccard_index(heads.labels, tails.labels) > _MIN_JACCARD_INDEX
        has_id_style = heads.style == tails.style and r"\d" in tails.style
        # Codes such as 250.01 repeat, and follow few relations.
        has_codes = (
            len(tails.labels) <= _MAX_RELATIONS_WITH_NUMERIC_TAILS
            and 3 * len(third.labels) < row_count
            and not has_id_style
        )
        if positions == [2] and (has_shared_labels or (len(tails.labels) > 2 and not has_codes)):
            return 2, has_shared_labels or has_id_style or len(tails.labels) >= _MIN_CERTAIN_ENTITY_COUNT
        if has_shared_labels:
            return positions[0], len(profiles[positions[0]].labels) >= _MIN_CERTAIN_ENTITY_COUNT
    if third.kind is not ValueKind.INTEGER or len(second.labels) < 3 or row_count < _MIN_ROWS_FOR_STYLES:
        return None
    if first.kind is not ValueKind.INTEGER:
        has_many_labels = len(second.labels) > min(len(third.labels), _MAX_RELATIONS_WITH_NUMERIC_TAILS)
        is_weight = (has_many_labels and row_count >= _MIN_ROWS_FOR_COUNTS) or first.style == second.style != ""
        return (2, False) if is_weight else None
    if row_count < 2 * _MIN_ROWS_FOR_COUNTS or second.kind is not ValueKind.INTEGER:
        return None
    # Integers overlap by chance. Relation ids are few and start at 0, whereas ratings and counts start at 1.
    has_relation_ids = 2 * len(third.labels) < len(second.labels) and match_pattern(third.labels, "^0$").any()
    overlap_gain = _compute_jaccard_index(first.labels, second.labels) - _compute_jaccard_index(
        first.labels, third.labels
    )
    has_entity_count = 2 * len(second.labels) > len(first.labels)
    is_weight = len(second.labels) > 2 * len(third.labels) or (has_entity_count and overlap_gain > 0.25)
    return (2, False) if is_weight and not has_relation_ids else None


def infer_order(table: Table, indices: list[int]) -> tuple[list[int], bool]:
    """Returns the most probable roles of three columns, and whether the evidence excludes the other orders.

    Heads and tails share labels, and relations do not. In a bipartite graph no two columns share labels, and the
    relations are the fewest.
    """

    def assign_roles(position: int, relation_index: int) -> list[int]:
        head_index, tail_index = indices[:position] + indices[position + 1 :]
        return [head_index, relation_index, tail_index]

    profiles = [_Profile.from_column(table.columns[index]) for index in indices]
    if weight := _find_weight_position(profiles, len(table)):
        return assign_roles(weight[0], NO_COLUMN), weight[1]
    labels = [profile.labels for profile in profiles]
    fewest_position = min((1, 2, 0), key=lambda position: len(labels[position]))
    # For each position of the relation, the overlap of the other two columns. The middle one is the slowest.
    overlaps = [_compute_jaccard_index(labels[1], labels[2]), 0.0, _compute_jaccard_index(labels[0], labels[1])]
    if fewest_position == 1 and max(overlaps) <= _MIN_JACCARD_INDEX:
        return indices, False
    overlaps[1] = _compute_jaccard_index(labels[0], labels[2])
    position = max((2, 0), key=overlaps.__getitem__)
    if overlaps[position] > max(2 * overlaps[1], _MIN_JACCARD_INDEX):
        is_certain = overlaps[position] == sum(overlaps) >= _MIN_RELIABLE_JACCARD_INDEX
        return assign_roles(position, indices[position]), is_certain
    styles = [profile.style for profile in profiles]
    has_odd_style = [styles.count(style) == 1 and len(set(styles)) == 2 for style in styles]
    has_many_relations = fewest_position == 2 and len(labels[1]) > 4 * len(labels[2])
    is_bipartite = (not overlaps[1] and len(labels[1]) > 2) or (
        has_many_relations and overlaps[1] < _MIN_RELIABLE_JACCARD_INDEX
    )
    min_row_count = _MIN_ROWS_FOR_STYLES if has_odd_style[fewest_position] else _MIN_ROWS_FOR_COUNTS
    # One subject with many properties also has few labels in its first column, but its relations have their own style.
    has_relation_style = has_odd_style[1] or profiles[0].prefix == profiles[2].prefix != profiles[1].prefix
    if is_bipartite and len(table) >= min_row_count and not (has_relation_style and fewest_position == 0):
        return assign_roles(fewest_position, indices[fewest_position]), False
    return indices, False


def suggest_roles(table: Table, indices: list[int]) -> list[int]:
    """Returns the most probable roles among two or more columns, for an error message."""
    profiles = {index: _Profile.from_column(table.columns[index]) for index in indices[:_MAX_SEARCHED_COLUMN_COUNT]}
    label_indices = [index for index, profile in profiles.items() if profile.kind not in _PROPERTY_KINDS]
    indices = label_indices if len(label_indices) >= 2 else list(profiles)
    if len(indices) == 3:
        return infer_order(table, indices)[0]

    def rank_entity_pair(pair: tuple[int, int]) -> tuple[int, int, int]:
        first, second = (profiles[index].labels for index in pair)
        row_id_count = sum(len(labels) == len(table) for labels in (first, second))
        shared_count = pc.sum(pc.is_in(first, second), min_count=0).as_py()
        return shared_count * (shared_count > 1), -row_id_count, min(len(first), len(second))

    head_index, tail_index = max(combinations(indices, 2), key=rank_entity_pair)

    def rank_relation(index: int) -> tuple[bool, bool, int]:
        is_constant_or_unique = len(profiles[index].labels) in (1, len(table))
        return not head_index < index < tail_index, is_constant_or_unique, abs(index - head_index)

    other_indices = [index for index in indices if index not in (head_index, tail_index)]
    return [head_index, min(other_indices, key=rank_relation, default=NO_COLUMN), tail_index]


def format_columns_flag(role_indices: list[int], truth_entry: str = "") -> str:
    """Returns the --columns flag that selects `role_indices` and, if it is given, the fourth column `truth_entry`."""
    entries = ["" if index == NO_COLUMN else str(index + 1) for index in role_indices]
    return "--columns " + ",".join([*entries, truth_entry] if truth_entry else filter(None, entries))
