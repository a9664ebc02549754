"""Reads a few consecutive elements for each trial of a batch, such as a row of action values.

XLA uses no gather instruction, so each gathered element costs about four scalar instructions. Here
LLVM copies each trial's row with one vector move, and separates the columns with shuffles.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from jax import Array, lax

from tdx._compiler.ir import Operation, Trace, Value
from tdx._compiler.primitives import SCATTERS

# Gathering two elements costs less than the copy.
_MIN_ROW_SIZE = 3
# LLVM shuffles for strides up to this.
_MAX_ROW_SIZE = 8
# Repeating the shuffles in this many fusions costs less than storing the columns.
_MAX_SHUFFLE_COUNT = 2

_COLUMN_PRIMITIVES = frozenset({lax.optimization_barrier_p, lax.reshape_p, lax.slice_p})


def is_short_row(shifts: tuple[int, ...], dtype: np.dtype) -> bool:
    """Return whether `read_columns` should read the elements at the increasing `shifts`."""
    return _MIN_ROW_SIZE <= len(shifts) == shifts[-1] + 1 and dtype.itemsize >= 4


def read_columns(
    gather_rows: Callable[[Array, int], Array], offsets: Array, row_size: int
) -> list[Array]:
    """Return the elements at `offsets + column`, for each column below `row_size`.

    `gather_rows(offsets, size)` gives `size` elements for each offset, on a new last axis.
    """
    # A loop that does not read both ends of each row leaves its last iteration to scalar code.
    # Without this extra row, that would be a whole vector of trials.
    padded = lax.pad(offsets, np.uint32(0), [(0, 1, 0)] + [(0, 0, 0)] * (offsets.ndim - 1))
    columns: list[Array] = []
    for part in np.array_split(np.arange(row_size, dtype=np.uint32), -(-row_size // _MAX_ROW_SIZE)):
        rows = lax.optimization_barrier(gather_rows(padded + part[0], len(part)))
        columns += [lax.index_in_dim(rows, i, -1, keepdims=False) for i in range(len(part))]
    return [lax.slice_in_dim(column, 0, len(offsets)) for column in columns]


def group_columns(trace: Trace) -> dict[Value, list[Value]]:
    """Map each column of a copy from `read_columns` to all the columns that are used."""
    copies = {op.outputs[0] for op in trace.operations if _is_row_copy(op)}
    groups: dict[Value, list[Value]] = defaultdict(list)
    for operation in trace.operations:
        if operation.primitive is lax.squeeze_p:
            source = operation.inputs[0]
            while source.source and source.primitive in _COLUMN_PRIMITIVES:
                source = source.source.inputs[0]
            if source in copies:
                groups[source] += operation.outputs
    return {column: columns for columns in groups.values() for column in columns}


def should_store_columns(columns: list[Value], fusion_roots: Mapping[Value, set[Value]]) -> bool:
    """Return whether to separate `columns` once, and not in each fusion that reads them."""
    roots = fusion_roots[columns[0]]
    return len(roots) > _MAX_SHUFFLE_COUNT or any(fusion_roots[x] != roots for x in columns)


def find_unrollable_copy(trace: Trace) -> Operation | None:
    """Return a copy of short rows, if `trace` has one and needs `disable_unrolling`."""
    if any(operation.primitive in SCATTERS for operation in trace.operations):
        return None
    return next(filter(_is_row_copy, trace.operations), None)


def disable_unrolling(indices: Array) -> Array:
    """Return `indices` through a scatter that adds zeros.

    LLVM would unroll a row's copy into scalar moves, but XLA disables unrolling in any kernel that
    has a scatter. No compiler option does so.
    """
    zeros = lax.optimization_barrier(np.zeros(2, indices.dtype))
    return indices.ravel().at[np.arange(2, dtype=np.int32)].add(zeros).reshape(indices.shape)


def _is_row_copy(operation: Operation) -> bool:
    if operation.primitive is not lax.gather_p:
        return False
    table, indices = (value.aval for value in operation.inputs)
    row_size = operation.params["slice_sizes"][0]
    return table.ndim == 1 and indices.size > 1 and _MIN_ROW_SIZE <= row_size <= _MAX_ROW_SIZE
