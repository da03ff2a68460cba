"""Training from initial weights, in two stages: the decoder alone, and then the decoder with its encoder."""

from dataclasses import replace
from functools import partial

from cone_jax.config import ConeConfig, compute_default_epochs
from cone_jax.initialization import add_encoder_weights, disable_encoder, init_decoder_weights
from cone_jax.neighbors import build_neighbor_table
from cone_jax.trainer import Accumulators, ConeTrainer, build_decoder_trainer, build_sampler
from kg_core.data.graph import Graph
from kg_core.evaluation.validation import ValidationSet
from kg_core.family import FitReport
from kg_core.progress import log
from kg_core.scoring.scorer import Weights
from kg_core.training.loop import FitContext, run_stage
from kg_core.training.stage import StageCost, StageSpec, Validator, space_evaluations_by_work
from kg_core.training.trainer import StageResult, StopReason, combine_stop_reasons

_DECODER_TRAINING_WEIGHT = 0.6
_ENCODER_TRAINING_WEIGHT = 0.4
_MIN_DECODER_PLAN_FRACTION = 0.25


def build_stage_spec(
    name: str, trainer: ConeTrainer, validation_set: ValidationSet, step_count: int, *, stops_early: bool
) -> StageSpec:
    """Returns the spec of a stage that reserves no time for later stages.

    Args:
        name: The stage's name in the report and the checkpoints.
        trainer: Provides the work per step, from which evaluations are spaced.
        validation_set: Provides the work per evaluation.
        step_count: The planned number of steps.
        stops_early: Whether validation selects the weights and the budget may shorten the plan. Otherwise the stage
            keeps its last weights.
    """
    scores_per_evaluation = len(validation_set) * validation_set.entity_count if stops_early else 0
    return StageSpec(
        name=name,
        step_count=step_count,
        list_evaluation_steps=partial(
            space_evaluations_by_work,
            scores_per_step=trainer.scores_per_step,
            scores_per_evaluation=scores_per_evaluation,
        ),
        cost=StageCost(scores_per_query=validation_set.entity_count),
        stops_early=stops_early,
        may_shorten=stops_early,
    )


def build_fit_report(stages: list[StageResult]) -> FitReport:
    return FitReport(
        stop_reason=combine_stop_reasons([stage.stop_reason for stage in stages]),
        stages=[stage.build_report() for stage in stages],
    )


def _build_fit_spec(name: str, config: ConeConfig, trainer: ConeTrainer, validation_set: ValidationSet) -> StageSpec:
    epochs = config.epochs or config.max_epochs or compute_default_epochs(config, trainer.steps_per_epoch)
    step_count = epochs * trainer.steps_per_epoch
    return build_stage_spec(name, trainer, validation_set, step_count, stops_early=config.epochs is None)


def _run_decoder_stage(
    config: ConeConfig, graph: Graph, validation_set: ValidationSet, context: FitContext
) -> StageResult:
    """Trains the decoder alone. If `config` has an encoder, the stage reserves time for training it."""
    trainer = build_decoder_trainer(config, graph.train)
    spec = _build_fit_spec("decoder", config.remove_encoder(), trainer, validation_set)
    if config.encoder:
        spec = replace(
            spec,
            cost=replace(spec.cost, training_weight=_DECODER_TRAINING_WEIGHT),
            later_costs=(replace(spec.cost, training_weight=_ENCODER_TRAINING_WEIGHT),),
            min_plan_fraction=_MIN_DECODER_PLAN_FRACTION if config.fallback else 0.0,
        )
    return run_stage(spec, trainer, Validator(validation_set, trainer.bind_scorer), context)


def _fit_with_encoder(
    config: ConeConfig, graph: Graph, validation_set: ValidationSet, context: FitContext
) -> tuple[Weights, FitReport]:
    """Runs the optional decoder stage and the encoder stage, and disables an encoder that has no best step."""
    neighbors, word_vocabulary = build_neighbor_table(config, graph)
    pretraining = _run_decoder_stage(config, graph, validation_set, context) if config.pretrain else None
    decoder_weights = pretraining.weights["weights"] if pretraining else init_decoder_weights(config)
    weights = add_encoder_weights(config, decoder_weights, neighbors, graph.train, word_vocabulary)

    limitations = []
    uses_encoder = False
    if pretraining and pretraining.stop_reason in (StopReason.NON_FINITE_LOSS, StopReason.INTERRUPTED):
        stages = [pretraining]
    elif pretraining and pretraining.preempts_later_stages:
        stages = [replace(pretraining, stop_reason=StopReason.TIME_LIMIT)]
        limitations.append(
            f"The model scores as {config.decoder} alone, because --minutes left no time to train its encoder. "
            "Train again with a higher --minutes, or without it."
        )
    else:
        accumulators: Accumulators = dict(pretraining.weights["accumulators"]) if pretraining else {}
        if pretraining and word_vocabulary is None:
            # An entity's neighbor embedding starts with the step size of its pretrained embedding.
            accumulators["neighbor"] = accumulators["entity"]
        trainer = ConeTrainer(config, build_sampler(config, graph.train), weights, neighbors, accumulators)
        spec = _build_fit_spec("encoder", config, trainer, validation_set)
        if pretraining and config.fallback:
            spec = replace(spec, initial_metric=pretraining.best_metric)
        result = run_stage(spec, trainer, Validator(validation_set, trainer.bind_scorer), context)
        stages = [pretraining, result] if pretraining else [result]
        uses_encoder = result.best_step > 0
        weights = weights | result.weights["weights"]
    if not uses_encoder:
        log.info("The encoder has not improved on the decoder, so it is disabled.")
        weights = disable_encoder(weights)
    return weights, build_fit_report(stages) | FitReport(limitations=limitations, uses_encoder=uses_encoder)


def fit_weights(config: ConeConfig, graph: Graph, context: FitContext) -> tuple[Weights, FitReport]:
    """Runs the model's stages, and returns its weights as host arrays with their report."""
    validation_set = ValidationSet(graph)
    if config.encoder:
        return _fit_with_encoder(config, graph, validation_set, context)
    result = _run_decoder_stage(config, graph, validation_set, context)
    return result.weights["weights"], build_fit_report([result]) | FitReport(limitations=[])
