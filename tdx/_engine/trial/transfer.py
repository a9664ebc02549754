"""Starts a new trial's learner from the final state of another trial, which is materialized.

The parts of a state are its `Values`, and the arrays outside them. A workspace is never recorded,
so it always restarts, as does the trace inside `Values`.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tdx import prediction
from tdx._core import prng
from tdx._engine.definition import settings
from tdx._engine.definition.experiment import Experiment
from tdx._engine.trial.iteration import build_task
from tdx._engine.trial.outcome import format_leaf_path, name_final_leaf
from tdx._engine.trial.state import remove_weak_type
from tdx.prediction.horde import StackedStates
from tdx.prediction.optimisation import OptimisedLearner
from tdx.protocols import State, Task
from tdx.value_functions import StateWithWorkspace, Values, materialize_state

_TRANSIENT_FIELDS = {"trace", "memory"}
"""Arrays in these fields are traces, other state of one episode, or adaptive step sizes."""

_KeyPath = tuple[Any, ...]


def is_averaging(learner: Any) -> bool:
    """Whether the weights are computed from sums or counts, which new data would dominate."""
    if isinstance(learner, prediction.Replay | prediction.Horde):
        return is_averaging(learner.learner)
    if isinstance(learner, prediction.GradientMC | prediction.OfflineLambdaReturn):
        return learner.alpha is None
    if isinstance(learner, prediction.TD):
        return isinstance(learner.step_rule, prediction.PerState | prediction.GeorgePowell)
    return isinstance(learner, prediction.LSTD | prediction.RecursiveLSTD | prediction.LSPE)


def _map_parts(
    function: Callable[[_KeyPath, Any], Any], state: State, path: _KeyPath = ()
) -> State:
    """Replace each part by `function(path, part)`, with its path in the materialized state."""

    def visit_node(subpath: _KeyPath, node: Any) -> Any:
        if isinstance(node, StateWithWorkspace):
            return node.replace(recorded=_map_parts(function, node.recorded, path + subpath))
        return function(path + subpath, node)

    return jax.tree.map_with_path(visit_node, state, is_leaf=lambda node: isinstance(node, Values))


def _is_transferable(path: _KeyPath, part: Any) -> bool:
    if isinstance(part, Values):
        return True
    is_transient = any(format_leaf_path([key]) in _TRANSIENT_FIELDS for key in path)
    return not (is_transient or jnp.issubdtype(part.dtype, jax.dtypes.prng_key))


def _is_stacked(state: State) -> bool:
    """Return whether `state` is a `Horde`'s, which has its learner's state for each question."""
    return isinstance(state, StateWithWorkspace) and isinstance(state.recorded, StackedStates)


def list_transferable_arrays(state: State) -> dict[str, dict[str, Array]]:
    """Return the arrays that another trial can replace, by top-level field and variable name."""
    if _is_stacked(state):
        stacked = state.recorded
        return jax.vmap(list_transferable_arrays, stacked.question_axis)(stacked.states)
    arrays: dict[str, dict[str, Array]] = {}

    def collect_arrays(path: _KeyPath, part: Any) -> Any:
        if _is_transferable(path, part):
            for subpath, leaf in jax.tree.leaves_with_path(materialize_state(part)):
                field = format_leaf_path((path + subpath)[:1])
                arrays.setdefault(field, {})[name_final_leaf(path + subpath)] = leaf
        return part

    _map_parts(collect_arrays, state)
    return arrays


def create_learner_state(
    experiment: Experiment, num_actions: int | None, seed: Array, arrays: Mapping[str, Array]
) -> State:
    """Return a new trial's learner state, with the parts that `arrays` has by variable name."""
    current = settings.resolve_schedules(experiment, jnp.int32(0), jnp.int32(0))
    task = build_task(current, num_actions, seed)
    key = prng.derive_initial_key(seed)

    # From `start`, `init` also sets what is derived from the weights, such as a second estimate.
    state = jax.eval_shape(lambda: materialize_state(current.learner.init(task, key)))
    weights = state.get("weights") if isinstance(state, dict) else getattr(state, "weights", None)
    is_horde = isinstance(current.learner, prediction.Horde)
    if weights is not None and (is_horde or _has_task_layout(weights, task, key)):
        path = (jax.tree_util.GetAttrKey("weights"),)
        task = task._replace(start=_select_arrays(arrays, path, weights))

    def replace_part(arrays: Mapping[str, Array], path: _KeyPath, part: Any) -> Any:
        if (source := _select_arrays(arrays, path, part)) is None:
            return part
        if not isinstance(part, Values):
            return source
        if type(part).starting_at is not Values.starting_at:
            return part.starting_at(source)
        if task.start is None or format_leaf_path(path) != "weights":
            raise ValueError(
                f"initial_state cannot set {name_final_leaf(path)} of "
                f"{type(current.learner).__name__}. Define {type(part).__name__}.starting_at."
            )
        return part

    def replace_parts(arrays: Mapping[str, Array], state: State) -> State:
        state = _map_parts(functools.partial(replace_part, arrays), state)
        learner = current.learner
        return learner.reset_target(state) if isinstance(learner, OptimisedLearner) else state

    state = jax.tree.map(remove_weak_type, current.learner.init(task, key))
    if not _is_stacked(state):
        return replace_parts(arrays, state)
    stacked = state.recorded
    axis = stacked.question_axis
    states = jax.vmap(replace_parts, (0, axis), axis)(dict(arrays), stacked.states)
    return state.replace(recorded=stacked.replace(states=states))


def _select_arrays(arrays: Mapping[str, Array], path: _KeyPath, part: Any) -> Any:
    """Return the materialized form of `part` from `arrays`, or None if they lack it."""
    template = jax.eval_shape(materialize_state, part)
    names = jax.tree.map_with_path(lambda subpath, _: name_final_leaf(path + subpath), template)
    has_arrays = all(name in arrays for name in jax.tree.leaves(names))
    return jax.tree.map(arrays.__getitem__, names) if has_arrays else None


def _has_task_layout(weights: Any, task: Task, key: Array) -> bool:
    """Return whether `weights` has the shapes of weights that `task` creates."""
    layouts = jax.eval_shape(lambda: (task.weights(key, 0.0), task.singles(key, 0.0)))
    shapes, *task_shapes = jax.tree.map(lambda leaf: leaf.shape, (weights, *layouts))
    return shapes in task_shapes
