"""A trial's initial state, and one iteration.

An iteration is a transition or a reset, so it selects one action. A trial that reaches a boundary,
such as a record time, waits. The block's loop then processes all waiting trials together.
"""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from tdx._compiler.guards import call_guarded, mask_inactive_key
from tdx._compiler.predication import select_tree, update_if
from tdx._core import prng
from tdx._core.vectors import compensated_add
from tdx._engine.definition import settings
from tdx._engine.definition.experiment import Experiment
from tdx._engine.metrics.inputs import Step
from tdx._engine.metrics.recording import Metric
from tdx._engine.metrics.windows import add_sample
from tdx._engine.trial.action_masks import is_action_available, read_action_mask
from tdx._engine.trial.actions import cast_action, clip_action, create_example_action
from tdx._engine.trial.divergence import is_error_bounded
from tdx._engine.trial.episodes import (
    add_observations,
    add_update_key,
    cast_env_output,
    is_truncated,
    reset_environment,
)
from tdx._engine.trial.observation_moments import add_observation, create_moments
from tdx._engine.trial.state import (
    Status,
    Trial,
    cast_like,
    get_current_experiment,
    get_metrics,
    is_window_closed,
    remove_weak_type,
)
from tdx.features.standardised import replace_moments
from tdx.features.states import has_long_rows
from tdx.protocols import (
    BatchLearner,
    ControlLearner,
    Errors,
    Learner,
    State,
    Task,
    TimeStep,
    Transition,
)
from tdx.protocols.action_masks import select_action
from tdx.value_functions import materialize_state


def build_task(current: Experiment, num_actions: int | None, seed: Array) -> Task:
    """Return the argument of `learner.init`. The schedules of `current` must be resolved."""
    return _build_task_and_timestep(current, num_actions, seed)[0]


def _build_task_and_timestep(
    current: Experiment, num_actions: int | None, seed: Array
) -> tuple[Task, TimeStep]:
    assert current.features is not None
    feature_map = current.features.draw(prng.derive_initial_key(seed, "features"))
    key = prng.wrap_key_words(seed)
    action = create_example_action(current.env, num_actions)
    env_state, observation = jax.tree.map(remove_weak_type, current.env.reset(key))
    next_state, timestep = current.env.step(env_state, action, key)
    timestep = timestep._replace(action_mask=read_action_mask(current.env, next_state, timestep))
    features = feature_map(observation)
    example = _build_transition(current, timestep, features, features, action)
    example = example._replace(
        next_action=action if _acts_before_update(current.learner) else None,
        action_mask=read_action_mask(current.env, env_state),
    )
    example = add_observations(example, current.learner, observation, observation, timestep.events)
    task = Task(
        feature_map,
        num_actions,
        current.env.initial_value,
        example=add_update_key(example, current.learner, key),
        on_policy=isinstance(timestep.ratio, int | float) and timestep.ratio == 1,
        env=current.env,
        gamma=current.discount,
        action_spec=current.env.action_spec,
    )
    return task, timestep


def _build_transition(
    current: Experiment, timestep: TimeStep, features: Any, next_features: Any, action: Any
) -> Transition:
    timestep = timestep if action is None else timestep._replace(action=action)
    return Transition.of(timestep, features, next_features, gamma=current.discount)


def _acts_before_update(learner: Learner) -> bool:
    return isinstance(learner, ControlLearner) and learner.chooses_first


def create_trial(experiment: Experiment, num_actions: int | None, seed: Array) -> Trial:
    """Return a trial whose first iteration is a reset. It has no metric windows yet."""
    zero = jnp.int32(0)
    current = settings.resolve_schedules(experiment, zero, zero)
    task, timestep = _build_task_and_timestep(current, num_actions, seed)
    env_state, observation = reset_environment(current.env, seed, zero)
    trial = Trial(
        seed=seed,
        status=zero,
        is_resetting=jnp.bool_(True),
        steps=zero,
        episodes=zero,
        next_record_time=jnp.int32(experiment.timeline.every),
        episode_length=zero,
        episode_return=jnp.zeros((), float),
        return_compensation=jnp.zeros((), float),
        env_state=env_state,
        observation=observation,
        features=None if has_long_rows(task.features) else task.example.features,
        action=create_example_action(current.env, None) if num_actions is None else zero,
        learner_state=current.learner.init(task, prng.derive_initial_key(seed)),
        windows={},
        sampled_feature_map=None if task.features is current.features else task.features,
        action_mask=task.example.action_mask,
        step_discount=None if timestep.discount is None else jnp.ones((), float),
        observation_moments=create_moments(task.features, observation),
    )
    return jax.tree.map(remove_weak_type, trial)


