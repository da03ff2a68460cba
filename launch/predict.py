"""Predicts missing triples with the model saved in DIR.

Set any two of --head, --relation and --tail, by id or by name; or --queries; or --missing."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import kg_complete
from kg_core.errors import InputError
from kg_core.options import DEFAULT_TOP, FileFormat

from .command import Command
from .flags import (
    check_prediction_output_flags,
    define_annotation_flags,
    define_prediction_output_flags,
    define_text_encoder_flag,
)
from .output import format_probability, format_table, print_escaped, print_json, print_summary, write_output_file
from .runtime import define_device_flag, init_jax

if TYPE_CHECKING:
    from kg_complete.model import Model
    from kg_core.data.graph import Graph
    from kg_core.evaluation.metrics import DiscoveryPrecision
    from kg_core.tasks.results import Answer, Evidence, Prediction, ScoredTriple

_PATH_INDENT = " " * 9
_MAX_INSTANCE_COUNT = 3
_MAX_KNOWN_ANSWER_COUNT = 5


def _get_display_names(triple: "Prediction | ScoredTriple", graph: "Graph") -> list[str]:
    """Returns the names of the head, the relation and the tail, with "?" for the one that a query asks for."""
    labels = (triple["head"], triple["relation"], triple["tail"])
    vocabularies = (graph.entities, graph.relations, graph.entities)
    return [
        vocabulary.get_display_name(vocabulary.ids[label]) if label else "?"
        for label, vocabulary in zip(labels, vocabularies, strict=True)
    ]


def _print_evidence(evidence: "Evidence", has_paths: bool) -> None:
    """Prints the rules, then the model's paths, of which those by text similarity come last."""
    from kg_core.tasks.rules import format_rule  # It imports NumPy, which --help must not load.

    for rank, rule in enumerate(evidence["rules"]):
        print_escaped(_PATH_INDENT + format_rule(rule))
        instances = rule["instances"][: 1 if rank else _MAX_INSTANCE_COUNT]
        omitted_count = rule["instance_count"] - len(instances)
        for index, instance in enumerate(instances, 1):
            suffix = f"  (and {omitted_count:,} more)" if omitted_count and index == len(instances) else ""
            print_escaped(f"{_PATH_INDENT}  {instance}{suffix}")
    for path in sorted(evidence["reasons"], key=lambda path: path["by_similarity"]):
        cause = ", by text similarity" if path["by_similarity"] else ""
        print_escaped(f"{path['share']:14.1%} of the score{cause}: {path['text']}")
        for quote in path["quotes"]:
            print_escaped(f'{_PATH_INDENT}  "{quote}"')
    if not evidence["rules"] and not evidence["reasons"]:
        print(f"{_PATH_INDENT}No rule {'or path ' if has_paths else ''}supports it.")


def _print_ranking(
    results: "Sequence[Answer | ScoredTriple]", name_cells: list[list[str]], labels: list[str], model: "Model"
) -> None:
    """Prints a table row for each result, followed by its evidence if it has been explained.

    Args:
        results: Best first.
        name_cells: For each result, the cells before its probability and score.
        labels: For each result, the cell after them.
        model: The model that produced `results`.
    """
    rows = [
        [f"{rank:4}.", *result_names, format_probability(result["probability"]), f"{result['score']:.3f}", label]
        for rank, (result, result_names, label) in enumerate(zip(results, name_cells, labels, strict=True), 1)
    ]
    for line, result in zip(format_table(rows, f">{'<' * len(name_cells[0])}>><"), results, strict=True):
        print(line)
        if "rules" in result:
            _print_evidence(result, model.has_paths)


def _describe_answer(answer: "Answer") -> str:
    notes = [answer["entity"]] if answer["entity"] != answer["name"] else []
    return ", ".join([*notes, "implied"] if answer["implied_by"] else notes)


def _print_prediction(prediction: "Prediction", model: "Model") -> None:
    if "error" in prediction:
        from kg_core.data.vocabulary import shorten_error  # It imports RapidFuzz, which --help must not load.

        print_escaped(f"Skipped: {shorten_error(prediction['error'])}")
        return
    print_escaped(" | ".join(_get_display_names(prediction, model.graph)))
    if known := prediction["known"]:
        omitted_count = len(known) - _MAX_KNOWN_ANSWER_COUNT
        names = ", ".join(answer["name"] for answer in known[:_MAX_KNOWN_ANSWER_COUNT])
        print_escaped(f"  Known: {names}{f' and {omitted_count:,} more' if omitted_count > 0 else ''}")
    if "warning" in prediction:
        print_escaped(f"  {prediction['warning']}")
    if answers := prediction["answers"]:
        _print_ranking(answers, [[answer["name"]] for answer in answers], list(map(_describe_answer, answers)), model)
    else:
        print("  Every candidate is a known answer. See them with --include_known.")


def _print_precision(precision: "DiscoveryPrecision") -> None:
    if values := ", ".join(f"{key} {value:.3f}" for key, value in precision.items() if "@" in key):
        if precision["against"] == "probabilities":
            print_summary(COMMAND, f"Expected of this list, as its mean probability: {values}.")
        else:
            print_summary(
                COMMAND,
                f"Held-out triples in this list: {values}. These are lower bounds, because a true triple that the data "
                "lacks counts as false.",
            )


