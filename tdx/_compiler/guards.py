"""Disables the loops and callbacks of user code for inactive trials.

A batch computes every function for every trial, and discards the results of trials that are idle or
resetting. On such a trial's inputs, a `while_loop` might not terminate and a callback might raise.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.extend import core

from tdx._compiler.ir import Operation, expand_equation, flatten_jaxpr, trace_function
from tdx._compiler.loops import ScanLoop, WhileLoop, select_rows
from tdx._compiler.primitives import ALL_CALLBACKS, RuleTable

RULES = RuleTable[Callable[[Any, Operation, list[Any]], list[Any]]]()
"""Each maps `(is_active, operation, operands)` to the results of a control flow primitive."""

_GUARDED_PRIMITIVES = ALL_CALLBACKS | {lax.while_p}

_is_enabled = contextvars.ContextVar("is_enabled", default=True)


@contextlib.contextmanager
def disable_guards() -> Iterator[None]:
    """Omit the guards from a trace that is hashed and never run. Guards change no result."""
    token = _is_enabled.set(False)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def _needs_guard(equation: core.JaxprEqn) -> bool:
    return any(nested.primitive in _GUARDED_PRIMITIVES for nested in expand_equation(equation))


def call_guarded[T](compute_is_active: Callable[[], Any], function: Callable[[], T]) -> T:
    """Return `function()`, whose value is unspecified unless `compute_is_active()` is true."""
    if not _is_enabled.get():
        return function()
    # A new function object bypasses JAX's trace cache.
    trace = trace_function(lambda: function())
    if not any(_needs_guard(operation.equation) for operation in trace.operations):
        return function()
    results = trace.replay([], functools.partial(bind_guarded, compute_is_active()))
    return jax.tree.unflatten(trace.output_tree, results)


def mask_inactive_key(is_active: Array, key: Array) -> Array:
    """Return `key` if `is_active`, and otherwise a constant key.

    A discarded draw from a large table then reads one cached entry, and not a random one.
    """
    if not _is_enabled.get():
        return key
    words = jnp.where(is_active, jax.random.key_data(key), 0)
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))


def bind_guarded(is_active: Any, operation: Operation, operands: list[Any]) -> list[Any]:
    """Apply `operation`, with no loop iteration and no callback unless `is_active`."""
    if not _is_enabled.get() or not _needs_guard(operation.equation):
        return operation.bind(*operands)
    return RULES.get(operation.primitive, _bind_sequentially)(is_active, operation, operands)


def _replay_guarded(closed_jaxpr: Any, is_active: Any, inputs: Sequence[Any]) -> list[Any]:
    return flatten_jaxpr(closed_jaxpr).replay(inputs, functools.partial(bind_guarded, is_active))


@RULES.register_rule(lax.while_p)
def guard_while(is_active: Any, operation: Operation, operands: list[Any]) -> list[Any]:
    loop = WhileLoop(operation.params, operands)

    def evaluate_condition(is_active: Any, carry: list[Any]) -> tuple[Array, list[Any]]:
        inputs = loop.condition_constants + carry
        (condition,) = _replay_guarded(loop.condition_jaxpr, is_active, inputs)
        return is_active & condition, carry

    def run_iteration(state: tuple[Array, list[Any]]) -> tuple[Array, list[Any]]:
        # Under `vmap`, the body also runs for trials whose loop has ended.
        condition, carry = state
        results = _replay_guarded(loop.body_jaxpr, condition.any(), loop.body_constants + carry)
        if loop.is_batched:
            results = select_rows(condition, results, carry)
        return evaluate_condition(condition.any(), results)

    initial_state = evaluate_condition(is_active, loop.initial_carry)
    return lax.while_loop(lambda state: state[0].any(), run_iteration, initial_state)[1]


@RULES.register_rule(lax.scan_p)
def guard_scan(is_active: Any, operation: Operation, operands: list[Any]) -> list[Any]:
    body = functools.partial(_replay_guarded, operation.params["jaxpr"], is_active)
    return ScanLoop(operation).run_with_body(body, operands)


@RULES.register_rule(lax.cond_p)
def guard_cond(is_active: Any, operation: Operation, operands: list[Any]) -> list[Any]:
    # Under `vmap`, every branch runs for every trial.
    branches = [
        functools.partial(_replay_guarded, branch, is_active & (operands[0] == index))
        for index, branch in enumerate(operation.params["branches"])
    ]
    return lax.switch(operands[0], branches, operands[1:])


def _bind_sequentially(is_active: Any, operation: Operation, operands: list[Any]) -> list[Any]:
    """Branch on `is_active` for one trial at a time, so that `vmap` creates no `select`."""

    def create_zeros(*_: Any) -> list[Array]:
        return [jnp.zeros(value.aval.shape, value.aval.dtype) for value in operation.outputs]

    @sequential_vmap
    def bind_if_active(is_active: Array, operands: list[Any]) -> list[Any]:
        return lax.cond(is_active, operation.bind, create_zeros, *operands)

    return bind_if_active(jnp.asarray(is_active), operands)
