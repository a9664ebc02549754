"""The representations of a JAX array in a kernel, and the stores that convert between them.

A small array is a list of scalars in registers, which every lane computes. A large array is a
buffer, or a lazy expression of its index that is fused into the loops that consume it.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tdx._compiler.cuda.dtypes import format_literal, get_c_type, get_storage_dtype
from tdx._compiler.cuda.errors import UnsupportedProgramError
from tdx._compiler.cuda.indices import Index, ravel_index
from tdx._compiler.cuda.memory import VECTOR_BYTES, Buffer
from tdx._compiler.cuda.writer import SourceWriter

MAX_REGISTER_SIZE = 16
"""Arrays of at most this many elements are held in registers."""

_MAX_SELECTED_CONSTANT_SIZE = 4
_MAX_EMBEDDED_CONSTANT_SIZE = 256
_MAX_INDEXED_SIZE = 2**31 - 1
_MAX_BUFFER_BYTES = 2**32


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    """An array whose elements are emitted on demand.

    Attributes:
        load: Emits the element at a flat index, and returns its C++ name or literal.
        reads: For each writable buffer that `load` reads, whether it reads only that same index.
        buffer: The buffer that holds exactly these elements, if any.
        depth: The length of the longest chain of lazy operations behind `load`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[Index], str]
    reads: Mapping[Buffer, bool] = dataclasses.field(default_factory=dict)
    buffer: Buffer | None = None
    depth: int = 0
    is_constant: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def load_at(self, coordinates: Sequence[Index]) -> str:
        return self.load(ravel_index(coordinates, self.shape))

    def load_all(self) -> list[str]:
        return [self.load(Index(offset)) for offset in range(self.size)]


def fits_in_registers(array: Any) -> bool:
    return math.prod(array.shape) <= MAX_REGISTER_SIZE


