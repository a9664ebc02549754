"""Selects the values that XLA must store, and not recompute in each consumer.

On the CPU, XLA compiles one loop (a fusion) for each stored value (its root), and copies into that
loop all the cheap arithmetic on which the root depends. A step has dozens of roots, so a random
draw or an action selection would be computed dozens of times. An optimization barrier makes a value
a root.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Set

from jax import lax

from tdx._compiler.cpu import rows, short_rows
from tdx._compiler.ir import Operation, Trace, Value
from tdx._compiler.primitives import ELEMENTWISE, SCATTERS, RuleTable, find_primitive_set

_VIEWS = frozenset({lax.broadcast_in_dim_p, lax.reshape_p, lax.slice_p, lax.squeeze_p})
CONCATENATIONS = find_primitive_set("concatenate stack")

FUSIBLE_COSTS = {
    **dict.fromkeys(_VIEWS, 0),
    **dict.fromkeys([*ELEMENTWISE, lax.bitcast_convert_type_p], 1),
    lax.gather_p: 30,
}
"""The primitives that XLA copies into their consumers, with costs in arithmetic operations."""

# Recomputing more operations than this costs more than storing their result and loading it again.
_MAX_RECOMPUTATION_COST = 8
# Repeating one operation for each element of a broadcast costs as much as a load.
_MAX_BROADCAST_COST = 1
# XLA copies a slice of a table if one fusion reads it 16 times.
_MAX_READ_COUNT = 12


class BarrierPlan:
    """The barriers of one trace.

    Attributes:
        stored_values: The values that get a barrier.
        fusion_roots: For each value, the roots of the fusions that compute or read it.
    """

    def __init__(self, trace: Trace, varying_values: Set[Value]) -> None:
        self._varying_values = varying_values
        self.stored_values: set[Value] = set()
        self.fusion_roots: dict[Value, set[Value]] = defaultdict(set)
        self._read_counts: Counter[tuple[Value, Value]] = Counter()
        self._fusible_rows = rows.find_fusible_reads(trace)
        self._column_groups = short_rows.group_columns(trace)
        self._write_dependents = _find_write_dependents(trace)
        for operation in trace.operations:
            if rule := RULES.get(operation.primitive):
                for value in rule(operation, self):
                    self.stored_values.add(value)
        self.stored_values = set(filter(self._is_recomputable, self.stored_values))
        self.stored_values -= self._fusible_rows
        self.stored_values |= _find_broadcast_concatenations(trace) & varying_values
        self._assign_fusion_roots(trace)

    def estimate_cost(self, value: Value) -> int:
        """Return the cost of computing `value` from stored values, counted up to the threshold."""
        pending = [value]
        visited = {value}
        cost = 0
        while pending and cost <= _MAX_RECOMPUTATION_COST:
            value = pending.pop()
            if value.source and self._is_recomputable(value):
                cost += 1 if value in self._fusible_rows else FUSIBLE_COSTS[value.source.primitive]
                pending += set(value.source.inputs) - visited - self.stored_values
                visited.update(value.source.inputs)
        return cost

    def _is_recomputable(self, value: Value) -> bool:
        return value.primitive in FUSIBLE_COSTS and value in self._varying_values

    def _assign_fusion_roots(self, trace: Trace) -> None:
        for value in trace.outputs:
            self.fusion_roots[value].add(value)
        for operation in reversed(trace.operations):
            roots = set(operation.outputs)
            if operation.primitive in FUSIBLE_COSTS:
                (value,) = operation.outputs
                if value not in self.stored_values and self._should_store(operation):
                    self.stored_values.add(value)
                if value not in self.stored_values:
                    roots = self.fusion_roots[value]
            for value in operation.inputs:
                self.fusion_roots[value] |= roots

    def _should_store(self, operation: Operation) -> bool:
        (value,) = operation.outputs
        if columns := self._column_groups.get(value):
            return short_rows.should_store_columns(columns, self.fusion_roots)
        if operation.primitive in _VIEWS or value not in self._varying_values:
            return False
        if value in self._fusible_rows:
            return False
        roots = self.fusion_roots[value]
        if (len(roots) - 1) * self.estimate_cost(value) > _MAX_RECOMPUTATION_COST:
            return True
        return operation.primitive is lax.gather_p and self._add_read(operation.inputs[0], roots)

    def _add_read(self, table: Value, roots: Set[Value]) -> bool:
        """Record a gather fused into `roots`, and return whether XLA would copy `table` for it."""
        if not self._write_dependents.isdisjoint(roots):  # The read would follow a write.
            return True
        reads = [(table, root) for root in roots]
        self._read_counts.update(reads)
        is_slice = table.primitive is lax.slice_p
        return is_slice and any(self._read_counts[read] > _MAX_READ_COUNT for read in reads)


def _find_write_dependents(trace: Trace) -> set[Value]:
    dependents: set[Value] = set()
    for operation in trace.operations:
        if operation.primitive in SCATTERS or not dependents.isdisjoint(operation.inputs):
            dependents.update(operation.outputs)
    return dependents


def _find_broadcast_concatenations(trace: Trace) -> set[Value]:
    """In its consumer's loop, a concatenation is a chain of branches for every element."""
    return {
        source
        for operation in trace.operations
        if operation.primitive in FUSIBLE_COSTS and operation.primitive is not lax.gather_p
        for source in map(_get_view_source, operation.inputs)
        if source.primitive in CONCATENATIONS and source.aval.size < operation.outputs[0].aval.size
    }


def _get_view_source(value: Value) -> Value:
    while value.source and value.source.primitive in _VIEWS:
        value = value.source.inputs[0]
    return value


def _count_long_axes(value: Value) -> int:
    return sum(size > 1 for size in value.aval.shape)


RULES = RuleTable[Callable[[Operation, BarrierPlan], Iterable[Value]]]()
"""Each maps `(operation, plan)` to the values to store, whatever their number of consumers."""


@RULES.register_rule(lax.gather_p, *SCATTERS)
def select_access_operands(operation: Operation, plan: BarrierPlan) -> Iterator[Value]:
    """An access is scalar code. Its indices and updates are cheaper as separate vector code."""
    return map(_get_view_source, operation.inputs[1:])


@RULES.register_rule(lax.reshape_p)
def select_flattened_operand(operation: Operation, plan: BarrierPlan) -> Iterator[Value]:
    """In a loop over fewer axes, XLA would recover each of the operand's indices by division."""
    if _count_long_axes(operation.inputs[0]) > _count_long_axes(operation.outputs[0]):
        yield _get_view_source(operation.inputs[0])


@RULES.register_rule(lax.broadcast_in_dim_p, *ELEMENTWISE)
def select_broadcast_operands(operation: Operation, plan: BarrierPlan) -> Iterator[Value]:
    """A broadcast operand would be recomputed for each element, or at best be scalar code."""
    for source in map(_get_view_source, operation.inputs):
        is_broadcast = source.aval.size < operation.outputs[0].aval.size
        if is_broadcast and plan.estimate_cost(source) > _MAX_BROADCAST_COST:
            yield source
