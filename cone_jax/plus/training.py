"""Trains the components one after another within the time budget, and then fits their ensemble."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from cone_jax.plus.components.base import Component, TrainingInputs, TrainingJob, load_component
from cone_jax.plus.config import PlusConfig
from cone_jax.plus.ensemble import init_ensemble
from cone_jax.plus.ensemble_fitting import fit_ensemble
from cone_jax.plus.features.bloom_filter import build_bloom_filter
from cone_jax.plus.features.graph_features import GraphFeatures, add_neighbor_text, get_graph_features
from cone_jax.plus.scorer import build_plus_scorer
from kg_core.data.graph import Graph
from kg_core.evaluation.validation import ValidationSet
from kg_core.family import FitReport, FitResult
from kg_core.progress import log
from kg_core.runtime.deadline import Deadline, Stopwatch
from kg_core.runtime.devices import store_weights
from kg_core.runtime.distributed import broadcast_arrays, broadcast_value
from kg_core.scoring.scorer import BoundScorer, Weights, bind_scorer
from kg_core.training.budget import Phase
from kg_core.training.loop import FitContext, run_stage
from kg_core.training.stage import StageCost, StageSpec, Validator, space_evaluations_by_work
from kg_core.training.trainer import StageReport, StopReason, combine_stop_reasons

# Before the first stage, this fraction of the compilation time is added for training and for ranking, whose rates
# are not measured yet.
_FIRST_SELECTION_MARGIN = 0.6
_ENSEMBLE_SECONDS_AFTER_INTERRUPT = 1.0
_ENSEMBLE_TIMEOUT = (
    "The components' weights were not fitted on validation, because --minutes left no time. "
    "Train again with a higher --minutes, or without it."
)


class _EnsembleRun:
    """The mutable state of one `fit_components` or `fine_tune_components` call. `old_graph` is None in the former."""

    def __init__(
        self,
        config: PlusConfig,
        weights: Weights,
        features: GraphFeatures,
        graph: Graph,
        old_graph: Graph | None,
        context: FitContext,
    ) -> None:
        self._config = config
        self._weights = dict(weights)
        self._features = features
        self._graph = graph
        self._old_graph = old_graph
        self._context = context
        self._components = {name: load_component(name, config) for name in config.components}
        self._bloom_filter = store_weights(build_bloom_filter(graph.train))
        self._validation_set = ValidationSet(graph)
        self._ready_names = set() if old_graph is None else set(config.components)
        """The components that have weights."""
        self._probed_jobs: dict[str, TrainingJob] = {}
        self._stage_reports: list[StageReport] = []
        self._limitations: list[str] = []

    def _estimate_costs(self, names: Collection[str]) -> tuple[StageCost, ...]:
        """Returns the costs in training order."""
        entity_count = len(self._graph.entities)
        return tuple(
            component.estimate_cost(entity_count) for name, component in self._components.items() if name in names
        )

    def _bind_standalone_scorer(self, component: Component, component_weights: Weights) -> BoundScorer:
        config = self._config.select_components([component.name])
        shared_weights = {key: self._weights[key] for key in ("features", "reference_entities")}
        weights = shared_weights | component_weights | {"ensemble": init_ensemble(config)}
        return bind_scorer(build_plus_scorer(config), weights, len(self._graph.entities))

    def _build_job(self, component: Component) -> TrainingJob | None:
        inputs = TrainingInputs(
            graph=self._graph,
            old_graph=self._old_graph,
            features=self._features,
            bloom_filter=self._bloom_filter,
            weights=self._weights,
            bind_scorer=partial(self._bind_standalone_scorer, component),
        )
        return component.build_training_job(inputs)

    def _measure_compilation(self, name: str) -> None:
        """Gives the budget a compilation rate, by running one discarded step. The stage reuses the compiled code.

        Without a rate, the first stage would reserve its time for later stages that then do not fit the budget.
        """
        stopwatch = Stopwatch()
        job = self._build_job(self._components[name])
        if job is None:
            return
        state = job.trainer.init_state()
        if self._old_graph is None:  # A fine-tuning job may compile its step while it is built.
            stopwatch = Stopwatch()
        job.trainer.run_steps(state, 0, 1, job.default_step_count)
        self._context.budget.record_compilation(self._estimate_costs([name])[0], stopwatch.elapsed_seconds)
        self._probed_jobs[name] = job

    def _has_time_for(self, pending_names: Sequence[str]) -> bool:
        """Returns whether the budget allows compiling `pending_names`, and then postprocessing the ensemble."""
        margin = 0.0 if self._stage_reports else _FIRST_SELECTION_MARGIN
        pending_costs = []
        for name, cost in zip(pending_names, self._estimate_costs(pending_names), strict=True):
            factor = margin if name in self._probed_jobs else 1 + margin
            pending_costs.append(replace(cost, training_compile_units=factor * cost.training_compile_units))
        ensemble_costs = [
            replace(cost, scoring_compile_units=(1 + margin) * cost.scoring_compile_units)
            for cost in self._estimate_costs({*pending_names, *self._ready_names})
        ]
        return self._context.budget.has_time_for(pending_costs, ensemble_costs)

    def _select_within_budget(self, pending_names: list[str]) -> list[str]:
        """Removes pending components by priority until there is time for the rest, or the model has only one."""
        deadline = self._context.budget.deadline
        is_first_selection = not self._stage_reports and len(pending_names) > 1
        if is_first_selection and deadline.is_finite and not broadcast_value(deadline.is_expired):
            self._measure_compilation(pending_names[0])
        selected_names = list(pending_names)
        for name in sorted(pending_names, key=lambda name: self._components[name].time_limit_priority):
            if len({*selected_names, *self._ready_names}) <= 1 or self._has_time_for(selected_names):
                break
            selected_names.remove(name)
        return selected_names

    def _run_job(self, name: str, job: TrainingJob, later_names: list[str]) -> Weights:
        """Runs a component's stage, and returns its parameters."""
        step_count = job.default_step_count
        if self._config.epochs and self._old_graph is None:
            step_count = int(self._config.epochs * job.trainer.steps_per_epoch)
        has_fixed_length = self._config.epochs is not None or self._old_graph is not None
        validator = None if job.bind_scorer is None else Validator(self._validation_set, job.bind_scorer)
        stops_early = validator is not None and not has_fixed_length
        spec = StageSpec(
            name=name,
            step_count=step_count,
            list_evaluation_steps=partial(
                space_evaluations_by_work,
                scores_per_step=job.scores_per_step,
                scores_per_evaluation=len(self._validation_set) * len(self._graph.entities) if stops_early else 0,
            ),
            cost=self._estimate_costs([name])[0],
            stops_early=stops_early,
            may_shorten=not has_fixed_length,
            later_costs=self._estimate_costs(later_names),
            ensemble_costs=self._estimate_costs({name, *later_names, *self._ready_names}),
        )
        result = run_stage(spec, job.trainer, validator, self._context)
        self._stage_reports.append(result.build_report())
        return job.extract_params(result.weights)

    def _train_component(self, name: str, later_names: list[str]) -> None:
        component = self._components[name]
        job = self._probed_jobs.get(name) or self._build_job(component)
        self._probed_jobs.clear()
        params = self._weights.get(name, {}) if job is None else self._run_job(name, job, later_names)
        del job  # Frees the trainer's arrays before the final weights are allocated.
        self._weights |= store_weights(component.finalize_weights(params, self._features))
        self._ready_names.add(name)

    def _record_skipped(self, skipped_names: list[str]) -> None:
        names = ", ".join(skipped_names)
        log.info(f"--minutes leaves no time to train: {names}.")
        self._stage_reports += [
            StageReport(name=name, stop_reason=StopReason.TIME_LIMIT.value, steps=0) for name in skipped_names
        ]
        self._limitations.append(
            f"The model lacks these components, because --minutes left no time to train them: {names}. "
            "Train again with a higher --minutes, or without it."
            if self._old_graph is None
            else f"--minutes left no time to train these components on the added triples: {names}. "
            "Train again to include them."
        )

    def train_components(self, names: Sequence[str]) -> None:
        """Trains as many of `names` as the budget allows. A resumed run repeats the recorded selection."""
        pending_names = list(names)
        trained_names: list[str] = []
        while pending_names := self._context.checkpoints.get_or_record_decision(
            f"components after {len(trained_names)}", partial(self._select_within_budget, pending_names)
        ):
            name, *pending_names = pending_names
            self._train_component(name, pending_names)
            trained_names.append(name)
            if self._context.poll_interrupt():
                return
        if skipped_names := [name for name in names if name not in trained_names]:
            self._record_skipped(skipped_names)

    def fit_ensemble(self, may_prune: bool) -> dict[str, float]:
        """Fits the ensemble of the components that have weights, and returns their gains."""
        config = self._config.select_components(self._ready_names)
        deadline = self._context.budget.allocate_phase(Phase.ENSEMBLE_FITTING)
        if self._context.is_interrupted:
            deadline = Deadline.create_after(_ENSEMBLE_SECONDS_AFTER_INTERRUPT)
        if deadline.is_expired and len(self._graph.valid) and len(config.components) > 1:
            self._limitations.append(_ENSEMBLE_TIMEOUT)
        fit = fit_ensemble(config, self._weights, self._graph, deadline, may_prune)
        self._config = config.select_components(broadcast_value(fit.components))
        self._weights["ensemble"] = broadcast_arrays(fit.ensemble)
        return fit.gains

    def build_result(self, earlier_limitations: Sequence[str] = ()) -> FitResult[PlusConfig]:
        """Returns the model without the weights of skipped and pruned components."""
        config = self._config
        removed_keys = {
            key
            for name, component in self._components.items()
            if name not in config.components
            for key in component.weight_keys
        }
        weights = store_weights({key: value for key, value in self._weights.items() if key not in removed_keys})
        report = FitReport(
            stop_reason=combine_stop_reasons([stage["stop_reason"] for stage in self._stage_reports]),
            stages=self._stage_reports,
            parts=list(config.components),
            text_encoder=config.text_encoder or "none",
            limitations=[*earlier_limitations, *self._limitations],
        )
        return FitResult(config, weights, report)


