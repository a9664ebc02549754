"""The loop over a trial's steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

import tdx

from .envs import NumbaEnv
from .features import Encoder, build_value_reader
from .policies import build_epsilon_greedy
from .primitives import EPSILON, ZERO, f32, u64
from .rules import Rule, Transition

# Without reference counting, passing arrays to the inlined functions costs nothing.
_compile_loop: Any = numba.njit(fastmath=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]


class TrialResult(NamedTuple):
    episode_count: int
    weights: np.ndarray
    td_errors: np.ndarray
    evaluation_returns: np.ndarray


type TrialFunction = Callable[[int, int], TrialResult]
"""`run_trial(seed, step_count)`."""


def _compile_evaluation(
    env: NumbaEnv, encoder: Encoder, get_value: Any, episode_count: int, step_limit: int
) -> Any:
    """Return a function that gives the mean return of greedy episodes."""
    reset, step, *_ = env
    encode = encoder.encode
    select_action = build_epsilon_greedy(get_value, env.action_count, is_greedy=True)

    @_compile_loop
    def evaluate_policy(data: Any, buffer: Any, w: Any, counter: Any) -> Any:
        total = ZERO
        for _ in range(episode_count):
            counter, state = reset(data, counter)
            for _ in range(step_limit):
                handle = encode(buffer, state, u64(0))
                counter, action, _ = select_action(w, buffer, handle, EPSILON, counter)
                counter, state, reward, _, terminated = step(data, state, action, counter)
                total += reward
                if terminated:
                    break
        return total / f32(episode_count)

    return evaluate_policy


def compile_trial(
    env: NumbaEnv,
    encoder: Encoder,
    rule: Rule,
    *,
    greedy_target: bool,
    record_every_step: bool,
    evaluation: tdx.Evaluation | None = None,
) -> TrialFunction:
    """Inline the three parts into one loop.

    With `greedy_target`, the target selects with ε = 0, and the next action follows the update.
    Training starts a new episode after each evaluation.
    """
    reset, step, gamma, time_limit, action_count, env_data, is_random = env
    encode = encoder.encode
    update = rule.update
    slot_mask = u64(rule.slot_count - 1)
    get_value = rule.get_value or build_value_reader(encoder)
    select_action = rule.select_action or build_epsilon_greedy(get_value, action_count)
    target_epsilon = ZERO if greedy_target else EPSILON

    @_compile_loop
    def run_loop(
        data: Any, buffer: Any, w: Any, ints: Any, td_errors: Any, step_count: int, seed: Any
    ) -> int:
        episode_count = 0
        step_index = 0
        slot = u64(0)
        counter = seed
        while step_index < step_count:
            counter, state = reset(data, counter)
            slot = (slot + u64(1)) & slot_mask
            action = 0
            time = 0
            last = False
            handle = encode(buffer, state, slot)
            if action_count > 1:
                counter, action, _ = select_action(w, buffer, handle, EPSILON, counter)
            while not last and step_index < step_count:
                counter, state, reward, ratio, terminated = step(data, state, action, counter)
                slot = (slot + u64(1)) & slot_mask
                time += 1
                next_handle = encode(buffer, state, slot)
                last = terminated or time == time_limit
                if action_count > 1:
                    counter, next_action, next_value = select_action(
                        w, buffer, next_handle, target_epsilon, counter
                    )
                else:
                    next_action = 0
                    next_value = get_value(w, buffer, next_handle, 0)
                discount = ZERO if terminated else gamma
                target = reward + discount * next_value
                transition = Transition(
                    handle,
                    action,
                    next_handle,
                    next_action,
                    reward,
                    discount,
                    ratio,
                    target,
                    last,
                    time,
                )
                td_error = update(w, buffer, ints, transition)
                if record_every_step:
                    td_errors[u64(step_index)] = td_error
                if greedy_target:
                    counter, next_action, _ = select_action(
                        w, buffer, next_handle, EPSILON, counter
                    )
                handle = next_handle
                action = next_action
                step_index += 1
            episode_count += last
        return episode_count

    if evaluation is not None:
        interval = evaluation.every
        evaluate_policy = _compile_evaluation(
            env, encoder, get_value, evaluation.episodes, evaluation.step_limit or time_limit
        )

        @_compile_loop
        def run_evaluated_loop(
            data: Any, buffer: Any, w: Any, ints: Any, td_errors: Any, returns: Any, counters: Any
        ) -> int:
            episode_count = 0
            for i in range(len(returns)):
                counter = counters[2 * i]
                episode_count += run_loop(data, buffer, w, ints, td_errors, interval, counter)
                returns[i] = evaluate_policy(data, buffer, w, counters[2 * i + 1])
            return episode_count

    def run_trial(seed: int, step_count: int) -> TrialResult:
        w = rule.initial_floats.copy()
        ints = np.zeros(rule.int_count, np.uint32)
        td_errors = np.empty(step_count if record_every_step else 0, f32)
        returns = np.empty(step_count // (evaluation.every or 1) if evaluation else 0, f32)
        counters = np.random.SeedSequence(seed).generate_state(2 * len(returns) + 1, u64)
        arguments = env_data, encoder.buffer, w, ints, td_errors
        if evaluation is None:
            episode_count = run_loop(*arguments, step_count, u64(counters[0] if is_random else 0))
        else:
            episode_count = run_evaluated_loop(*arguments, returns, counters)
        weights = rule.get_weights(w) if rule.get_weights else w[: encoder.weight_count]
        return TrialResult(episode_count, weights, td_errors, returns)

    return run_trial