class ArrayBuilder:
    """Creates and stores the arrays of one kernel.

    Attributes:
        buffers: All writable buffers, in the order of their allocation.
        definitions: The C++ definitions of small constant arrays.
        constants: By parameter name, the constant arrays that are passed to the kernel.
        max_store_size: The element count of the largest array that is stored whole.
    """

    def __init__(self, writer: SourceWriter) -> None:
        self.writer = writer
        self.buffers: list[Buffer] = []
        self.definitions: list[str] = []
        self.constants: dict[str, np.ndarray] = {}
        self.max_store_size = 0
        self._constant_buffers: dict[tuple[np.dtype, bytes], Buffer] = {}
        self._scratch_buffers: dict[tuple[str, np.dtype], Buffer] = {}

    def from_scalars(self, shape: Sequence[int], dtype: np.dtype, scalars: Sequence[str]) -> Array:
        """`scalars` has one name for each element, or a single name for all of them."""

        def load(index: Index) -> str:
            candidates = scalars[index.offset : index.maximum + 1] if len(scalars) > 1 else scalars
            if len(set(candidates)) == 1:
                return candidates[0]
            offsets = range(index.offset, index.offset + len(candidates), index.alignment)
            cases = "".join(
                f"{index} == {offset} ? {scalars[offset]} : " for offset in offsets[:-1]
            )
            return self.writer.define_value(dtype, cases + scalars[offsets[-1]])

        return Array(tuple(shape), dtype, load)

    def from_buffer(self, shape: Sequence[int], buffer: Buffer) -> Array:
        """A small array is loaded now, so that later stores to `buffer` do not change it."""
        reads = {buffer: True} if buffer.is_writable else {}
        array = Array(tuple(shape), buffer.dtype, lambda i: self.load(buffer, i), reads, buffer)
        if buffer.is_writable and fits_in_registers(array):
            return self.from_scalars(shape, buffer.dtype, array.load_all())
        return array

    def from_constant(self, values: np.ndarray) -> Array:
        dtype = values.dtype
        is_uniform = values.tobytes() == values.ravel()[:1].tobytes() * values.size
        if is_uniform or values.size <= _MAX_SELECTED_CONSTANT_SIZE:
            literals = [format_literal(x, dtype) for x in values.flat[: 1 if is_uniform else None]]
            array = self.from_scalars(values.shape, dtype, literals)
            return dataclasses.replace(array, is_constant=True)

        def load(index: Index) -> str:
            if not index.terms:
                return format_literal(values.flat[index.offset], dtype)
            return self.load(self._get_constant_buffer(values), index)

        return Array(values.shape, dtype, load, is_constant=True)

    def _get_constant_buffer(self, values: np.ndarray) -> Buffer:
        key = values.dtype, values.tobytes()
        if key not in self._constant_buffers:
            name = self.writer.create_name("constant")
            self._constant_buffers[key] = Buffer(name, values.dtype, values.size, is_writable=False)
            # A non-finite literal is not a constant initializer.
            if values.size > _MAX_EMBEDDED_CONSTANT_SIZE or not np.isfinite(values).all():
                self.constants[name] = values
            else:
                literals = ", ".join(format_literal(x, values.dtype) for x in values.flat)
                qualifiers = f"alignas({VECTOR_BYTES}) __device__ const {get_c_type(values.dtype)}"
                self.definitions.append(f"{qualifiers} {name}[] = {{{literals}}};")
        return self._constant_buffers[key]

    def from_function(
        self,
        aval: Any,
        load: Callable[[Index], str],
        operands: Sequence[Array],
        *,
        is_elementwise: bool = False,
    ) -> Array:
        """Return the array like `aval` whose elements `load` computes from `operands`."""
        dtype = get_storage_dtype(aval.dtype)
        if fits_in_registers(aval):
            return self.from_scalars(aval.shape, dtype, [load(Index(i)) for i in range(aval.size)])
        if aval.size > _MAX_INDEXED_SIZE:
            raise UnsupportedProgramError(f"An array of shape {aval.shape} exceeds 32-bit indices.")
        reads: dict[Buffer, bool] = {}
        for operand in operands:
            for buffer, is_same_index in operand.reads.items():
                is_same_index &= is_elementwise and operand.size == aval.size
                reads[buffer] = reads.get(buffer, True) and is_same_index

        def load_once(index: Index) -> str:
            return self.writer.memoize_load((load, index), lambda: load(index))

        depth = 1 + max((operand.depth for operand in operands), default=0)
        return Array(tuple(aval.shape), dtype, load_once, reads, depth=depth)

    def allocate_buffer(self, size: int, dtype: Any, home: str | None = None) -> Buffer:
        buffer = Buffer(self.writer.create_name("buffer"), np.dtype(dtype), size, home=home)
        self.buffers.append(buffer)
        return buffer

    def get_scratch_buffer(self, purpose: str, size: int, dtype: Any) -> Buffer:
        """Return a buffer whose contents are valid until the next call with the same `purpose`."""
        key = purpose, np.dtype(dtype)
        if key not in self._scratch_buffers:
            self._scratch_buffers[key] = self.allocate_buffer(0, dtype)
        buffer = self._scratch_buffers[key]
        # Whole vectors, since `load` infers alignment from the size.
        buffer.size = max(buffer.size, -(-size // VECTOR_BYTES) * VECTOR_BYTES)
        return buffer

    def access_element(self, buffer: Buffer, index: Index, *, is_write: bool) -> str:
        """Return the C++ lvalue of an element, for use in the next statement."""
        if buffer.padded_bytes > _MAX_BUFFER_BYTES:
            raise UnsupportedProgramError(f"An array of {buffer.size:,} elements exceeds 4 GiB.")
        if buffer.is_writable:
            buffer.access_count += self.writer.frequency * self.writer.active_lane_count
            self.writer.record_access(buffer, index, is_write=is_write)
        # Apart from the 32-bit sum, the offset becomes an immediate operand of the instruction.
        return f"advance_pointer({buffer.name}, {Index(0, index.terms)})[{index.offset}]"

    def load(self, buffer: Buffer, index: Index) -> str:
        # A warp's uncoalesced load costs the same at any width, so a table row is loaded whole.
        width = math.gcd(
            VECTOR_BYTES // max(4, buffer.dtype.itemsize), buffer.size, index.alignment
        )
        if self.writer.group_size > 1 or not index.terms:
            width = 1
        start = Index(index.offset - index.offset % width, index.terms)

        def emit() -> str:
            element = self.access_element(buffer, start, is_write=False)
            if width == 1:
                return self.writer.declare_variable(buffer.dtype, element)
            name = self.writer.create_name("vector")
            self.writer.write_line(f"const auto {name} = load_vector<{width}>(&{element});")
            return name

        name = self.writer.memoize_load((buffer, start), emit)
        return name if width == 1 else f"{name}.items[{index.offset % width}]"

    def store(self, buffer: Buffer, index: Index, value: str) -> None:
        self.writer.write_line(f"{self.access_element(buffer, index, is_write=True)} = {value};")

    def copy_to_buffer(self, array: Array) -> Buffer:
        buffer = self.allocate_buffer(array.size, array.dtype)
        self._store_in_one_loop([(buffer, array)])
        return buffer

    def materialize(self, array: Array) -> Array:
        return self.from_buffer(array.shape, self.copy_to_buffer(array))

    def assign_buffers(self, assignments: Sequence[tuple[Buffer, Array]]) -> None:
        """Store each array to its buffer, as if all arrays were evaluated before any store."""
        assignments = [
            (buffer, array) for buffer, array in assignments if array.buffer is not buffer
        ]
        targets = {buffer for buffer, _ in assignments}

        # The largest buffers are stored first, so that only smaller arrays need a temporary copy.
        def reads_overwritten_element(array: Array) -> bool:
            return any(
                buffer in targets and buffer.size >= array.size and not is_same_index
                for buffer, is_same_index in array.reads.items()
            )

        assignments = [
            (buffer, self.materialize(array) if reads_overwritten_element(array) else array)
            for buffer, array in assignments
        ]
        for size in sorted({buffer.size for buffer in targets}, reverse=True):
            self._store_in_one_loop([pair for pair in assignments if pair[0].size == size])

    def _store_in_one_loop(self, assignments: Sequence[tuple[Buffer, Array]]) -> None:
        size = assignments[0][0].size
        self.max_store_size = max(self.max_store_size, size)
        with self.writer.open_parallel_loop(size) as index:
            values = [array.load(index) for _, array in assignments]
            for (buffer, _), value in zip(assignments, values, strict=True):
                self.store(buffer, index, value)
