"""Stops a trial whose validation metric is below those of earlier trials."""

from math import ceil

import optuna

from kg_core.training.callbacks import Callback, EvaluationMetrics

_PRUNING_STEPS_PER_STAGE = 10
_OFFSETS_ATTRIBUTE = "stage_offsets"


def _get_or_assign_offset(study: optuna.Study, stage_name: str) -> int:
    """Returns the pruning step at which a stage starts in every trial. A new stage follows all steps in use."""
    offsets = study.user_attrs.get(_OFFSETS_ATTRIBUTE, {})
    if stage_name not in offsets:
        end_steps = [offset + _PRUNING_STEPS_PER_STAGE for offset in offsets.values()]
        end_steps += [trial.last_step or 0 for trial in study.get_trials(deepcopy=False)]
        offsets = offsets | {stage_name: max(end_steps)}
        study.set_user_attr(_OFFSETS_ATTRIBUTE, offsets)
    return offsets[stage_name]


class PruningCallback(Callback):
    """Reports each validation metric to Optuna, and raises `optuna.TrialPruned` if the pruner rejects the trial.

    A pruning step denotes the same stage and the same fraction of its plan in every trial, although trials may differ
    in their stages and step counts.
    """

    def __init__(self, trial: optuna.Trial) -> None:
        self._trial = trial
        self._last_step = -1

    def on_evaluation(self, metrics: EvaluationMetrics) -> None:
        if metrics.valid_metric is None:
            return
        offset = _get_or_assign_offset(self._trial.study, metrics.stage)
        step = offset + ceil(_PRUNING_STEPS_PER_STAGE * metrics.step / metrics.total_steps)
        if step > self._last_step:
            self._trial.report(metrics.valid_metric, step)
            self._last_step = step
            if self._trial.should_prune():
                raise optuna.TrialPruned
