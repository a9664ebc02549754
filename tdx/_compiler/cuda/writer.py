"""Writes the statements of a kernel: scopes, loops over a group of threads, and barriers.

The `group_size` threads of a trial are its lanes. Outside a divergent region, every lane executes
the same statements on the same values.
"""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from tdx._compiler.cuda.barriers import Access, BarrierTracker
from tdx._compiler.cuda.dtypes import get_c_type
from tdx._compiler.cuda.indices import Index

WARP_SIZE = 32
BARRIER = "sync_group<GROUP_SIZE>();"

# Full unrolling lets the compiler keep a thread's local arrays in registers.
_MAX_FULL_UNROLL_COUNT = 32
_PARTIAL_UNROLL_COUNT = 4
# A longer body has enough independent work, and unrolling it would spill registers.
_MAX_UNROLLED_LINE_COUNT = 64


class SourceWriter:
    """Accumulates C++ statements, and merges common subexpressions.

    Attributes:
        frequency: A lane's estimated executions of the current statement, for each iteration of
            the kernel's outer loop.
        parallel_work: The sum of `frequency` over the statements in divergent regions.
        max_parallel_count: The largest element count of a parallel loop.
    """

    def __init__(self, group_size: int) -> None:
        self.group_size = group_size
        self.lines: list[str] = []
        self.frequency = 1.0
        self.parallel_work = 0.0
        self.max_parallel_count = 1
        self._name_counter = itertools.count()
        self._scopes: list[dict[Hashable, Any]] = [{}]
        self._memory_version = 0
        self._barriers = BarrierTracker()
        self._region_accesses: set[Access] | None = None
        self._lane_index: Index | None = None
        self._is_single_lane = False

    @property
    def active_lane_count(self) -> int:
        """The lanes that execute the current statement on distinct elements, approximately."""
        return 1 if self._region_accesses is None or self._is_single_lane else self.group_size

    def create_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._name_counter)}"

    def write_line(self, line: str) -> None:
        self.lines.append(line)
        if self._region_accesses is not None and not self._is_single_lane:
            self.parallel_work += self.frequency

    def declare_variable(self, dtype: Any, expression: str = "{}") -> str:
        name = self.create_name("v")
        self.write_line(f"{get_c_type(dtype)} {name} = {expression};")
        return name

    def define_value(self, dtype: Any, expression: str) -> str:
        """Return a name for `expression`, which must not read memory or a mutable variable."""
        key = get_c_type(dtype), expression
        return self._memoize(key, lambda: self.declare_variable(dtype, expression))

    def memoize_load(self, key: Hashable, emit: Callable[[], str]) -> str:
        """Return `emit()`, or its earlier result for `key` if no store can have intervened."""
        return self._memoize((key, self._memory_version), emit)

    def _memoize(self, key: Hashable, emit: Callable[[], str]) -> str:
        for scope in reversed(self._scopes):
            if key in scope:
                return scope[key]
        name = self._scopes[-1][key] = emit()
        return name

    def record_access(self, buffer: Hashable, index: Index | None, *, is_write: bool) -> None:
        """Call this before writing the statement that accesses `buffer[index]`."""
        self._memory_version += is_write
        access = Access(buffer, is_write, index is not None and index == self._lane_index)
        if self._region_accesses is not None:
            self._region_accesses.add(access)
        elif self.group_size > 1 and self._barriers.add_accesses([access]):
            self.lines.append(BARRIER)

    def synchronize_lanes(self) -> None:
        """Complete all earlier accesses. The barrier analysis does not follow branches."""
        self._memory_version += 1
        if self._region_accesses is None and self._barriers.clear_accesses():
            self.lines.append(BARRIER)

    @contextlib.contextmanager
    def open_scope(self, header: str, frequency: float = 1) -> Iterator[None]:
        outer_frequency = self.frequency
        self.lines.append(header + " {")
        self._scopes.append({})
        self.frequency *= frequency
        yield
        self.frequency = outer_frequency
        self._scopes.pop()
        self.lines.append("}")

    @contextlib.contextmanager
    def open_uniform_scope(self, header: str, frequency: float = 1) -> Iterator[None]:
        """A loop or branch that all lanes execute together, and that may contain barriers."""
        self.synchronize_lanes()
        with self.open_scope(header, frequency):
            yield
            self.synchronize_lanes()

    @contextlib.contextmanager
    def open_divergent_region(self) -> Iterator[None]:
        """Statements in which lanes differ. Their accesses must not conflict with each other."""
        if self._region_accesses is not None:
            yield
            return
        start = len(self.lines)
        self._region_accesses = set()
        yield
        if self.group_size > 1 and self._barriers.add_accesses(self._region_accesses):
            self.lines.insert(start, BARRIER)
        self._region_accesses = None

    @contextlib.contextmanager
    def open_serial_loop(self, count: int, *, unroll: bool = False) -> Iterator[Index]:
        """A loop without barriers. With `unroll`, a short loop is unrolled completely."""
        name = self.create_name("i")
        is_short = unroll and count <= _MAX_FULL_UNROLL_COUNT
        start = len(self.lines)
        self._memory_version += 1
        with self.open_scope(f"for (uint32 {name} = 0; {name} < {count}; {name}++)", count):
            yield Index.from_expression(name, count)
        is_long_body = len(self.lines) - start > _MAX_UNROLLED_LINE_COUNT
        unroll_count = count if is_short else 1 if is_long_body else _PARTIAL_UNROLL_COUNT
        self.lines.insert(start, f"#pragma unroll {unroll_count}")

    @contextlib.contextmanager
    def open_bounds_check(self, index: Index, bound: int) -> Iterator[Index]:
        """A scope that is executed if `index < bound`."""
        with self.open_scope(f"if ({index} < {bound})" if index.maximum >= bound else ""):
            yield Index.from_expression(str(index), bound) if index.maximum >= bound else index

    @contextlib.contextmanager
    def open_parallel_loop(self, count: int) -> Iterator[Index]:
        """A loop in which lane `i % group_size` executes iteration `i`."""
        self.max_parallel_count = max(self.max_parallel_count, count)
        row_count = -(-count // self.group_size)
        with (
            self.open_divergent_region(),
            self.open_serial_loop(row_count, unroll=self.group_size == 1) as row,
        ):
            if self.group_size > WARP_SIZE:  # Programs with such groups are short of registers.
                self.lines.append("const uint32 lane = reload_lane<GROUP_SIZE>();")
            lane = Index.from_expression("lane", self.group_size)
            with self.open_bounds_check(row * self.group_size + lane, count) as index:
                self._lane_index = index
                yield index
                self._lane_index = None

    @contextlib.contextmanager
    def open_single_lane_scope(self) -> Iterator[None]:
        self._is_single_lane = True
        with self.open_divergent_region(), self.open_scope("if (lane == 0)"):
            yield
        self._is_single_lane = False
