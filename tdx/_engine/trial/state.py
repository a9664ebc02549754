"""The state of one trial, and the predicates on it."""

import enum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from tdx._engine.definition import settings
from tdx._engine.definition.experiment import MAX_STEP_COUNT, Experiment
from tdx._engine.metrics.windows import Window
from tdx.features.moments import RunningMoments
from tdx.features.standardised import replace_moments
from tdx.protocols import FeatureMap, State


class Status(enum.IntEnum):
    """A trial's status. A positive status means that the trial waits at a boundary.

    `boundaries.resume_trial` sets it back to `RUNNING`, or negates it to make it final.
    """

    RUNNING = 0
    DUE = 1
    """A record or an episode's end is due. `-DUE` means that the budget is exhausted."""
    UNFINISHED = 2
    """An episode reached `episode_step_limit`."""
    DIVERGED = 3
    BAD_OBSERVATION = 4
    """An observation or a discount was out of range, or an action was not available."""
    EVALUATING = 5
    """Only used negated, and not final: the trial waits until no trial of its block is running."""


class Trial(NamedTuple):
    """The state that the step loop carries. Fingerprints and checkpoints depend on field order.

    Attributes:
        seed: The two uint32 words of the trial's key.
        is_resetting: Whether the next iteration is a reset.
        next_record_time: The step or episode count at which the current window closes.
        return_compensation: The accumulated rounding error of `episode_return`.
        features: The features of `observation`, or None if each step reads them from a `Matrix`.
        action: The action selected for `observation`, or None without actions.
        windows: The accumulator of each `Metric`.
        sampled_feature_map: The trial's own feature map, if the map is random.
        action_mask: The available actions for `observation`, or None without masks.
        step_discount: The latest `TimeStep.discount`, for an error message, or None.
        observation_moments: The moments that `Standardised` maps read, or None without one.
    """

    seed: Array
    status: Array
    is_resetting: Array
    steps: Array
    episodes: Array
    next_record_time: Array
    episode_length: Array
    episode_return: Array
    return_compensation: Array
    env_state: State
    observation: Any
    features: Any
    action: Array | None
    learner_state: State
    windows: dict[str, Window]
    sampled_feature_map: FeatureMap | None
    action_mask: Array | None = None
    step_discount: Array | None = None
    observation_moments: RunningMoments | None = None


class RecordLog(NamedTuple):
    """A trial's records, which only boundaries write.

    Attributes:
        record_count: The number of records that are complete.
        records: Each variable's windows, stacked on an axis of `timeline.capacity` records.
        basis: The projection basis for `rmspbe`, if it is constant.
    """

    record_count: Array
    records: dict[str, Window]
    basis: Array | None


TrialState = tuple[Trial, RecordLog]


def remove_weak_type(leaf: Any) -> Array:
    """Return a strongly typed array. A Python integer is int32 in both precisions, like actions."""
    leaf = jnp.asarray(leaf)
    if not leaf.weak_type:
        return leaf
    return leaf.astype(jnp.int32 if leaf.dtype.kind == "i" else leaf.dtype)


def cast_like(value: Any, reference: Array) -> Array:
    return jnp.asarray(value, reference.dtype)


def get_metrics[M](experiment: Experiment, metric_type: type[M]) -> dict[str, M]:
    """Return the experiment's `Metric`s or its `Snapshot`s, by name."""
    metrics = experiment.record.everything(experiment.timeline)
    return {name: metric for name, metric in metrics.items() if isinstance(metric, metric_type)}


def get_current_experiment(experiment: Experiment, trial: Trial) -> Experiment:
    """Return the experiment with the trial's feature map, and with its schedules resolved."""
    current = settings.resolve_schedules(experiment, trial.steps, trial.episodes)
    if trial.sampled_feature_map is not None:
        current = current.replace(features=trial.sampled_feature_map)
    if trial.observation_moments is None:
        return current
    return current.replace(features=replace_moments(current.features, trial.observation_moments))


def has_stopped(trial: Trial) -> Array:
    """Return whether the trial has a final status."""
    return (trial.status < 0) & (trial.status != -Status.EVALUATING)


def get_min_step_count(experiment: Experiment) -> int:
    """Return a lower bound on the steps of a trial that does not fail."""
    budgets = experiment.steps, experiment.episodes
    return min(int(budget) for budget in budgets if budget is not None)


def is_step_budget_exhausted(experiment: Experiment, trial: Trial) -> Array:
    return trial.steps == (MAX_STEP_COUNT if experiment.steps is None else int(experiment.steps))


def is_episode_budget_exhausted(experiment: Experiment, trial: Trial) -> Array | bool:
    return experiment.episodes is not None and trial.episodes == int(experiment.episodes)


def is_budget_exhausted(experiment: Experiment, trial: Trial) -> Array:
    has_no_steps = is_step_budget_exhausted(experiment, trial)
    return has_no_steps | is_episode_budget_exhausted(experiment, trial)


def is_window_closed(experiment: Experiment, trial: Trial) -> Array:
    """Return whether the trial is at a record time, or has exhausted the other unit's budget."""
    if experiment.timeline.unit == "episode":
        is_record_time = trial.episodes == trial.next_record_time
        return is_record_time | is_step_budget_exhausted(experiment, trial)
    is_record_time = trial.steps == trial.next_record_time
    return is_record_time | is_episode_budget_exhausted(experiment, trial)
