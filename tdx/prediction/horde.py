"""Many predictions from one stream of transitions."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from tdx._core.vectors import CLIP, Weights
from tdx.envs import FixedPolicy
from tdx.features.active import Active
from tdx.prediction.expected import Expected
from tdx.prediction.questions import Question, compute_question_fields
from tdx.prediction.td import TD
from tdx.protocols import (
    ControlLearner,
    Errors,
    Features,
    Horizon,
    Learner,
    State,
    Task,
    Transition,
)
from tdx.schedules import highest
from tdx.value_functions import (
    StateWithWorkspace,
    Untraced,
    Values,
    get_weights,
    materialize_state,
)


class StackedStates(Values):
    """The learner's state for each question, stacked on `question_axis`."""

    states: State

    question_axis: ClassVar[int] = 0

    def settled(self) -> State:
        return jax.vmap(materialize_state, self.question_axis)(self.states)


class InterleavedStates(StackedStates):
    """One-step `TD` on a table with a column for each question.

    Its rule broadcasts over the columns, so a step accesses one row for each active feature.
    """

    question_axis: ClassVar[int] = -1


class Horde(Learner):
    """Learns many general value functions from one stream, each with its own copy of `learner`.

    A copy receives its question's cumulant as the reward, its discount, and the ratio
    ρ = π(a | s) / b(a | s) of its target policy π to the behaviour policy b. The final state and
    the errors are those of `learner`, with a leading axis of questions.

    A question with a `policy` needs b. It comes from a finite problem's model, or from the
    `target_probability` of transitions whose ratio is always 1.

    Attributes:
        learner: Any prediction learner except `Expected`, which does not learn from the stream.
        questions: One or more `Question`s. Their discounts can be swept, as in
            `"questions.0.gamma"`.

    >>> import tdx
    >>> questions = [Question(), Question(cumulant=lambda t: t.reward**2)]
    >>> log = tdx.Transition([[1.0]], 4, 0, [[0.0]])
    >>> tdx.fit(Horde(tdx.prediction.TD(alpha=0.5), questions), log).weights.tolist()
    [[2.0], [8.0]]

    References:
        Sutton, Modayil, Delp, Degris, Pilarski, White and Precup (2011), Horde: a scalable
        real-time architecture for learning knowledge from unsupervised sensorimotor interaction.
    """

    learner: Learner
    questions: Sequence[Question]

    predicts_return: ClassVar[bool] = False
    uses_observations: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if isinstance(self.questions, list):
            object.__setattr__(self, "questions", tuple(self.questions))

    @property
    def values_actions(self) -> bool:  # type: ignore[override]
        return self.learner.values_actions

    @property
    def fits_in_float64(self) -> bool:  # type: ignore[override]
        return self.learner.fits_in_float64

    @property
    def uses_key(self) -> bool:  # type: ignore[override]
        return self.learner.uses_key

    @property
    def has_episode_work(self) -> bool:
        return self.learner.has_episode_work

    def validate(self) -> None:
        is_excluded = isinstance(self.learner, ControlLearner | Expected | Horde)
        if is_excluded or not isinstance(self.learner, Learner):
            raise ValueError(
                "learner must be a prediction learner other than Expected and Horde, such as "
                f"TD(alpha), not {self.learner!r}."
            )
        has_questions = isinstance(self.questions, tuple) and self.questions
        if not has_questions or not all(isinstance(each, Question) for each in self.questions):
            raise ValueError(
                f"questions must be a list of one or more Questions, not {self.questions!r}."
            )
        for index, question in enumerate(self.questions):
            has_discount = question.gamma is not None or question.continuation is not None
            if has_discount and self.learner.is_differential:
                raise ValueError(
                    f"{type(self.learner).__name__} does not discount, but questions.{index} has a "
                    "gamma or a continuation. Omit both, or use TD."
                )

    def prepare_for(self, horizon: Horizon) -> Self:
        gammas = (horizon.gamma if each.gamma is None else each.gamma for each in self.questions)
        horizon = horizon._replace(gamma=max(highest(gamma, 1) for gamma in gammas))
        if self.has_episode_work:
            # A loop over a stored episode would copy every question's table on each iteration.
            horizon = horizon._replace(steps=math.inf)
        return self.replace(learner=self.learner.prepare_for(horizon))

    def init(self, task: Task, key: Array) -> StateWithWorkspace:
        example = task.get_example(self)
        behaviour = self._find_behaviour_table(task) if self._has_policy else None
        fields = self._compute_fields(example, behaviour)
        question_count = len(fields["reward"])
        _require_leading_axis(task.start, question_count)
        task = task._replace(on_policy=task.on_policy and not self._has_policy)

        def init_learner(fields: dict[str, Array], start: Weights, key: Array) -> State:
            question_task = task._replace(example=example._replace(**fields), start=start)
            return self.learner.init(question_task, key)

        states = jax.vmap(init_learner)(fields, task.start, jax.random.split(key, question_count))
        if self._can_interleave(states, example):
            columns = jax.tree.map(jnp.transpose, states)
            return StateWithWorkspace(InterleavedStates(columns), behaviour)
        return StateWithWorkspace(StackedStates(states), behaviour)

    def update(self, state: StateWithWorkspace, t: Transition) -> tuple[StateWithWorkspace, Errors]:
        fields = self._compute_fields(t, state.workspace)
        if t.key is not None:
            fields["key"] = jax.random.split(t.key, len(fields["reward"]))

        def update_learner(state: State, fields: dict[str, Array]) -> tuple[State, Errors]:
            return self.learner.update(state, t._replace(**fields))

        stacked = state.recorded
        is_interleaved = isinstance(stacked, InterleavedStates)
        update_all = update_learner if is_interleaved else jax.vmap(update_learner)
        states, errors = update_all(stacked.states, fields)
        return state.replace(recorded=stacked.replace(states=states)), errors

    def end_episode(self, state: StateWithWorkspace) -> StateWithWorkspace:
        stacked = state.recorded
        axis = stacked.question_axis
        states = jax.vmap(self.learner.end_episode, axis, axis)(stacked.states)
        return state.replace(recorded=stacked.replace(states=states))

    def predict_values(self, state: State, features: Features) -> Array:
        """Answer every question for one observation.

        Args:
            state: The learner's state, which may be materialized.
            features: The features of the observation.

        Returns:
            Values of shape `(questions,)`, or `(questions, num_actions)` for action values.
        """
        return jax.vmap(features.value)(get_weights(materialize_state(state)))

    @property
    def _has_policy(self) -> bool:
        return any(question.policy is not None for question in self.questions)

    def _can_interleave(self, states: State, example: Transition) -> bool:
        """Return whether `states` can be `InterleavedStates`. A subclass may not broadcast."""
        if type(self.learner) is not TD or self.learner.step_rule is not None:
            return False
        return type(states.weights) is Untraced and type(example.features) is Active

    def _find_behaviour_table(self, task: Task) -> Array | None:
        """Return b by state and action, or `None` if it is the `target_probability`."""
        if task.example.action is not None:
            if task.on_policy and task.example.target_probability is not None:
                return None
            if isinstance(task.env, FixedPolicy):
                raise ValueError(
                    "A Question has a policy, so FixedPolicy's target must be None. Give that "
                    "target to the other questions as their policy."
                )
            if (model := getattr(task.env, "model", None)) is not None:
                return jnp.asarray(model.behaviour, float)
        raise ValueError(
            "A Question with a policy needs the behaviour policy's probability of each action. "
            "In the TimeStep or Transition, set `action`, set `target_probability` to that "
            "probability, and leave `ratio` at 1."
        )

    def _compute_fields(self, t: Transition, behaviour: Array | None) -> dict[str, Array]:
        """Return the transition's fields that differ between questions, stacked on axis 0."""
        probability = t.target_probability
        if behaviour is not None:
            probability = behaviour.at[t.observation, t.action].get(**CLIP)
        parts = [compute_question_fields(question, t, probability) for question in self.questions]
        names = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: jnp.concatenate([part[name] for part in parts]) for name in names}


def _require_leading_axis(start: Weights, question_count: int) -> None:
    for leaf in jax.tree.leaves(start):
        if jnp.shape(leaf)[:1] != (question_count,):
            raise ValueError(
                f"weights must have a leading axis of {question_count} questions, not the shape "
                f"{jnp.shape(leaf)}."
            )
