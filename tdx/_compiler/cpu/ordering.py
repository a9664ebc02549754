"""Orders every read of a large array before the write that replaces the array.

XLA writes in place only if the data flow implies that order. Otherwise it copies the array on every
step. So a write is made to depend on the reads, through a zero hidden from constant folding.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tdx._compiler.ir import Operation, Trace, Value
from tdx._compiler.primitives import SCATTERS

type Dependencies = dict[Operation, list[Value]]
"""For each write, the values that must be computed before it."""

type _GetNeighbors = Callable[[Operation], Iterable[Operation]]


class WriteRule(NamedTuple):
    """A primitive that can update an array in place.

    Attributes:
        get_overwritten: Maps `(operation, trace_outputs)` to that array, or to None.
        dependent_index: The integer or boolean operand that is made to depend on the reads.
    """

    get_overwritten: Callable[[Operation, Set[Value]], Value | None]
    dependent_index: int


def get_scatter_target(operation: Operation, trace_outputs: Set[Value]) -> Value:
    return _get_reshape_source(operation.inputs[0])


def get_select_target(operation: Operation, trace_outputs: Set[Value]) -> Value | None:
    """A `select_n` overwrites an input array of the trace if it computes that array's new value."""
    (result,) = operation.outputs
    old = _get_reshape_source(operation.inputs[1])
    is_input = old.source is None and old.constant is None
    return old if is_input and result in trace_outputs and result.aval.ndim > 1 else None


RULES = {
    **dict.fromkeys(SCATTERS, WriteRule(get_scatter_target, dependent_index=1)),
    lax.select_n_p: WriteRule(get_select_target, dependent_index=0),
}


def order_reads_before_writes(
    trace: Trace, fusion_roots: Mapping[Value, set[Value]]
) -> tuple[Dependencies, set[Value]]:
    """Reorder `trace.operations` in place, so that reads precede writes where possible.

    Returns:
        The dependencies that the data flow lacks, and the fusion roots that read before a write.
    """
    dependencies: Dependencies = defaultdict(list)
    consumers: dict[Value, list[Operation]] = defaultdict(list)
    for operation in trace.operations:
        for value in operation.inputs:
            consumers[value].append(operation)

    def get_predecessors(operation: Operation) -> Iterable[Operation]:
        return (v.source for v in (*operation.inputs, *dependencies[operation]) if v.source)

    def get_successors(operation: Operation) -> Iterable[Operation]:
        return (consumer for value in operation.outputs for consumer in consumers[value])

    readers: set[Value] = set()
    positions: dict[Operation | None, int] = {op: i for i, op in enumerate(trace.operations)}
    for write, array in _iterate_writes(trace):
        ancestors = _find_reachable(write, get_predecessors)
        descendants = _find_reachable(write, get_successors)
        roots = (root for root in fusion_roots[array] if root.source not in descendants)
        for reader in sorted((r for r in roots if r.source), key=lambda r: positions[r.source]):
            readers.add(reader)
            if reader.source not in ancestors and reader.aval.size and _is_numeric(reader):
                dependencies[write].append(reader)
                consumers[reader].append(write)
    trace.operations = _sort_topologically(trace.operations, get_predecessors)
    return dependencies, readers


def add_dependencies(write: Operation, operands: list[Any], readers: list[Array]) -> list[Any]:
    """Return `operands` with unchanged values, but with a data dependency on `readers`."""
    bits = (reader.ravel()[0] != 0 for reader in readers)
    zero = functools.reduce(jnp.logical_xor, bits) & lax.optimization_barrier(np.False_)
    index = RULES[write.primitive].dependent_index
    dependent = operands[index] ^ zero.astype(operands[index].dtype)
    return [*operands[:index], dependent, *operands[index + 1 :]]


def _iterate_writes(trace: Trace) -> Iterable[tuple[Operation, Value]]:
    """Yield each write, with the array that it overwrites."""
    trace_outputs = set(map(_get_reshape_source, trace.outputs))
    for operation in trace.operations:
        rule = RULES.get(operation.primitive)
        if rule and (array := rule.get_overwritten(operation, trace_outputs)):
            yield operation, array


def _get_reshape_source(value: Value) -> Value:
    while value.source and value.source.primitive is lax.reshape_p:
        value = value.source.inputs[0]
    return value


def _is_numeric(value: Value) -> bool:
    return jnp.issubdtype(value.aval.dtype, jnp.number) or value.aval.dtype == bool


def _find_reachable(start: Operation, get_neighbors: _GetNeighbors) -> set[Operation]:
    pending = [start]
    visited = {start}
    while pending:
        neighbors = set(get_neighbors(pending.pop())) - visited
        pending += neighbors
        visited |= neighbors
    return visited


def _sort_topologically(
    operations: list[Operation], get_predecessors: _GetNeighbors
) -> list[Operation]:
    order: dict[Operation, None] = {}
    pending = operations[::-1]
    while pending:
        if missing := [op for op in get_predecessors(pending[-1]) if op not in order]:
            pending += missing
        else:
            order[pending.pop()] = None
    return list(order)
