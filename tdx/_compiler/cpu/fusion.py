"""Controls what XLA fuses, by applying `barriers`, `ordering` and `rounding` to a function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from tdx._compiler.cpu import ordering, rounding, rows, short_rows, xla
from tdx._compiler.cpu.barriers import CONCATENATIONS, FUSIBLE_COSTS, BarrierPlan
from tdx._compiler.cpu.scalarized_array import is_key
from tdx._compiler.ir import Operation, Trace, Value, trace_function
from tdx._compiler.loops import ScanLoop, WhileLoop
from tdx._compiler.primitives import RuleTable

RULES = RuleTable[Callable[[Operation, list[Any], bool], list[Any]]]()
"""Each maps `(operation, operands, use_barriers)` to the results, in place of `operation.bind`."""


def control_fusion(function: Callable[..., Any], *, use_barriers: bool) -> Callable[..., Any]:
    """Return an equivalent of `function` in which every product is rounded separately.

    With `use_barriers`, shared values are also stored, and reads are ordered before writes.
    """

    def run_with_fusion_control(*arguments: Any) -> Any:
        trace = trace_function(function, *arguments)
        outputs = _replay_trace(trace, jax.tree.leaves(arguments), use_barriers)
        return jax.tree.unflatten(trace.output_tree, outputs)

    return run_with_fusion_control


def _replay_trace(trace: Trace, inputs: list[Any], use_barriers: bool) -> list[Any]:
    varying_values = find_varying_values(trace)
    stored_values: set[Value] = set()
    dependencies: ordering.Dependencies = {}
    if use_barriers:
        plan = BarrierPlan(trace, varying_values)
        dependencies, readers = ordering.order_reads_before_writes(trace, plan.fusion_roots)
        stored_values = plan.stored_values | {v for v in readers if v.primitive in FUSIBLE_COSTS}
        # A write depends on the first element of a read. Without a barrier, XLA replaces an element
        # of a concatenation by its operand, repeats that operand's reads, and copies the tables.
        for values in dependencies.values():
            stored_values |= {value for value in values if value.primitive in CONCATENATIONS}
    unrollable_copy = short_rows.find_unrollable_copy(trace) if use_barriers else None
    zeros: dict[np.dtype, Array] = {}
    arrays: dict[Value, Any] = {}

    def apply_operation(operation: Operation, operands: list[Any]) -> list[Any]:
        if values := dependencies.get(operation):
            operands = ordering.add_dependencies(operation, operands, [arrays[v] for v in values])
        if operation is unrollable_copy:
            operands = [operands[0], short_rows.disable_unrolling(operands[1])]
        if rule := RULES.get(operation.primitive):
            results = rule(operation, operands, use_barriers)
        else:
            results = operation.bind(*operands)
        if rounding.is_float_product(operation, varying_values):
            results = [rounding.round_product(results[0], zeros)]
        for value, result in zip(operation.outputs, results, strict=True):
            arrays[value] = _insert_barrier(result) if value in stored_values else result
        return [arrays[value] for value in operation.outputs]

    return trace.replay(inputs, apply_operation)


@RULES.register_rule(lax.scan_p)
def rewrite_scan(operation: Operation, operands: list[Any], use_barriers: bool) -> list[Any]:
    loop = ScanLoop(operation)
    return loop.run_with_body(
        lambda inputs: _replay_trace(loop.body, inputs, use_barriers), operands
    )


@RULES.register_rule(lax.while_p)
def rewrite_while(operation: Operation, operands: list[Any], use_barriers: bool) -> list[Any]:
    """Rewrite the body of a loop that has one condition for all trials."""
    loop = WhileLoop(operation.params, operands)
    if loop.is_batched:
        return operation.bind(*operands)

    def run_body(inputs: list[Any]) -> list[Any]:
        return _replay_trace(loop.body, inputs, use_barriers)

    body = xla.prepare_loop_body(run_body) if use_barriers else run_body

    def add_condition(carry: list[Any]) -> tuple[Array, list[Any]]:
        """The condition is the additional carried value that `prepare_loop_body` requires."""
        return jaxpr_as_fun(loop.condition_jaxpr)(*loop.condition_constants, *carry)[0], carry

    return lax.while_loop(
        lambda state: state[0],
        lambda state: add_condition(body(loop.body_constants + state[1])),
        add_condition(loop.initial_carry),
    )[1]


@RULES.register_rule(lax.scatter_p, lax.scatter_add_p)
def rewrite_scatter(operation: Operation, operands: list[Any], use_barriers: bool) -> list[Any]:
    if rows.is_row_write(operation):
        return [rows.write_row(operation, *operands)]
    return operation.bind(*operands)


@RULES.register_rule(lax.optimization_barrier_p)
def rewrite_barrier(operation: Operation, operands: list[Any], use_barriers: bool) -> list[Any]:
    """Give each operand its own barrier, or remove the barrier without `use_barriers`."""
    if is_key(operation.outputs[0].aval):
        return operation.bind(*operands)
    return [_insert_barrier(x) if use_barriers else x for x in map(jnp.asarray, operands)]


def _insert_barrier(array: Array) -> Array:
    if array.dtype == bool:  # Packing booleans into bytes costs more than the store.
        return lax.optimization_barrier(-array.astype(jnp.int32)) < 0
    return lax.optimization_barrier(array)


def find_varying_values(trace: Trace) -> set[Value]:
    """Return the values that are not constant. A barrier would stop XLA from folding the others."""
    varying_values = set(trace.inputs)
    for operation in trace.operations:
        if operation.primitive is lax.optimization_barrier_p:  # XLA cannot fold its results.
            varying_values.update(operation.outputs)
        for value in operation.inputs:
            if value in varying_values or isinstance(value.constant, jax.core.Tracer):
                varying_values.update(operation.outputs)
    return varying_values
