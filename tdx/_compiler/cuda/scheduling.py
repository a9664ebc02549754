"""Orders a trace's operations, and selects the lazy arrays that are stored."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from tdx._compiler.cuda.arrays import fits_in_registers
from tdx._compiler.cuda.registry import Fusion, get_rule
from tdx._compiler.ir import Operation, Trace, Value

# In instructions: storing or loading one element, and the barrier and loop of one store.
_MEMORY_COST = 2
_STORE_OVERHEAD = 16
_MAX_COUNTED_COST = 64


def get_overwritten_positions(operation: Operation) -> list[int]:
    """Return the indices of the operands whose buffers `operation` updates in place."""
    positions = get_rule(operation).get_overwritten(operation).values()
    return [i for i in positions if not fits_in_registers(operation.inputs[i].aval)]


def get_view_source(value: Value) -> Value:
    """Return the value of which `value` is a reshaped view, or `value` itself."""
    while (source := value.source) and len(source.inputs) == 1:
        rule = get_rule(source)
        if rule.cost or rule.fusion is not Fusion.ELEMENTWISE:
            break
        value = source.inputs[0]
    return value


def schedule_operations(trace: Trace) -> list[Operation]:
    """Return an order in which in-place updates follow all other uses of their operands.

    Where no such order exists, the emitter copies the operand.
    """
    pending = list(trace.operations)
    overwritten = {
        operation: {get_view_source(operation.inputs[i]) for i in positions}
        for operation in pending
        if (positions := get_overwritten_positions(operation))
    }
    sources = {operation: set(map(get_view_source, operation.inputs)) for operation in pending}
    reader_counts = Counter(value for operation in pending for value in sources[operation])
    unavailable = {value for operation in pending for value in operation.outputs}
    order: dict[Operation, None] = {}

    def schedule(operation: Operation) -> None:
        order[operation] = None
        unavailable.difference_update(operation.outputs)
        reader_counts.subtract(sources[operation])

    while pending:
        updates = []
        for operation in pending:
            if unavailable.isdisjoint(operation.inputs):
                if operation in overwritten:
                    updates.append(operation)
                else:
                    schedule(operation)
        safe_updates = [op for op in updates if all(reader_counts[v] == 1 for v in overwritten[op])]
        for operation in safe_updates or updates[:1]:
            schedule(operation)
        pending = [operation for operation in pending if operation not in order]
    return list(order)


def find_stored_values(
    operations: Sequence[Operation], outputs: Sequence[Value], group_size: int
) -> set[Value]:
    """Return the lazy values that are cheaper to store than to recompute in each consumer."""
    # For each value, the elements that each consuming loop evaluates.
    evaluations: dict[Value, dict[Hashable, int]] = defaultdict(dict)
    for value in outputs:  # Outputs of equal size are stored in one loop.
        evaluations[value][value.aval.size] = value.aval.size
    stored = set()
    for operation in reversed(operations):
        fusion = get_rule(operation).fusion
        if fusion is Fusion.NONE:
            for operand in operation.inputs:
                evaluations[operand][operation] = operand.aval.size
            continue
        for result in operation.outputs:
            size = result.aval.size
            if fits_in_registers(result.aval):
                evaluations[result] = {result: size * group_size}
            elif _is_worth_storing(result, sum(evaluations[result].values()), group_size):
                stored.add(result)
                evaluations[result] = {result: size}
            for operand in operation.inputs:
                if fusion is Fusion.ELEMENTWISE and operand.aval.size == size:
                    evaluations[operand] |= evaluations[result]
                else:
                    evaluations[operand][result] = sum(evaluations[result].values())
    return stored


def _is_worth_storing(value: Value, evaluation_count: int, group_size: int) -> bool:
    size = value.aval.size
    if evaluation_count <= size:
        return False
    store_cost = _MEMORY_COST * (size + evaluation_count) + _STORE_OVERHEAD * group_size
    return _estimate_cost(value) * (evaluation_count - size) > store_cost


def _estimate_cost(value: Value) -> int:
    """Return the instructions for one element of `value`, if all lazy operands are fused."""
    pending = [value]
    visited = {value}
    cost = 0
    while pending and cost < _MAX_COUNTED_COST:
        source = pending.pop().source
        if source is None or get_rule(source).fusion is Fusion.NONE:
            cost += _MEMORY_COST
            continue
        cost += get_rule(source).cost
        for operand in source.inputs:
            if operand not in visited and not fits_in_registers(operand.aval):
                visited.add(operand)
                pending.append(operand)
    return cost
