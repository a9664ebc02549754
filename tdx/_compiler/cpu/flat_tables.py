"""Reads and writes of a trial's table at flat offsets.

`vmap` would index a batch of tables by trial and by each axis, and XLA would check each of those
signed indices with scalar instructions. Here the batch is one flat array with one unsigned index,
which more than halves the cost of an access.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from tdx._compiler.cpu import short_rows

_Mode = lax.GatherScatterMode
_READ_ELEMENTS = lax.GatherDimensionNumbers((), (0,), (0,))
_READ_SLICES = lax.GatherDimensionNumbers((1,), (), (0,))
_WRITE_ELEMENTS = lax.ScatterDimensionNumbers((), (0,), (0,))
_WRITE_SLICES = lax.ScatterDimensionNumbers((1,), (), (0,))

OUT_OF_BOUNDS_INDEX = np.uint32(2**31 - 1)
"""An offset at which a write is dropped. A batch of tables has fewer elements than this."""


def _add_trial_offsets(tables: Array, offsets: Array) -> Array:
    if tables.size >= OUT_OF_BOUNDS_INDEX:
        raise ValueError(
            f"The tables of {len(tables):,} trials have {tables.size:,} elements, and the limit is "
            f"{OUT_OF_BOUNDS_INDEX - 1:,}. Use a plan with a smaller `block`."
        )
    trial_indices = lax.broadcasted_iota(np.uint32, offsets.shape, 0)
    return offsets + trial_indices * np.uint32(math.prod(tables.shape[1:]))


def _broadcast_unbatched(batch_size: int, is_batched: list[bool], *arrays: Array) -> list[Array]:
    pairs = zip(arrays, is_batched, strict=True)
    return [array if has_axis else lax.broadcast(array, (batch_size,)) for array, has_axis in pairs]


def _gather(flat_table: Array, offsets: Array, slice_size: int | None) -> Array:
    numbers = _READ_SLICES if slice_size else _READ_ELEMENTS
    indices = offsets.reshape(-1, 1)
    sizes = (slice_size or 1,)
    result = lax.gather(flat_table, indices, numbers, sizes, mode=_Mode.PROMISE_IN_BOUNDS)
    return result.reshape(offsets.shape + result.shape[1:])


@functools.cache
def get_reader(
    shifts: tuple[int, ...], slice_size: int | None = None
) -> Callable[..., list[Array]]:
    """Return `read(table, offsets)`, which gives the elements at `offsets + shift` for each shift.

    With `slice_size`, it gives that many consecutive elements for each offset, on a new last axis.
    """

    def read_table(table: Array, offsets: Array) -> list[Array]:
        # The table is shifted, not the index, so that all shifts share one bounds check.
        flat = table.ravel()
        length = table.size - max(shifts)
        shifted_tables = (lax.slice_in_dim(flat, shift, shift + length) for shift in shifts)
        return [_gather(shifted, offsets, slice_size) for shifted in shifted_tables]

    read = custom_vmap(read_table)

    @read.def_vmap
    def read_batch(
        batch_size: int, is_batched: list[bool], table: Array, offsets: Array
    ) -> tuple[Any, Any]:
        (offsets,) = _broadcast_unbatched(batch_size, is_batched[1:], offsets)
        offsets = _add_trial_offsets(table, offsets) if is_batched[0] else offsets
        if batch_size > 1 and short_rows.is_short_row(shifts, table.dtype):
            gather_rows = functools.partial(_gather, table.ravel())
            results = short_rows.read_columns(gather_rows, offsets, len(shifts))
        else:
            results = read_table(table, offsets)
        return results, [True] * len(shifts)

    return read


def _create_writer(scatter: Callable[..., Array]) -> Callable[[Array, Array, Array], Array]:
    def write_table(table: Array, offsets: Array, updates: Array) -> Array:
        """If `updates` has one more axis than `offsets`, that axis is over consecutive elements."""
        slice_shape = updates.shape[offsets.ndim :]
        indices = offsets.ravel()
        if offsets.size == 1:  # `rows.write_row` compiles a single row, with no loop and no copy.
            slice_shape = (updates.size,)
        updates = updates.reshape(-1, *slice_shape)
        numbers = _WRITE_SLICES if slice_shape else _WRITE_ELEMENTS
        flat = scatter(table.ravel(), indices[:, None], updates, numbers, mode=_Mode.FILL_OR_DROP)
        return flat.reshape(table.shape)

    write = custom_vmap(write_table)

    @write.def_vmap
    def write_batch(
        batch_size: int, is_batched: list[bool], *operands: Array
    ) -> tuple[Array, bool]:
        tables, offsets, updates = _broadcast_unbatched(batch_size, is_batched, *operands)
        return write_table(tables, _add_trial_offsets(tables, offsets), updates), True

    return write


set_elements = _create_writer(lax.scatter)
add_elements = _create_writer(lax.scatter_add)
