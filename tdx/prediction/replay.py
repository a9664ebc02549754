"""Experience replay for a one-step prediction learner."""

from typing import Any

from jax import Array

from tdx._compiler.dataflow import select_used_inputs
from tdx._core.component import require_count, static
from tdx.prediction.training_parts import ReplayMemory
from tdx.prediction.wrapper import LearnerWrapper, fold_in_key, isolate_transition
from tdx.protocols import Errors, State, Task, Transition
from tdx.value_functions import StateWithWorkspace


class Replay(LearnerWrapper):
    """Experience replay: after each transition, also learns from stored transitions.

    They are sampled uniformly, with replacement, and can include the newest one. The final state
    is that of `learner`.

    Attributes:
        learner: A one-step prediction learner. Its `lam` must be 0, it must not define
            `end_episode`, and it cannot be `EmphaticTD`.
        capacity: The number of most recent transitions that are stored, at least 1.
        replays: The number of replayed updates per transition, at least 0.

    >>> import tdx
    >>> log = tdx.Transition([[1.0]], 1, 0, [[0.0]])
    >>> tdx.fit(Replay(tdx.prediction.TD(alpha=0.5), replays=2), log).weights.tolist()
    [0.875]

    References:
        Lin (1992), Self-improving reactive agents based on reinforcement learning, planning and
        teaching.
    """

    capacity: int = static(default=1000)
    replays: int = static(default=4)

    def validate(self) -> None:
        super().validate()
        require_count("capacity", self.capacity, 1)
        require_count("replays", self.replays, 0)

    def init(self, task: Task, key: Array) -> StateWithWorkspace:
        learner_state = self.learner.init(task, key)
        fields = self._select_used_fields(learner_state, task.get_example(self))
        memory = ReplayMemory.create_empty(fields, self.capacity, key)
        return StateWithWorkspace(learner_state, memory)

    def update(self, state: StateWithWorkspace, t: Transition) -> tuple[StateWithWorkspace, Errors]:
        t = isolate_transition(t)
        memory = state.workspace.append(t, self.capacity)
        learner_state, errors = self.learner.update(state.recorded, fold_in_key(t, 0))
        indices = memory.sample_indices(self.replays, self.capacity)
        for replay_number, index in enumerate(indices, start=1):
            replayed = t._replace(**memory.read(index))
            learner_state, _ = self.learner.update(
                learner_state, fold_in_key(replayed, replay_number)
            )
        return StateWithWorkspace(learner_state, memory), errors

    def _select_used_fields(self, learner_state: State, t: Transition) -> dict[str, Any]:
        """Return the fields of `t` that `learner` uses. Storing all would double a step's time."""

        def update_learner(fields: dict[str, Any]) -> tuple[State, Errors]:
            transition = Transition(**fields)._replace(key=t.key)
            return self.learner.update(learner_state, isolate_transition(transition))

        return select_used_inputs(update_learner, t._asdict() | {"key": None})
