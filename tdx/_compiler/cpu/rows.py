"""Reads of one long row of a table, and writes of one row or element, as in a block of one trial.

Such an access is a loop at a fixed offset, so it needs no copy of the row.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tdx._compiler.ir import Operation, Trace, Value

_VIEWS = lax.reshape_p, lax.slice_p


def find_fusible_reads(trace: Trace) -> set[Value]:
    """Return the rows that consumers can read in place, because their table is not overwritten."""
    overwritable = {
        _get_table(value)
        for operation in trace.operations
        if operation.primitive not in (lax.gather_p, *_VIEWS)
        for value in operation.inputs
    }
    return {
        operation.outputs[0]
        for operation in trace.operations
        if _is_row_read(operation) and _get_table(operation.inputs[0]) not in overwritable
    }


def is_row_write(operation: Operation) -> bool:
    """Return whether the scatter `operation` writes one row as `flat_tables` does."""
    table, indices, updates = (value.aval for value in operation.inputs)
    return (
        (table.ndim, indices.shape, indices.dtype, updates.ndim) == (1, (1, 1), np.uint32, 2)
        and operation.params["dimension_numbers"].update_window_dims == (1,)
        and operation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        and (operation.primitive is lax.scatter_add_p or operation.params["update_jaxpr"] is None)
    )


def write_row(operation: Operation, table: Array, indices: Array, updates: Array) -> Array:
    """Apply a scatter that satisfies `is_row_write` as a slice update, which has no copy."""
    offset = indices[0, 0]
    row = updates[0]
    if row.size == 1:  # XLA would merge this read with earlier ones, and then copy the table.
        table, offset, row = lax.optimization_barrier((table, offset, row))
    old_row = lax.dynamic_slice(table, [offset], row.shape)
    if operation.primitive is lax.scatter_add_p:
        row = old_row + row
    new_row = jnp.where(offset <= np.uint32(table.size - row.size), row, old_row)
    # Without the barrier, XLA repeats the update for each view of the table, and copies the table.
    return lax.optimization_barrier(lax.dynamic_update_slice(table, new_row, [offset]))


def _is_row_read(operation: Operation) -> bool:
    if operation.primitive is not lax.gather_p:
        return False
    table, indices = (value.aval for value in operation.inputs)
    return table.ndim == 1 and indices.size == 1 and operation.outputs[0].aval.size > 1


def _get_table(value: Value) -> Value:
    while value.source and value.source.primitive in _VIEWS:
        value = value.source.inputs[0]
    return value
