"""Checks of individual methods: purity, gradients and dtypes."""

import contextlib
import functools
import random
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tdx._core import prng
from tdx._core.vectors import is_linear
from tdx._engine.definition.experiment import Experiment
from tdx._engine.definition.signature import apply_defaults, build_signature
from tdx._engine.trial import validation
from tdx.control import ActorCritic
from tdx.features.actor_critic import ActorCriticFeatures, split_actor_critic
from tdx.protocols import ControlLearner, Task
from tdx.testing._assertions import COMPONENT_ERRORS, get_class_name, require_condition
from tdx.testing._fixtures import NoOpLearner, create_initial_trial
from tdx.testing._warnings import collect_warnings


def check_methods(experiment: Experiment) -> None:
    current, task, trial = create_initial_trial(experiment)
    learner = current.learner
    step_key = prng.wrap_key_words(trial.seed)
    init_key = jax.random.key(0)
    _check_purity(current.env, "reset", step_key)
    _check_purity(current.env, "step", trial.env_state, trial.action, step_key)
    if trial.action_mask is not None:
        _check_purity(current.env, "get_action_mask", trial.env_state)
    _check_purity(task.features, "__call__", trial.observation)
    features = task.example.features
    if not isinstance(learner, NoOpLearner):
        _check_features(task, features, trial.action)
    # An actor-critic's bonus has no action values, and is checked as part of its update.
    bonus = None if isinstance(learner, ActorCritic) else getattr(learner, "bonus", None)
    if bonus is not None:
        bonus_state = _check_purity(bonus, "init", init_key, task=task)
        shape = np.shape(_check_purity(bonus, "values", bonus_state, features))
        require_condition(
            shape == (task.num_actions,),
            f"{get_class_name(bonus)}.values must return one value for each action, with the "
            f"shape {(task.num_actions,)}, not {shape}.",
        )
    _check_purity(learner, "init", init_key, task=task)
    _check_purity(learner, "update", trial.learner_state, task.example)
    _check_purity(learner, "end_episode", trial.learner_state)
    if isinstance(learner, ControlLearner):
        options: Any = {} if trial.action_mask is None else {"action_mask": trial.action_mask}
        _check_purity(learner, "act", trial.learner_state, features, step_key, **options)
    if isinstance(learner, NoOpLearner):
        return
    for message in collect_warnings(learner, task, trial.learner_state):
        warnings.warn(message, stacklevel=3)


def _check_purity(
    component: Any, method_name: str, *arguments: Any, task: Task | None = None, **options: Any
) -> Any:
    """Require that repeated traces of a method give one program. Return its result's shapes.

    `task`, if given, is the method's first argument. It and the keyword `options` are not traced.
    """
    name = f"{get_class_name(component)}.{method_name}"
    method = getattr(component, method_name)
    if task is not None:
        method = functools.partial(method, task)

    def call_method(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        result = method(*arguments, **options)
        is_unchanged = list(map(id, leaves)) == list(map(id, jax.tree.leaves(arguments)))
        require_condition(is_unchanged, f"{name} changes its argument in place. Return a new one.")
        return result

    initial_rng_state = _format_global_rng_state()
    # Each partial is a new function, which bypasses JAX's trace cache.
    programs = {
        jax.jit(functools.partial(call_method)).lower(*arguments).as_text() for _ in range(3)
    }
    require_condition(
        len(programs) == 1 and _format_global_rng_state() == initial_rng_state,
        f"{name} is not pure: it, or a function that it calls, differs between calls with the same "
        "arguments. It is traced once, so sample with the key and keep mutable data in the state.",
    )
    return jax.eval_shape(call_method, *arguments)


def _format_global_rng_state() -> str:
    return repr((random.getstate(), np.random.get_state()))


def _check_features(task: Task, features: Any, action: Any) -> None:
    if isinstance(features, ActorCriticFeatures):
        actor_map, critic_map = split_actor_critic(task.features)
        _check_gradient(task._replace(features=critic_map, num_actions=None), features.critic, None)
        if task.action_spec is None:
            _check_gradient(task._replace(features=actor_map), features.actor, action)
    else:
        _check_gradient(task, features, action if task.action_spec is None else None)


def _check_gradient(task: Task, features: Any, action: Any) -> None:
    """Require that `add` changes `value` by `amount` times the gradient's squared norm."""
    weights = task.weights(jax.random.key(0), 0.0)
    gradient = jax.grad(lambda weights: features.value(weights, action))(weights)
    squared_norms = [sum(float(jnp.sum(leaf**2)) for leaf in jax.tree.leaves(gradient))]
    # Weights may be stored in another form, such as sums. The features then define φ·φ.
    with contextlib.suppress(*COMPONENT_ERRORS):
        squared_norms.append(float(features.squared_norm()))

    def compute_value(amount: float) -> Any:
        return features.value(features.add(weights, amount, action), action)

    if is_linear(features):
        amount = 0.01 / max(*squared_norms, 1e-6)
        slope = float(compute_value(amount) - features.value(weights, action)) / amount
    else:  # Curvature, as in layer normalisation, would distort a finite difference.
        slope = float(jax.grad(compute_value)(0.0))
    require_condition(
        np.isclose(slope, squared_norms, rtol=0.05).any(),
        f"{get_class_name(features)}.add does not follow the gradient of its value: an amount of 1 "
        f"changes the value by {slope:.4g}, but should change it by {squared_norms[0]:.4g}.",
    )


def check_float64(experiment: Experiment) -> None:
    """Require that every floating-point state is float64. JAX's 64-bit mode must be enabled."""
    signature, _ = build_signature(apply_defaults(experiment), {})
    trial, _ = validation.check_signature(signature)
    env_name = get_class_name(experiment.env)
    states = {
        f"{env_name}'s state": trial.env_state,
        f"{env_name}'s observation": trial.observation,
        f"{get_class_name(experiment.learner)}'s state": trial.learner_state,
    }
    for subject, state in states.items():
        for path, leaf in jax.tree.leaves_with_path(state):
            require_condition(
                not jnp.issubdtype(leaf.dtype, jnp.floating) or leaf.dtype == np.float64,
                f"With float64 enabled, {subject}{jax.tree_util.keystr(path)} is {leaf.dtype}. "
                "Use the dtype `float`, which follows JAX's 64-bit mode.",
            )
