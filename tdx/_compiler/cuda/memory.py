"""Buffers, and their placement in local, shared or global memory."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tdx._compiler.cuda.dtypes import get_c_type
from tdx._compiler.cuda.writer import WARP_SIZE

VECTOR_BYTES = 16
"""The widest load, and the alignment of every temporary buffer."""

# A block may declare 48 KiB, of which some is left for scalar inputs.
_MAX_STATIC_SHARED_BYTES = 46 * 1024
# More shared or local memory than this leaves too few warps on a multiprocessor to hide latency.
_SHARED_BYTES_PER_THREAD = 384
_LOCAL_BYTES_PER_THREAD = 2048
_SHARED_BANK_ROW_BYTES = 128
# A state array with fewer accesses per element and iteration stays in global memory.
_MIN_ACCESS_DENSITY = 0.25


@dataclasses.dataclass(eq=False)
class Buffer:
    """One trial's array in memory.

    Attributes:
        name: The C++ pointer to its first element.
        home: For a state array, the pointer to its copy in global memory.
        access_count: The estimated accesses for each iteration of the kernel's outer loop.
    """

    name: str
    dtype: np.dtype
    size: int
    is_writable: bool = True
    home: str | None = None
    access_count: float = 0

    @property
    def padded_bytes(self) -> int:
        return -(-max(1, self.size) * self.dtype.itemsize // VECTOR_BYTES) * VECTOR_BYTES


@dataclasses.dataclass
class MemoryPlan:
    """The declarations of all writable buffers.

    Attributes:
        cached: The state arrays that the kernel copies to shared or local memory, and back.
        shared_bytes: The shared memory of one trial.
        workspace_bytes: The global memory for one trial's other temporary buffers.
    """

    declarations: list[str] = dataclasses.field(default_factory=list)
    cached: list[Buffer] = dataclasses.field(default_factory=list)
    shared_bytes: int = 0
    workspace_bytes: int = 0


def get_block_size(group_size: int) -> int:
    """Return the threads in a block. Groups smaller than a warp share one."""
    return max(WARP_SIZE, group_size)


def plan_memory(buffers: Sequence[Buffer], group_size: int) -> MemoryPlan:
    """Give fast memory to the buffers with the most accesses per byte.

    A group uses shared memory. A single thread uses local memory, which the hardware interleaves
    over a warp, so that its accesses are coalesced.
    """
    plan = MemoryPlan()
    free_bytes = _LOCAL_BYTES_PER_THREAD
    if group_size > 1:
        free_bytes = min(_SHARED_BYTES_PER_THREAD * group_size, _MAX_STATIC_SHARED_BYTES)
    for buffer in sorted(buffers, key=lambda buffer: -buffer.access_count / buffer.padded_bytes):
        c_type = get_c_type(buffer.dtype)
        pointer = f"{c_type}* const {buffer.name}"
        is_sparse = buffer.access_count < _MIN_ACCESS_DENSITY * buffer.size
        if buffer.padded_bytes <= free_bytes and not (buffer.home and is_sparse):
            free_bytes -= buffer.padded_bytes
            if buffer.home:
                plan.cached.append(buffer)
            if group_size == 1:
                declaration = f"alignas({VECTOR_BYTES}) {c_type} {buffer.name}[{buffer.size or 1}];"
            else:
                declaration = f"{pointer} = ({c_type}*)(shared + {plan.shared_bytes});"
                plan.shared_bytes += buffer.padded_bytes
        elif buffer.home:
            declaration = f"{pointer} = {buffer.home};"
        else:
            declaration = f"{pointer} = ({c_type}*)(workspace + {plan.workspace_bytes});"
            plan.workspace_bytes += buffer.padded_bytes
        plan.declarations.append(declaration)
    if plan.shared_bytes and group_size < WARP_SIZE:
        # The groups of a warp start in different banks.
        plan.shared_bytes += (4 * group_size - plan.shared_bytes) % _SHARED_BANK_ROW_BYTES
    return plan