def _describe_triple(triple: "ScoredTriple", shown_patterns: set[str | None]) -> str:
    """Labels an implied triple, and the first triple of each pattern."""
    notes = ["implied"] if triple["implied_by"] else []
    if triple["pattern"] not in shown_patterns:
        shown_patterns.add(triple["pattern"])
        notes.append(f"1 of {triple['pattern_size']:,} like {triple['pattern']}")
    return ", ".join(notes)


def _run_discovery(model: "Model", options: dict[str, Any]) -> None:
    flags = COMMAND.flags
    triples, precision = model.missing(flags.relation, **options)
    if flags.summary and not precision:
        raise InputError("--summary needs probabilities, and the model had no validation triples to fit them on.")
    if flags.out:
        write_output_file(COMMAND, model, triples)
    elif flags.json and not flags.summary:
        for triple in triples:
            print_json(triple)
    elif triples and not flags.summary:
        names = [_get_display_names(triple, model.graph) for triple in triples]
        shown_patterns: set[str | None] = {None}
        _print_ranking(triples, names, [_describe_triple(triple, shown_patterns) for triple in triples], model)
    if flags.json and flags.summary:
        print_json(precision)
    elif precision:
        _print_precision(precision)


def _run_queries(model: "Model", options: dict[str, Any]) -> None:
    flags = COMMAND.flags
    predictions: Iterable[Prediction]
    if flags.queries:
        predictions = model.predict_many(flags.queries, **options)
    else:
        predictions = [model.predict(flags.head, flags.relation, flags.tail, **options)]
    if flags.out:
        write_output_file(COMMAND, model, predictions)
        return
    for prediction in predictions:
        if flags.json:
            print_json(prediction)
        else:
            _print_prediction(prediction, model)


def _extend_model(model: "Model") -> "Model":
    """Returns `model` with the triples and text that the flags add for this command."""
    flags = COMMAND.flags
    descriptions = flags.descriptions
    if flags.description:
        query_entities = [entity for entity in (flags.head, flags.tail) if entity]
        if len(query_entities) != 1 or descriptions:
            raise InputError(
                "--description needs exactly one of --head and --tail, and no --descriptions. "
                "To describe several entities, use --descriptions alone."
            )
        descriptions = {query_entities[0]: flags.description}
    if not (flags.facts or flags.names or descriptions or flags.types or flags.literals):
        return model
    return kg_complete.extend(
        model,
        flags.facts,
        names=flags.names,
        descriptions=descriptions,
        types=flags.types,
        literals=flags.literals,
        text_encoder=flags.text_encoder,
        **COMMAND.get_set_flags(FileFormat),
    )


def main(model_directory: str) -> None:
    flags = COMMAND.flags
    has_single_query = bool(flags.head or flags.tail or (flags.relation and not flags.missing))
    if [has_single_query, bool(flags.queries), flags.missing].count(True) != 1:
        raise InputError("Set exactly one of: two of --head, --relation and --tail; --queries; or --missing.")
    if flags.summary and not flags.missing:
        raise InputError("--summary requires --missing.")
    check_prediction_output_flags(COMMAND)
    init_jax(COMMAND)
    model = _extend_model(kg_complete.load(model_directory))
    options = COMMAND.get_flag_values("top", "include_known", "candidates", "explain")
    options |= COMMAND.get_set_flags(FileFormat)
    if flags.missing:
        _run_discovery(model, options)
    else:
        _run_queries(model, options)


COMMAND = Command("predict", "DIR", __doc__, main)
COMMAND.define_flag(str, "head", None, "The query's head entity.")
COMMAND.define_flag(str, "relation", None, "The query's relation.")
COMMAND.define_flag(str, "tail", None, "The query's tail entity.")
COMMAND.define_flag(str, "queries", None, "A file of head, relation and tail, with one cell empty in each row.")
COMMAND.define_switch("missing", "List the most probable missing triples of the whole graph, or of --relation.")
COMMAND.define_switch("summary", "With --missing, print only the list's precision.")
COMMAND.define_flag(int, "top", DEFAULT_TOP, "The number of answers to return.")
COMMAND.define_flag(str, "candidates", None, "A file of the ids or names that may be answers, one per line.")
COMMAND.define_switch("include_known", "Include answers that are in the data. With --missing: held-out ones.")
COMMAND.define_switch(
    "explain", "Show the rules that imply each answer and, for cone-plus, the paths behind its score."
)
COMMAND.define_flag(str, "description", None, "A description of --head or --tail, which may be a new entity.")
COMMAND.define_flag(str, "facts", None, "A file of extra triples, such as a new entity's, for this command only.")
define_prediction_output_flags(COMMAND)
define_device_flag(COMMAND)
define_annotation_flags(COMMAND)
define_text_encoder_flag(COMMAND)
COMMAND.define_config_flags(FileFormat)

if __name__ == "__main__":
    sys.exit(COMMAND.run(sys.argv[1:]))
