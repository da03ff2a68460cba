"""Infers the role of a column from its name."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class _Dialect(NamedTuple):
    """Patterns of the columns that an export format reserves. They take precedence over a property named `source`."""

    head: str
    relation: str
    tail: str
    excluded_name: str = "(?!)"
    """A header with such a column is not of this dialect."""


_NEO4J_OPTIONS = r"([({].*[)}])?"
_DIALECTS = {
    "Neo4j": _Dialect(f".*:START_ID{_NEO4J_OPTIONS}", ":TYPE", f".*:END_ID{_NEO4J_OPTIONS}"),
    "APOC": _Dialect("_start(:id)?", "_type(:label)?", "_end(:id)?"),
    "Gremlin": _Dialect("~from", "~label", "~to"),
    "KGTK": _Dialect("node1", "label", "node2", excluded_name="relation|predicate"),
    "KGX": _Dialect("subject", "predicate", "object"),
    "SSSOM": _Dialect("subject_id", "predicate_id", "object_id"),
    "PrimeKG": _Dialect("x_index", "relation", "y_index"),
    "PrimeKG without indices": _Dialect("x_id", "relation", "y_id"),
}
RELATION_NAME_PATTERN = (
    "relation|predicate|pred|rel|relationship|property|prop|r|p|beziehung|prädikat|prédicat|relación|relacion|predicado"
    "|relação|relazione|predicato|relatie|predicaat|relacja|vztah|ilişki|i̇lişki|relasi|hubungan|quanhệ|σχέση"
    "|отношение|связь|предикат|відношення|关系|關係|関係|谓词|謂詞|谓语|述語|관계|술어|علاقة|العلاقة|رابطه|יחס|सबध|ความสมพนธ"
)
# For each role, name patterns in descending priority: `source`, for example, may also be a triple's provenance.
# The names are normalized, which removes combining marks.
_ROLE_PATTERNS = (
    (
        "head|subject|subj|sub|node1|entity1|e1|h|s|subjekt|kopf|sujet|tête|sujeto|sujeito|soggetto|onderwerp|podmiot"
        "|özne|субъект|主语|主語|主体|主體|头实体|頭實體|实体1|實體1|주어|주체",
        "source|src|from|start|quelle|von|origen|origem|origine|fuente|fonte|bron|źródło|kaynak|источник|源|起点|始点",
        "parent|follower|citing|sender",
    ),
    (RELATION_NAME_PATTERN, "type|label|edge|link|interaction|kind|labele|metaedge|attribute|typ|tipo|тип|类型"),
    (
        "tail|object|obj|node2|entity2|e2|t|o|objekt|objet|queue|objeto|oggetto|obiekt|nesne|объект"
        "|宾语|賓語|目的語|客体|客體|尾实体|尾實體|实体2|實體2|목적어|객체",
        "target|tgt|dst|to|end|destination|ziel|nach|cible|destino|destinazione|doel|cel|hedef|цель|目标|终点|終点",
        "child|followee|cited|receiver|recipient",
    ),
)
_ID_SUFFIX_PATTERN = "id|uri|url|iri|entity|node|nodeid|entityid"
_TYPE_SUFFIXES = ("type", "types", "category", "categories", "class", "kind", "labels", "typ", "tipo", "类型")
_DISPLAY_NAME_SUFFIXES = ("name", "label")
_ANY_SUFFIX_PATTERN = "|".join((_ID_SUFFIX_PATTERN, "index", *_DISPLAY_NAME_SUFFIXES, *_TYPE_SUFFIXES))
# For each role, suffix patterns in descending priority. An entity's id column precedes its name and its type.
# `relation_id` may identify the row instead of the relation, so all relation suffixes have the same priority.
_ENTITY_SUFFIX_PATTERNS = ("", _ID_SUFFIX_PATTERN, "name|label", "type")
_RELATION_SUFFIX_PATTERNS = ("", f"{_ID_SUFFIX_PATTERN}|name|label|type")
_ROLE_SUFFIX_PATTERNS = (_ENTITY_SUFFIX_PATTERNS, _RELATION_SUFFIX_PATTERNS, _ENTITY_SUFFIX_PATTERNS)

WEIGHT_NAME_PATTERN = ".*(weight|score|confidence|probability|strength|rating)|value|count|gewicht|poids|peso|вес|权重"
TIME_NAME_PATTERN = (
    "(start|begin|valid|event)?(time|timestamp|ts|date|datetime|year)|since|when|validfrom|created(at)?"
    "|datum|jahr|année|fecha|año|дата|год|时间|日期|年份"
)
ROW_ID_NAME_PATTERN = r"|id|edgeid|humanreadableid|(networkx)?key|index|unnamed\d+"
_OTHER_PROPERTY_PATTERN = (
    "dist|distance|length|cost|capacity|timeset|interval|color|colour|notes?|comments?|remarks?|description"
    "|evidence|reasons|sentence|text|keywords|provenance|chunkid|filepath"
)
_EDGE_PROPERTY_PATTERN = "|".join(
    (ROW_ID_NAME_PATTERN, WEIGHT_NAME_PATTERN, TIME_NAME_PATTERN, _OTHER_PROPERTY_PATTERN)
)
_TYPE_ANNOTATION_PATTERN = re.compile(
    r"(?<=.):(string|char|bool|boolean|byte|short|int|integer|long|float|double|point|duration"
    r"|(local)?(date|time|datetime))(\[\])?(\(.*\))?(\[\])?(\{.*\})?$",
    re.IGNORECASE,
)


def strip_type_annotation(name: str) -> str:
    """Returns `age` for Neo4j's `age:int` and for Neptune's `age:Int(single)`."""
    return _TYPE_ANNOTATION_PATTERN.sub("", name)


def normalize_column_name(name: str) -> str:
    """Removes case, punctuation and type annotations: `:START_ID(Person)` and `Start ID` both give `startid`."""
    return re.sub(r"\([^()]*\)|\{[^{}]*\}|[\W_]", "", strip_type_annotation(name).casefold())


def find_named_columns(pattern: str, header: Sequence[str]) -> list[int]:
    """Returns the indices of the columns whose normalized names match `pattern` in full."""
    return _find_matches(pattern, list(map(normalize_column_name, header)))


def _find_matches(pattern: str, names: Sequence[str]) -> list[int]:
    return [index for index, name in enumerate(names) if re.fullmatch(pattern, name, re.IGNORECASE)]


def _find_best_matches(name_patterns: Sequence[str], suffix_patterns: Sequence[str], names: list[str]) -> list[int]:
    """Returns the indices of the `names` that match the combination of patterns with the highest priority."""
    for name_pattern in name_patterns:
        for suffix_pattern in suffix_patterns:
            if indices := _find_matches(f"({name_pattern})({suffix_pattern})", names):
                return indices
    return []


def find_role_candidates(header: Sequence[str]) -> list[list[int]]:
    """Returns, for each of head, relation and tail, the indices of the columns whose names match it best."""
    normalized_names = [normalize_column_name(name) for name in header]
    generic_candidates = [
        _find_best_matches(name_patterns, suffix_patterns, normalized_names)
        for name_patterns, suffix_patterns in zip(_ROLE_PATTERNS, _ROLE_SUFFIX_PATTERNS, strict=True)
    ]
    for dialect in _DIALECTS.values():
        head_indices, relation_indices, tail_indices = (_find_matches(pattern, header) for pattern in dialect[:3])
        if head_indices and tail_indices and not _find_matches(dialect.excluded_name, normalized_names):
            return [head_indices, relation_indices or generic_candidates[1], tail_indices]
    return generic_candidates


def strip_suffix(name: str) -> str:
    """Returns `source` for `source_id`, `SourceName` and `source_type`."""
    return re.sub(f"(?<=.)({_ANY_SUFFIX_PATTERN})$", "", normalize_column_name(name))


def _find_suffixed_column(header: Sequence[str], column_index: int, suffixes: Sequence[str]) -> int | None:
    name = header[column_index]
    expected_names = {
        prefix + suffix for prefix in (strip_suffix(name), normalize_column_name(name)) if prefix for suffix in suffixes
    }
    matches = (index for index, other in enumerate(header) if normalize_column_name(other) in expected_names)
    return next((index for index in matches if index != column_index), None)


def find_display_name_column(header: Sequence[str], column_index: int) -> int | None:
    """Returns the index of the column, such as `subject_name` or `node1;label`, that names column `column_index`."""
    return _find_suffixed_column(header, column_index, _DISPLAY_NAME_SUFFIXES)


def find_type_column(header: Sequence[str], column_index: int) -> int | None:
    """Returns the index of the column, such as `subject_category`, with the types of column `column_index`."""
    return _find_suffixed_column(header, column_index, _TYPE_SUFFIXES)


def find_descriptive_columns(header: Sequence[str]) -> set[int]:
    """Returns the columns that have the name or the type of another column's entities, as `townLabel` has."""
    names = list(map(normalize_column_name, header))
    suffixes = (*_DISPLAY_NAME_SUFFIXES, *_TYPE_SUFFIXES)
    prefixes = {strip_suffix(name) for name in names if name and not name.endswith(suffixes)}
    return {index for index, name in enumerate(names) if name.endswith(suffixes) and strip_suffix(name) in prefixes}


def is_property_column(name: str, entity_column_names: Sequence[str] = ()) -> bool:
    """Returns whether `name` denotes a property of the edge (`weight`) or of an entity column (`source_type`)."""
    if find_named_columns(_EDGE_PROPERTY_PATTERN, [name]):
        return True
    return strip_suffix(name) in map(strip_suffix, entity_column_names)


def get_id_space(name: str) -> str:
    """Returns `Person` for Neo4j's `:ID(Person)` or `:START_ID{id-space:Person}`, or else an empty string."""
    match = re.search(r"[_:]ID(?:\(([^()]+)\)|\{.*id-space: *(\w+))", name)
    return (match[1] or match[2]) if match else ""
