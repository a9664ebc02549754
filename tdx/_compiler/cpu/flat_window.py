"""Access to a window at run-time indices: by selects in a small array, by offsets in a table."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tdx._compiler.cpu import flat_tables
from tdx._compiler.cpu.flat_tables import OUT_OF_BOUNDS_INDEX
from tdx._compiler.cpu.scalarized_array import (
    MAX_UNROLL_SIZE,
    ScalarizedArray,
    create_object_array,
    is_scalarizable,
)
from tdx._compiler.predication import get_additive_identity


class FlatWindow:
    """A window of `window_shape` in an operand, addressed by the flat offset of its first element.

    `starts` maps axes to start indices, and is 0 for the other axes. The `*_scalars` methods need
    scalar indices. The `*_arrays` methods accept arrays of indices, which give one window each.

    Attributes:
        is_in_bounds: Whether the window was in bounds, or None if `mode` clips it.
    """

    def __init__(
        self,
        operand_aval: Any,
        window_shape: Sequence[int],
        starts: dict[int, Any],
        mode: lax.GatherScatterMode,
    ) -> None:
        shape = operand_aval.shape
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        max_starts = [length - size for length, size in zip(shape, window_shape, strict=True)]
        self._is_operand_small = is_scalarizable(operand_aval)
        self._shape = tuple(window_shape)
        self._starts = starts
        # The offset of each element, relative to the first.
        self._shifts = tuple(int(np.dot(index, strides)) for index in np.ndindex(*window_shape))
        self._axis_offsets = [range(0, max_starts[a] * strides[a] + 1, strides[a]) for a in starts]
        self._offset: Any = np.uint32(0)
        self.is_in_bounds: Any = None
        can_drop = mode == lax.GatherScatterMode.FILL_OR_DROP
        for axis, start in starts.items():
            start = _widen_index(start)
            if can_drop:
                is_valid = start.astype(f"uint{8 * start.dtype.itemsize}") <= max_starts[axis]
                is_first = self.is_in_bounds is None
                self.is_in_bounds = is_valid if is_first else self.is_in_bounds & is_valid
            else:  # Plain indexing has the mode `PROMISE_IN_BOUNDS`, but is documented to clip.
                start = jnp.clip(start, 0, max_starts[axis])
            if max_starts[axis] or start.ndim:
                self._offset += start.astype(jnp.uint32) * np.uint32(strides[axis])
        if can_drop:  # A larger offset would address the next trial's table.
            self._offset = lax.min(self._offset, np.uint32(np.dot(max_starts, strides)))

    def read_scalars(self, operand: ScalarizedArray) -> np.ndarray:
        """Return the window's elements as an object array."""
        if not self._is_operand_small:
            return create_object_array(self._read_table(operand), self._shape)
        flat = operand.scalars.ravel()
        first_offset, *other_offsets = self._list_possible_offsets()
        scalars = [flat[first_offset + shift] for shift in self._shifts]
        for offset in other_offsets:
            is_selected = self._offset == offset
            pairs = zip(self._shifts, scalars, strict=True)
            scalars = [lax.select(is_selected, flat[offset + shift], x) for shift, x in pairs]
        return create_object_array(scalars, self._shape)

    def write_scalars(
        self, operand: ScalarizedArray, updates: np.ndarray, *, is_addition: bool
    ) -> ScalarizedArray:
        """Return `operand` with the object array `updates` written or added to the window."""
        offset = self._offset
        scalars = list(updates.flat)
        if self.is_in_bounds is not None and is_addition:
            scalars = [
                lax.select(self.is_in_bounds, x, get_additive_identity(lax.dtype(x)))
                for x in scalars
            ]
        elif self.is_in_bounds is not None:
            offset = lax.select(self.is_in_bounds, offset, OUT_OF_BOUNDS_INDEX)
        if self._is_operand_small:
            result = operand.scalars.copy()
            flat = result.reshape(-1)
            for candidate in self._list_possible_offsets():
                for shift, update in zip(self._shifts, scalars, strict=True):
                    old = flat[candidate + shift]
                    new = lax.add(old, update) if is_addition else update
                    flat[candidate + shift] = lax.select(jnp.equal(offset, candidate), new, old)
            return ScalarizedArray(scalars=result)
        table = operand.array
        write = flat_tables.add_elements if is_addition else flat_tables.set_elements
        for shift, update in zip(self._shifts, scalars, strict=True):
            index = jnp.asarray(offset + shift if shift else offset, jnp.uint32)
            table = write(table, index, jnp.asarray(update))
        return ScalarizedArray(table)

    def read_arrays(self, operand: ScalarizedArray, fill_value: Any = None) -> Array:
        """Return the windows, each flattened on a new last axis."""
        table = operand.array
        if is_scalarizable(jnp.asarray(table)):
            offsets = self._compute_element_offsets()
            first, *others = operand.scalars.flat
            windows = jnp.broadcast_to(first, offsets.shape)
            for offset, scalar in enumerate(others, 1):
                windows = jnp.where(offsets == offset, scalar, windows)
        elif self._is_long_slice:
            read = flat_tables.get_reader((0,), len(self._shifts))
            (windows,) = read(table, jnp.asarray(self._offset))
        else:
            (windows,) = flat_tables.get_reader((0,))(table, self._compute_element_offsets())
        if self.is_in_bounds is None:
            return windows
        return jnp.where(self.is_in_bounds[..., None], windows, fill_value)

    def write_arrays(self, table: Array, windows: Array, *, is_addition: bool) -> Array:
        """Return `table` with `windows`, each flattened on the last axis, written or added."""
        is_in_bounds = self.is_in_bounds
        if self._is_long_slice:
            offsets = jnp.broadcast_to(self._offset, windows.shape[:-1])
        else:
            offsets = jnp.broadcast_to(self._compute_element_offsets(), windows.shape)
            is_in_bounds = None if is_in_bounds is None else is_in_bounds[..., None]
        if is_in_bounds is not None:
            offsets = jnp.where(is_in_bounds, offsets, OUT_OF_BOUNDS_INDEX)
        write = flat_tables.add_elements if is_addition else flat_tables.set_elements
        return write(table, offsets, windows)

    def _read_table(self, table: ScalarizedArray) -> list[Any]:
        """Read the window, or select an element from its row if that row was read before."""
        *row_axes, column_axis = range(len(self._shape))
        row_size = table.array.shape[-1]
        is_clipped = self.is_in_bounds is None
        # Tracers are not hashable. The entry holds `self._starts`, which keeps their ids unique.
        row_key = tuple(id(self._starts.get(axis)) for axis in row_axes)
        if is_clipped and len(self._shifts) == 1 and row_key in table.loaded_rows:
            _, row = table.loaded_rows[row_key]
            return [_select_clipped(row, _widen_index(self._starts.get(column_axis, 0)))]
        scalars = flat_tables.get_reader(self._shifts)(table.array, self._offset)
        if is_clipped and len(self._shifts) == self._shape[-1] == row_size:
            table.loaded_rows[row_key] = self._starts, scalars
        return scalars

    @property
    def _is_long_slice(self) -> bool:
        """Whether the window is contiguous and too large to unroll."""
        return MAX_UNROLL_SIZE < len(self._shifts) == self._shifts[-1] + 1

    def _list_possible_offsets(self) -> list[int]:
        return [sum(offsets) for offsets in itertools.product(*self._axis_offsets)]

    def _compute_element_offsets(self) -> Array:
        return jnp.asarray(self._offset)[..., None] + np.array(self._shifts, np.uint32)


def _widen_index(index: Any) -> Array:
    """Return `index` with at least 32 bits."""
    index = jnp.asarray(index)
    return index.astype(jnp.int32) if index.dtype.itemsize < 4 else index


def _select_clipped(scalars: list[Any], index: Array) -> Any:
    """Return `scalars[index]`, with `index` clipped to the list's bounds."""
    result = scalars[0]
    for column_index, scalar in enumerate(scalars[1:], 1):
        result = lax.select(index >= column_index, scalar, result)
    return result
