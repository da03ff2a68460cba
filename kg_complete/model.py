"""The public model class. It takes labels or names, and delegates to the id-based functions of `kg_core.tasks`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from flax.traverse_util import flatten_dict
from numpy.typing import NDArray

from kg_complete.report.schema import HeldOutSplit, TrainingReport
from kg_core.calibration.calibrators import Calibration
from kg_core.calibration.candidates import CandidateFinder
from kg_core.calibration.suggestion_fitting import fit_suggestion_calibrator
from kg_core.calibration.suggestions import SuggestionCalibrator, build_default_calibrator
from kg_core.data.arrays import Ids, Queries, Triples
from kg_core.data.graph import Graph, deduplicate_triples
from kg_core.data.triple_index import TripleIndex
from kg_core.errors import InputError
from kg_core.evaluation.metrics import SplitMetrics
from kg_core.exporters.embeddings import concatenate_embeddings, write_embeddings
from kg_core.exporters.predictions import Results, write_predictions
from kg_core.options import DEFAULT_BASE_IRI, DEFAULT_TOP, NO_PATHS_MESSAGE, FileFormat, FileOptions
from kg_core.progress import log
from kg_core.readers.records import (
    FilePath,
    Labels,
    Rows,
    log_skipped_rows,
    read_candidates,
    read_labeled_ids,
    read_queries,
)
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.scoring.scorer import BoundScorer, Scorer, Weights, bind_scorer
from kg_core.storage.model_directory import StoredModel, write_model
from kg_core.tasks.classification import classify_triples
from kg_core.tasks.discovery import MAX_DISCOVERED_TRIPLES, compute_precision, discover_triples, get_default_limits
from kg_core.tasks.evaluation import evaluate_triples
from kg_core.tasks.explanation import Explainer
from kg_core.tasks.prediction import MISSING_ID, LinkPredictor, PredictionOptions, parse_query
from kg_core.tasks.results import (
    ClassificationResult,
    DiscoveryResult,
    Prediction,
    build_skipped_prediction,
    build_skipped_triple,
    insert_skipped_rows,
)
from kg_core.tasks.rules import RuleResult, build_rule_result
from kg_core.tasks.suggestion import Suggester


def _check_top(top_k: int) -> None:
    if not isinstance(top_k, Integral) or top_k < 1:
        raise InputError(f"--top must be an integer of at least 1; got {top_k!r}.")


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model, as `train` returns it and a model directory stores it.

    A method that reads a file takes `file_options`: `columns`, `header`, `delimiter`, `encoding`, `sheet`,
    `undirected`, `id_scope`, `skip_invalid` and `base_iri`. Any other keyword raises TypeError.
    """

    name: str
    settings: dict[str, Any] = field(repr=False)
    """The family's resolved config, as `dataclasses.asdict` returns it."""
    scorer: Scorer = field(repr=False)
    weights: Weights = field(repr=False)
    graph: Graph = field(repr=False)
    report: TrainingReport = field(repr=False)
    """The training history and the metrics, as a JSON-compatible dict."""
    calibration: Calibration = field(default=Calibration(), repr=False)

    @cached_property
    def bound_scorer(self) -> BoundScorer:
        scorer = bind_scorer(self.scorer, self.weights, len(self.graph.entities), precompute=True)
        return replace(scorer, undirected=self.graph.undirected)

    @cached_property
    def _suggestion_calibrator(self) -> SuggestionCalibrator | None:
        """The stored calibrator. If that was not fitted, one is fitted now where the validation split allows."""
        if self.calibration.has_fitted_suggestions or not len(self.graph.exclude_training_triples(self.graph.valid)):
            return self.calibration.suggestion
        log.warning("The model stores no fitted probabilities. To store them, run kgc update DIR --out DIR2.")
        return fit_suggestion_calibrator(self.bound_scorer, self.graph) or self.calibration.suggestion

    def _build_suggester(self, triples: Triples, omitted_count: int = 0) -> Suggester:
        """Returns a suggester of what `triples` lacks, which are all but `omitted_count` of the graph's triples."""
        stored = self._suggestion_calibrator
        if stored is not None and stored.example_count:
            calibrator = stored.add_test_split(self.graph)
        else:
            calibrator = build_default_calibrator(self.graph, triples)
            calibrator = calibrator if stored is None else calibrator._replace(weights=stored.weights)
        posteriors = calibrator.infer_posteriors(self.graph).add_missing_ratio(omitted_count / len(triples))
        finder = CandidateFinder(self.bound_scorer, self.graph, triples, calibrator.implications)
        return Suggester(finder, calibrator, posteriors, has_probabilities=stored is not None)

    @cached_property
    def predictor(self) -> LinkPredictor:
        suggester = self._build_suggester(deduplicate_triples(self.graph.all_triples))
        return LinkPredictor(suggester, self.calibration.classification)

    @property
    def has_paths(self) -> bool:
        """Whether `explain` can list paths."""
        return isinstance(self.scorer, Explainer) and self.scorer.has_paths

    def replace_results(self, report: TrainingReport | None = None, calibration: Calibration | None = None) -> "Model":
        """Returns a copy with another report or calibration. It shares `bound_scorer`, which can be slow to build."""
        model = replace(self, report=report or self.report, calibration=calibration or self.calibration)
        if "bound_scorer" in vars(self):
            vars(model)["bound_scorer"] = self.bound_scorer
        return model

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        top: int = DEFAULT_TOP,
        include_known: bool = False,
        candidates: Labels | None = None,
        explain: bool = False,
        **file_options: Unpack[FileOptions],
    ) -> Prediction:
        """Returns the most probable heads, relations or tails, whichever argument is omitted.

        Args:
            head: A label or a name, as are `relation` and `tail`.
            top: The number of answers.
            include_known: Whether to keep the answers that form a triple of the graph.
            candidates: A list or a file of the only answers to consider.
            explain: Whether to add the rules that imply each answer, and the paths that contribute to its score.
            **file_options: The format of the `candidates` file.
        """
        file_format = FileFormat(**file_options)
        queries = np.array([parse_query(self.graph, head, relation, tail)], np.int32)
        options = self._build_prediction_options(queries, top, include_known, candidates, explain, file_format)
        return next(self.predictor.predict_queries(queries, options))

    def predict_many(
        self,
        queries: Rows,
        *,
        top: int = DEFAULT_TOP,
        include_known: bool = False,
        candidates: Labels | None = None,
        explain: bool = False,
        **file_options: Unpack[FileOptions],
    ) -> Iterator[Prediction]:
        """Yields a prediction for each row of `queries`, in order. All rows are validated before the first is scored.

        `queries` is a file or a list of (head, relation, tail), each with one empty cell. The other arguments are those
        of `predict`. With `skip_invalid`, the prediction of an invalid row has the key `error`.
        """
        file_format = FileFormat(**file_options)
        table, query_ids = read_queries(queries, file_format, self.graph).convert_rows(partial(parse_query, self.graph))
        log_skipped_rows(table)
        options = self._build_prediction_options(query_ids, top, include_known, candidates, explain, file_format)
        return insert_skipped_rows(self.predictor.predict_queries(query_ids, options), table, build_skipped_prediction)

    def missing(
        self,
        relation: str | None = None,
        *,
        top: int = DEFAULT_TOP,
        include_known: bool = False,
        candidates: Labels | None = None,
        explain: bool = False,
        **file_options: Unpack[FileOptions],
    ) -> DiscoveryResult:
        """Returns the most probable triples that the graph lacks, with the repeats of a pattern deferred.

        Args:
            relation: The only relation to search, or None for the target relations, which default to all.
            top: The number of triples.
            include_known: Whether to treat the held-out triples as missing, so that they measure the list.
            candidates: A list or a file of entities. Each triple then has one of them as its head or tail.
            explain: Whether to add the rules that imply each triple, and the paths that contribute to its score.
            **file_options: The format of the `candidates` file.
        """
        file_format = FileFormat(**file_options)
        options = self._build_prediction_options(None, top, include_known, candidates, explain, file_format)
        if top > MAX_DISCOVERED_TRIPLES:
            raise InputError(f"--top must be at most {MAX_DISCOVERED_TRIPLES:,} with --missing; got {top:,}.")
        graph = self.graph
        held_out = graph.exclude_training_triples(np.concatenate([graph.valid, graph.test]))
        is_measured = include_known and len(held_out) > 0
        suggester = self._build_suggester(graph.train, len(held_out)) if is_measured else self.predictor.suggester
        limits = get_default_limits(len(graph.entities), options.top_k)
        relation_ids = self._resolve_relations(relation)
        discovery = discover_triples(suggester, relation_ids, options.top_k, limits, options.candidate_ids)
        precision = None
        if is_measured:
            is_held_out = TripleIndex(held_out).contains_triples(discovery.suggestions.triples)
            precision = compute_precision(is_held_out, "held_out")
        elif suggester.has_probabilities:
            precision = compute_precision(discovery.suggestions.probabilities, "probabilities")
        return DiscoveryResult(self.predictor.build_discovery_results(discovery, explain), precision)

    def rules(self, relation: str | None = None, *, top: int = DEFAULT_TOP) -> list[RuleResult]:
        """Returns the `top` rules that imply `relation`, or each target in turn, counted on the training triples."""
        _check_top(top)
        from kg_core.rules.mining import RuleMiner  # SciPy is slow to import.

        miner = RuleMiner(self.graph)
        relation_ids = self._resolve_relations(relation).tolist()
        return [build_rule_result(rule, self.graph) for index in relation_ids for rule in miner.mine_rules(index, top)]

    def evaluate(
        self,
        test: Rows | None = None,
        *,
        relation: str | None = None,
        candidates: Labels | None = None,
        **file_options: Unpack[FileOptions],
    ) -> SplitMetrics:
        """Returns the metrics on `test`, or else on the model's test split. Training triples are excluded.

        A model that was refitted on its test split returns the metrics that were stored before the refit, with the key
        `measured_before`.

        Args:
            test: A file or a list of triples. An entity that the model lacks is ranked as one without triples, and
                counted in `unseen_entity_triples`.
            relation: The only relation to evaluate.
            candidates: A list or a file of the only entities to rank among. Queries with another answer are omitted.
            **file_options: The format of the files.
        """
        file_format = FileFormat(**file_options)
        relation_id = None if relation in (None, "") else self.graph.relations.resolve_id(str(relation))
        candidate_ids = None if candidates is None else read_candidates(candidates, file_format, self.graph.entities)
        evaluate = partial(evaluate_triples, relation_id=relation_id, candidate_ids=candidate_ids)
        if test is None:
            stored_metrics = self.report.get("test")
            if stored_metrics and "measured_before" in stored_metrics:
                if relation_id is None and candidates is None:
                    return stored_metrics
                raise InputError(
                    "--relation and --candidates need test triples, and the model was refitted on its own. Give others "
                    "with --test, or train with --norefit. The stored metrics have each relation's in by_relation."
                )
            if not len(self.graph.test):
                raise InputError("The model has no test split. Give triples to rank with --test.")
            triples, false_triples = self.graph.test, self.graph.test_false
            if relation_id is None:
                triples, false_triples = map(self.graph.select_targets, (triples, false_triples))
            return evaluate(self.bound_scorer, self.graph, self.calibration, triples, false_triples)
        _, triples, is_true, entities = read_labeled_ids(test, file_format, self.graph, allow_new_entities=True)
        model = self
        if new_labels := entities.labels[len(self.graph.entities) :]:
            from kg_complete.pipeline.fitting import resize_model  # That module imports this one.

            log.warning(f"The model lacks {len(new_labels):,} of the entities, such as {new_labels[0]!r}.")
            model = resize_model(self, replace(self.graph, entities=entities))
        if is_true is None:
            is_true = np.ones(len(triples), bool)
        true_triples = deduplicate_triples(triples[is_true])
        false_triples = deduplicate_triples(triples[~is_true])
        return evaluate(model.bound_scorer, model.graph, model.calibration, true_triples, false_triples)

    def evaluate_split(self, split: HeldOutSplit, deadline: Deadline = NO_DEADLINE) -> SplitMetrics:
        """Returns the metrics on the targets in `split`, or on the sample of them that `deadline` allows."""
        triples = self.graph.select_targets(getattr(self.graph, split))
        false_triples = self.graph.select_targets(getattr(self.graph, f"{split}_false"))
        return evaluate_triples(self.bound_scorer, self.graph, self.calibration, triples, false_triples, deadline)

    def classify(
        self, triples: Rows, *, prior: float | None = None, **file_options: Unpack[FileOptions]
    ) -> ClassificationResult:
        """Classifies each (head, relation, tail) of a file or a list as true or false.

        If the rows have a fourth cell, it is the true label, and the result has metrics. A model that had no validation
        split returns scores, with None as each probability and class. With `skip_invalid`, an invalid row has the key
        `error` and no score.

        `prior` is the fraction of the rows that is expected to be true. It defaults to that of the validation rows.
        """
        table, triple_ids, is_true, _ = read_labeled_ids(triples, FileFormat(**file_options), self.graph)
        rows, metrics = classify_triples(self.bound_scorer, self.graph, self.calibration, triple_ids, is_true, prior)
        return ClassificationResult(list(insert_skipped_rows(rows, table, build_skipped_triple)), metrics)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Writes a self-contained model directory. `path` must be new or empty, unless `overwrite` is set."""
        stored = StoredModel(
            model=self.name,
            settings=self.settings,
            report=dict(self.report),
            calibration=self.calibration.to_json(),
            graph=self.graph,
            arrays={key: np.asarray(array) for key, array in flatten_dict(self.weights, sep="/").items()},
        )
        write_model(Path(path), stored, self.render_report(), overwrite)

    def render_report(self) -> str:
        """Returns the content of the model directory's report.html."""
        from kg_complete.report.html import render_report  # Jinja is slow to import.

        return render_report(self.name, self.graph, self.report, self.has_paths)

    def export(
        self, path: FilePath, *, relations: bool = False, part: str | None = None, overwrite: bool = False
    ) -> list[Path]:
        """Writes `embeddings` with their labels as .parquet, .npz or the projector's .tsv. Returns the files' paths."""
        vocabulary = self.graph.relations if relations else self.graph.entities
        return write_embeddings(Path(path), vocabulary, self.embeddings(relations=relations, part=part), overwrite)

    def embeddings(self, *, relations: bool = False, part: str | None = None) -> NDArray[np.float32]:
        """Returns a row for each of `graph.entities.labels`, or of `graph.relations.labels` if `relations` is set.

        `part` selects one component. By default, the embeddings of all components are concatenated.
        """
        return concatenate_embeddings(self.scorer.get_embeddings(self.weights, relations), part)

    def write_predictions(
        self, results: Results, path: FilePath, *, overwrite: bool = False, base_iri: str = DEFAULT_BASE_IRI
    ) -> None:
        """Writes the result of `predict`, `predict_many`, `missing` or `classify` as .csv, .jsonl or .nt."""
        write_predictions(Path(path), results, self.graph, overwrite, base_iri)

    def _resolve_relations(self, relation: str | None) -> Ids:
        if relation in (None, ""):
            return self.graph.target_ids
        return np.array([self.graph.relations.resolve_id(str(relation))], np.int32)

    def _read_candidate_ids(self, queries: Queries | None, candidates: Labels, file_format: FileFormat) -> Ids:
        """Returns relation ids if `queries` predict relations, and otherwise entity ids."""
        if queries is None or not (predicts_relation := queries[:, 1] == MISSING_ID).any():
            return read_candidates(candidates, file_format, self.graph.entities)
        if not predicts_relation.all():
            raise InputError("--candidates lists entities or relations, and the queries ask for both.")
        return read_candidates(candidates, file_format, self.graph.relations)

    def _build_prediction_options(
        self,
        queries: Queries | None,
        top_k: int,
        include_known: bool,
        candidates: Labels | None,
        explain: bool,
        file_format: FileFormat,
    ) -> PredictionOptions:
        """Validates the arguments of `predict`. `queries` is None for `missing`."""
        _check_top(top_k)
        if explain and isinstance(self.scorer, Explainer) and not self.has_paths:
            log.warning(NO_PATHS_MESSAGE)
        candidate_ids = None if candidates is None else self._read_candidate_ids(queries, candidates, file_format)
        return PredictionOptions(int(top_k), include_known, explain, candidate_ids)