def run_iteration(experiment: Experiment, trial: Trial, word: Array | None = None) -> Trial:
    """Step the trial and update its metric windows. A trial that is not running is unchanged."""
    next_trial, step = step_trial(experiment, trial, word=word)
    windows = {}
    for name, metric in get_metrics(experiment, Metric).items():
        is_stepping = ~trial.is_resetting
        mask: Array | bool = True
        if metric.where:
            mask = jnp.asarray(_call_if_running(trial, is_stepping, metric.where, step), bool)
        is_included = is_stepping & mask
        sample = jnp.asarray(_call_if_running(trial, is_included, metric.function, step))
        window = add_sample(metric.reduce, trial.windows[name], sample)
        windows[name] = select_tree(is_included, window, trial.windows[name])
    # Each write to the learner's state is already predicated.
    idle_trial = trial._replace(learner_state=next_trial.learner_state)
    is_running = trial.status == Status.RUNNING
    return select_tree(is_running, next_trial._replace(windows=windows), idle_trial)


def _call_if_running[T](
    trial: Trial, condition: Any, function: Callable[..., T], *arguments: Any
) -> T:
    """Call user code, whose result is discarded unless the trial is running and `condition`."""
    return call_guarded(
        lambda: (trial.status == Status.RUNNING) & condition, lambda: function(*arguments)
    )


def step_trial(
    experiment: Experiment, trial: Trial, apply_update: Any = update_if, word: Array | None = None
) -> tuple[Trial, Step]:
    """Compute a transition and a reset, and select by `trial.is_resetting`.

    `apply_update` applies the learner's update, and has the signature of `update_if`. `word` is
    passed to `prng.derive_iteration_keys`.
    """
    current = get_current_experiment(experiment, trial)
    env = current.env
    learner = current.learner
    assert current.features is not None
    is_resetting = trial.is_resetting
    is_stepping = ~is_resetting
    env_key, learner_key = prng.derive_iteration_keys(trial.seed, trial.steps, is_resetting, word)

    env_action = clip_action(env.action_spec, trial.action)
    env_state, timestep = _call_if_running(
        trial, is_stepping, env.step, trial.env_state, env_action, env_key
    )
    step_output = cast_env_output(env_state, timestep.observation, trial)
    reset_key = mask_inactive_key(is_resetting, env_key)
    reset_output = _call_if_running(trial, is_resetting, env.reset, reset_key)
    env_state, observation = select_tree(is_resetting, reset_output, step_output)
    feature_map = current.features
    if trial.observation_moments is not None:
        trial = add_observation(trial, observation, timestep.terminated)
        feature_map = replace_moments(feature_map, trial.observation_moments)
    features = _call_if_running(trial, True, feature_map, observation)
    action_mask = _select_action_mask(env, trial, reset_output[0], step_output[0], timestep)

    reward = jnp.asarray(timestep.reward, float)
    episode_length = jnp.where(is_resetting, 0, trial.episode_length + 1)
    terminated = is_stepping & jnp.asarray(timestep.terminated, bool)
    truncated = is_truncated(timestep, episode_length, env.time_limit) & (is_stepping & ~terminated)
    is_last = terminated | truncated

    def select_next_action(learner_state: State) -> Array | None:
        if not isinstance(learner, ControlLearner):
            return None
        # After a termination the action is not used, and its value is discounted by 0.
        action = call_guarded(
            lambda: (trial.status == Status.RUNNING) & ~terminated,
            lambda: select_action(learner, learner_state, features, learner_key, action_mask),
        )
        return cast_action(env.action_spec, action)

    action = select_next_action(trial.learner_state) if _acts_before_update(learner) else None
    timestep = timestep._replace(
        terminated=terminated, truncated=truncated, action_mask=action_mask
    )
    is_carried = trial.features is not None
    old_features = trial.features if is_carried else feature_map(trial.observation)
    transition = _build_transition(current, timestep, old_features, features, trial.action)
    transition = transition._replace(next_action=action, action_mask=trial.action_mask)
    transition = add_update_key(transition, learner, learner_key)
    transition = add_observations(
        transition, learner, trial.observation, observation, timestep.events
    )
    should_update = is_stepping & (trial.status == Status.RUNNING)
    update = cast(BatchLearner, learner).observe if learner.has_batch_work else learner.update
    learner_state, errors = apply_update(
        should_update, lambda state: update(state, transition), trial.learner_state
    )
    if not _acts_before_update(learner):
        action = select_next_action(learner_state)

    episode_return, compensation = compensated_add(
        trial.episode_return, trial.return_compensation, reward
    )
    next_trial = trial._replace(
        is_resetting=is_last,
        steps=trial.steps + is_stepping,
        episodes=trial.episodes + is_last,
        episode_length=episode_length,
        episode_return=jnp.where(is_resetting, 0, episode_return),
        return_compensation=jnp.where(is_resetting, 0, compensation),
        env_state=env_state,
        observation=observation,
        features=features if is_carried else None,
        action=action,
        learner_state=learner_state,
        action_mask=action_mask,
    )
    if timestep.discount is not None:
        step_discount = jnp.where(
            is_resetting | terminated, 1, jnp.asarray(timestep.discount, float)
        )
        next_trial = next_trial._replace(step_discount=step_discount)
    status = _compute_status(current, next_trial, errors, is_resetting, terminated)
    step = Step(
        observation=trial.observation,
        action=env_action,
        reward=reward,
        next_observation=observation,
        terminated=terminated,
        truncated=truncated,
        events=timestep.events,
        errors=errors,
        episode_return=episode_return,
        episode_length=episode_length,
        learner_state=materialize_state(learner_state),
        experiment=current,
    )
    return next_trial._replace(status=status), step


