"""Emits a trace by applying the rule of each operation, and tracks buffer ownership."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence

from tdx._compiler.cuda.arrays import Array, ArrayBuilder
from tdx._compiler.cuda.dtypes import convert_constant, get_storage_dtype
from tdx._compiler.cuda.memory import Buffer
from tdx._compiler.cuda.registry import Fusion, get_rule
from tdx._compiler.cuda.scheduling import (
    find_stored_values,
    get_overwritten_positions,
    schedule_operations,
)
from tdx._compiler.cuda.writer import SourceWriter
from tdx._compiler.ir import Operation, Trace, Value

# A lazy array is evaluated recursively, within Python's recursion limit.
_MAX_LAZY_DEPTH = 64


class Emitter:
    """The state of code generation for one kernel, which every rule receives."""

    def __init__(self, group_size: int) -> None:
        self.group_size = group_size
        self.writer = SourceWriter(group_size)
        self.arrays = ArrayBuilder(self.writer)

    def emit_trace(
        self, trace: Trace, inputs: Sequence[Array], owned: Iterable[Buffer | None] = ()
    ) -> list[Array]:
        """Emit `trace`, and return its outputs. It may overwrite only the `owned` input buffers."""
        operations = schedule_operations(trace)
        stored = find_stored_values(operations, trace.outputs, self.group_size)
        frame = _Frame(self.arrays, trace, inputs, set(self.arrays.buffers).difference(owned))
        for operation in operations:
            operands = frame.prepare_operands(operation)
            results = self._emit_operation(operation, operands)
            for value, array in zip(operation.outputs, results, strict=True):
                is_stored = value in stored or array.depth > _MAX_LAZY_DEPTH
                frame.arrays[value] = self.arrays.materialize(array) if is_stored else array
        return [frame.get_array(value) for value in trace.outputs]

    def _emit_operation(self, operation: Operation, operands: list[Array]) -> list[Array]:
        rule = get_rule(operation)
        avals = [value.aval for value in operation.outputs]
        if avals and not any(aval.size for aval in avals):
            return [
                self.arrays.from_scalars(a.shape, get_storage_dtype(a.dtype), []) for a in avals
            ]
        results = rule.emit(self, operation, *operands)
        results = [results] if isinstance(results, Array) else results
        if rule.fusion is not Fusion.NONE and all(operand.is_constant for operand in operands):
            return [dataclasses.replace(result, is_constant=True) for result in results]
        return results


class _Frame:
    """The arrays of one trace's values, and their remaining use counts."""

    def __init__(
        self, builder: ArrayBuilder, trace: Trace, inputs: Sequence[Array], borrowed: set[Buffer]
    ) -> None:
        self.arrays = dict(zip(trace.inputs, inputs, strict=True))
        self._builder = builder
        self._borrowed = borrowed
        self._use_counts = Counter(value for op in trace.operations for value in op.inputs)
        self._use_counts.update(trace.outputs)

    def get_array(self, value: Value) -> Array:
        if value not in self.arrays:
            constant = convert_constant(value.constant, value.aval.dtype)
            self.arrays[value] = self._builder.from_constant(constant)
        return self.arrays[value]

    def prepare_operands(self, operation: Operation) -> list[Array]:
        """Return the operands, with an exclusive buffer for each one that is overwritten."""
        claimed = {}
        for position in get_overwritten_positions(operation):
            self._use_counts[operation.inputs[position]] -= 1
            claimed[position] = self._claim_buffer(self.get_array(operation.inputs[position]))
        operands = []
        for position, value in enumerate(operation.inputs):
            operands.append(claimed[position] if position in claimed else self.get_array(value))
            self._use_counts[value] -= position not in claimed
        return operands

    def _claim_buffer(self, array: Array) -> Array:
        buffer = array.buffer
        if buffer is None or not buffer.is_writable or buffer in self._borrowed:
            return self._builder.materialize(array)
        readers = [
            value
            for value, other in self.arrays.items()
            if buffer in other.reads and self._use_counts[value]
        ]
        if any(self.arrays[value].size >= buffer.size for value in readers):
            return self._builder.materialize(array)
        for value in readers:
            self.arrays[value] = self._builder.materialize(self.arrays[value])
        return array
