"""Removes the branches of selects whose conditions follow from known values of some inputs.

Passing those inputs as constants would let XLA fold and reassociate arithmetic across the removed
selects, which changes its rounding. Here they remain variables, and barriers replace the selects.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import lax

from tdx._compiler.cpu.fusion import find_varying_values
from tdx._compiler.cpu.scalarized_array import is_key
from tdx._compiler.ir import Operation, Value, trace_function

_EVALUATORS: dict[Any, Callable[..., Any]] = {
    lax.and_p: np.bitwise_and,
    lax.or_p: np.bitwise_or,
    lax.not_p: np.invert,
    lax.eq_p: np.equal,
    lax.broadcast_in_dim_p: np.asarray,
}
# The operand that determines the result, whatever the other operand is.
_ABSORBING_ELEMENTS = {lax.and_p: False, lax.or_p: True}


def call_specialized(
    function: Callable[..., Any], arguments: tuple[Any, ...], assumptions: Mapping[int, Any]
) -> Any:
    """Return `function(*arguments)`, given that each `arguments[index]` is `assumptions[index]`.

    The assumed arguments are boolean or integer scalars, and precede every pytree in `arguments`.
    """
    trace = trace_function(function, *arguments)
    varying_values = find_varying_values(trace)
    consumed_values = {value for operation in trace.operations for value in operation.inputs}
    known_values = {trace.inputs[index]: value for index, value in assumptions.items()}

    def apply_operation(operation: Operation, operands: list[Any]) -> list[Any]:
        if known_values.keys().isdisjoint(operation.inputs):
            return operation.bind(*operands)
        if operation.primitive is lax.select_n_p and operation.inputs[0] in known_values:
            case = operands[1 + int(known_values[operation.inputs[0]])]
            (result,) = operation.outputs
            needs_barrier = result in consumed_values and not is_key(result.aval)
            return [lax.optimization_barrier(case) if needs_barrier else case]
        if (constant := _evaluate_operation(operation, known_values)) is not None:
            known_values[operation.outputs[0]] = constant
            if _is_logical(operation):
                return [
                    lax.optimization_barrier(np.full(operation.outputs[0].aval.shape, constant))
                ]
        elif _is_logical(operation):  # The known operand is the identity element.
            index = int(operation.inputs[0] in known_values)
            other = operation.inputs[index]
            if other in varying_values and other.aval.shape == operation.outputs[0].aval.shape:
                return [operands[index]]
        return operation.bind(*operands)

    outputs = trace.replay(jax.tree.leaves(arguments), apply_operation)
    return jax.tree.unflatten(trace.output_tree, outputs)


def _is_logical(operation: Operation) -> bool:
    return operation.primitive in _ABSORBING_ELEMENTS and operation.outputs[0].aval.dtype == bool


def _evaluate_operation(operation: Operation, known_values: Mapping[Value, Any]) -> Any:
    """Return the value of every element of the result, or None if it is not known."""
    if operation.primitive not in _EVALUATORS:
        return None
    operands = [known_values.get(value, value.constant) for value in operation.inputs]
    if all(x is not None and not isinstance(x, jax.Array) and not np.ndim(x) for x in operands):
        return _EVALUATORS[operation.primitive](*map(np.asarray, operands))
    if _is_logical(operation):
        absorbing_element = _ABSORBING_ELEMENTS[operation.primitive]
        if any(known_values.get(value) == absorbing_element for value in operation.inputs):
            return absorbing_element
    return None