def _select_action_mask(
    env: Any, trial: Trial, reset_state: State, step_state: State, timestep: TimeStep
) -> Array | None:
    """Return the mask of the state that this iteration reaches."""
    if trial.action_mask is None:
        return None
    is_resetting = trial.is_resetting
    reset_state = jax.tree.map(cast_like, reset_state, trial.env_state)
    reset_mask = _call_if_running(trial, is_resetting, read_action_mask, env, reset_state)
    step_mask = _call_if_running(trial, ~is_resetting, read_action_mask, env, step_state, timestep)
    return select_tree(is_resetting, reset_mask, step_mask)


def _compute_status(
    current: Experiment, trial: Trial, errors: Errors, was_reset: Array, terminated: Array
) -> Array:
    """Return the status of `trial` after an iteration. Later conditions take precedence."""
    assert current.features is not None
    is_last = trial.is_resetting
    status = jnp.int32(Status.RUNNING)
    if current.steps is None and current.env.time_limit is None:
        is_too_long = ~is_last & (trial.episode_length >= current.episode_step_limit)
        status = jnp.where(is_too_long, Status.UNFINISHED, status)
    is_due = is_window_closed(current, trial) | (is_last & current.learner.has_episode_work)
    if current.learner.has_batch_work:
        is_due |= cast(BatchLearner, current.learner).is_batch_due(trial.learner_state)
    status = jnp.maximum(status, is_due.astype(jnp.int32))
    for error in errors.values():
        is_bounded = is_error_bounded(error, current.divergence_bound)
        status = jnp.where(is_bounded | was_reset, status, Status.DIVERGED)
    if current.env.action_spec is not None and trial.action is not None:
        status = jnp.where(terminated | jnp.isfinite(trial.action).all(), status, Status.DIVERGED)
    is_valid_observation = current.features.accepts(trial.observation)
    is_in_range = is_valid_observation & _is_valid_action(current.env, trial.action)
    if trial.action_mask is not None:
        is_in_range &= is_action_available(trial.action_mask, trial.action)
    if trial.step_discount is not None:
        is_in_range &= (trial.step_discount >= 0) & (trial.step_discount <= 1)
    return jnp.where(terminated | is_in_range, status, Status.BAD_OBSERVATION)


def _is_valid_action(env: Any, action: Array | None) -> Any:
    if action is None or env.action_spec is not None:
        return True
    return action.astype(jnp.uint32) < jnp.uint32(env.num_actions)