def fit_components(
    config: PlusConfig,
    shared_weights: Weights,
    features: GraphFeatures,
    graph: Graph,
    context: FitContext,
    limitations: Sequence[str],
) -> FitResult[PlusConfig]:
    """Trains the components of `config` from their initial weights, and fits and prunes their ensemble.

    Args:
        config: With its `feature_names` and all fields that depend on `features`.
        shared_weights: The model's weights that belong to no component, except for the ensemble.
        features: Of `graph`, with `neighbor_text`.
        graph: Without test triples.
        context: The run's budget, checkpoint store and callbacks.
        limitations: Those that arose before training, for the report.
    """
    run = _EnsembleRun(config, shared_weights, features, graph, None, context)
    run.train_components(config.components)
    gains = run.fit_ensemble(may_prune=True)
    result = run.build_result(limitations)
    return replace(result, report=FitReport(gains=gains) | result.report)


def fine_tune_components(
    resized: FitResult[PlusConfig], old_graph: Graph, graph: Graph, context: FitContext, is_major_change: bool
) -> FitResult[PlusConfig]:
    """Trains the components of a resized model on the triples that `graph` adds to `old_graph`.

    If `is_major_change`, all components train and the ensemble is fitted again. Otherwise only the components that
    memorize triples train, and the ensemble is kept.
    """
    config = resized.config
    features = get_graph_features(resized.weights)
    if is_major_change:
        features = add_neighbor_text(features, graph.train)
    run = _EnsembleRun(config, resized.weights, features, graph, old_graph, context)
    run.train_components(
        [
            name
            for name in config.components
            if is_major_change or load_component(name, config).is_fine_tuned_after_minor_change
        ]
    )
    if is_major_change and len(graph.valid):
        run.fit_ensemble(may_prune=False)
    return run.build_result()
