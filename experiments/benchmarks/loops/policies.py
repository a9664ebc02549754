"""Action selection from action values."""

from typing import Any

import numpy as np

from .primitives import ZERO, draw_uniform, f32, inline, u64


def build_epsilon_greedy(get_value: Any, action_count: int, *, is_greedy: bool = False) -> Any:
    """Return ε-greedy selection, which also returns the action value.

    It breaks ties uniformly if `epsilon` is above 0. With `is_greedy`, that is its only effect.
    """

    @inline
    def select_action(w: Any, buffer: Any, handle: Any, epsilon: Any, counter: Any) -> Any:
        if epsilon > 0 and not is_greedy:
            counter, draw = draw_uniform(counter)
            if draw < epsilon:
                random_action = min(np.int64(draw / epsilon * f32(action_count)), action_count - 1)
                return counter, random_action, get_value(w, buffer, handle, random_action)
        best_action = 0
        best_value = get_value(w, buffer, handle, 0)
        tie_count = 1
        for action in range(1, action_count):
            value = get_value(w, buffer, handle, action)
            if value > best_value:
                best_action = action
                best_value = value
                tie_count = 1
            elif epsilon > 0 and value == best_value:
                counter, draw = draw_uniform(counter)
                tie_count += 1
                best_action = action if draw * f32(tie_count) < 1 else best_action
        return counter, best_action, best_value

    return select_action


def build_boltzmann(get_value: Any, action_count: int, offset: int, temperature: float) -> Any:
    """Return softmax selection, which overwrites `2 * action_count` floats of `w` from `offset`."""
    values_offset = u64(offset)
    totals_offset = u64(offset + action_count)
    inverse_temperature = f32(1 / temperature)

    @inline
    def select_action(w: Any, buffer: Any, handle: Any, epsilon: Any, counter: Any) -> Any:
        max_value = f32(-3e38)
        for action in range(action_count):
            w[values_offset + u64(action)] = get_value(w, buffer, handle, action)
            max_value = max(max_value, w[values_offset + u64(action)])
        total = ZERO
        for action in range(action_count):
            total += np.exp((w[values_offset + u64(action)] - max_value) * inverse_temperature)
            w[totals_offset + u64(action)] = total
        counter, draw = draw_uniform(counter)
        selected = 0
        for action in range(action_count - 1):
            selected += draw * total >= w[totals_offset + u64(action)]
        return counter, selected, w[values_offset + u64(selected)]

    return select_action
