"""Generates the CUDA source that runs one trial's function for a batch of trials."""

import dataclasses
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import jax
import numpy as np

from tdx._compiler import ir
from tdx._compiler.cuda import rules  # noqa: F401 (Importing it fills the registry.)
from tdx._compiler.cuda.arrays import Array, fits_in_registers
from tdx._compiler.cuda.dtypes import get_c_type, get_storage_dtype
from tdx._compiler.cuda.emitter import Emitter
from tdx._compiler.cuda.memory import VECTOR_BYTES, Buffer, get_block_size, plan_memory
from tdx._compiler.cuda.registry import lower_jaxpr
from tdx._compiler.cuda.writer import BARRIER, WARP_SIZE

ENTRY_POINT = "run_trials"

_MIN_GROUP_SIZE = 8
_MAX_GROUP_SIZE = 256
# A lane's share of the parallel statements, near the scalar statements that every lane repeats.
_WORK_PER_LANE = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """CUDA source, and what is needed to launch it.

    The kernel's parameters are pointers to: the int32 trial count, `constants`, the inputs, the
    state as an operand (unused), the same state as a result, and the workspace.

    Attributes:
        group_size: The threads for each trial. Results do not depend on it.
        workspace_bytes: The global memory for each trial's temporary arrays.
        max_store_size: The element count of the largest array that the function stores whole.
    """

    source: str = dataclasses.field(repr=False)
    parameter_count: int
    group_size: int
    workspace_bytes: int
    max_store_size: int
    constants: tuple[np.ndarray, ...] = dataclasses.field(repr=False)

    @property
    def block_size(self) -> int:
        return get_block_size(self.group_size)

    def get_block_count(self, trial_count: int) -> int:
        return -(-trial_count * self.group_size // self.block_size)


def generate_kernel(
    function: Callable[[list[Any], list[Any]], Sequence[Any]],
    inputs: Sequence[Any],
    input_axes: Sequence[int | None],
    state: Sequence[Any],
    group_size: int | None = None,
) -> Kernel:
    """Generate the kernel that computes `state = function(inputs, state)` in place for each trial.

    Args:
        inputs: The shapes and dtypes of one trial's read-only arrays.
        input_axes: For each input, 0 if every trial has its own, or None if all trials share it.
        state: The shapes and dtypes of one trial's state. PRNG keys must be unwrapped.
        group_size: A power of two up to 256. The default depends on the function's array work.

    Raises:
        UnsupportedProgramError: The function has a primitive or a dtype with no CUDA rule.
    """
    trace = lower_jaxpr(jax.make_jaxpr(function)(list(inputs), list(state)))
    emitter = _emit_body(trace, inputs, state, group_size or 1)
    if group_size is None and (chosen_size := _choose_group_size(emitter)) > 1:
        emitter = _emit_body(trace, inputs, state, chosen_size)
    return _assemble_kernel(emitter, inputs, input_axes, state)


def _choose_group_size(serial_emitter: Emitter) -> int:
    writer = serial_emitter.writer
    lane_count = min(writer.parallel_work / _WORK_PER_LANE, writer.max_parallel_count)
    if lane_count <= _MIN_GROUP_SIZE / 2:
        return 1
    return min(1 << (int(np.ceil(lane_count)) - 1).bit_length(), _MAX_GROUP_SIZE)


def _emit_body(
    trace: ir.Trace, inputs: Sequence[Any], state: Sequence[Any], group_size: int
) -> Emitter:
    emitter = Emitter(group_size)
    builder = emitter.arrays
    arrays = _load_inputs(emitter, inputs)
    targets = []
    for position, aval in enumerate(state):
        name = f"state{position}"
        dtype = get_storage_dtype(aval.dtype)
        if fits_in_registers(aval):
            targets.append(Buffer(name, dtype, aval.size))
        else:
            targets.append(builder.allocate_buffer(aval.size, dtype, home=name))
        arrays.append(builder.from_buffer(aval.shape, targets[-1]))
    results = emitter.emit_trace(trace, arrays, owned=targets)
    _store_results(emitter, list(zip(targets, results, strict=True)))
    return emitter


def _load_inputs(emitter: Emitter, inputs: Sequence[Any]) -> list[Array]:
    arrays = []
    for position, aval in enumerate(inputs):
        dtype = get_storage_dtype(aval.dtype)
        buffer = Buffer(f"input{position}", dtype, aval.size, is_writable=False)
        array = emitter.arrays.from_buffer(aval.shape, buffer)
        if not aval.shape:
            (name,) = array.load_all()
            if emitter.group_size > WARP_SIZE:
                # Programs with such groups are short of registers, and a block is one trial.
                emitter.writer.write_line(f"__shared__ {get_c_type(dtype)} scalar{position};")
                emitter.writer.write_line(f"if (lane == 0) scalar{position} = {name};")
                name = f"scalar{position}"
            array = emitter.arrays.from_scalars((), dtype, [name])
        arrays.append(array)
    # It also completes the prologue's copies to shared memory.
    emitter.writer.write_line(BARRIER)
    return arrays


def _store_results(emitter: Emitter, assignments: list[tuple[Buffer, Array]]) -> None:
    emitter.arrays.assign_buffers([pair for pair in assignments if pair[0].home])
    emitter.writer.synchronize_lanes()
    with emitter.writer.open_single_lane_scope():
        for buffer, array in assignments:
            for offset, value in enumerate(() if buffer.home else array.load_all()):
                emitter.writer.write_line(f"{buffer.name}[{offset}] = {value};")


def _assemble_kernel(
    emitter: Emitter, inputs: Sequence[Any], input_axes: Sequence[int | None], state: Sequence[Any]
) -> Kernel:
    builder = emitter.arrays
    group_size = emitter.group_size
    block_size = get_block_size(group_size)
    plan = plan_memory(builder.buffers, group_size)

    # With `__restrict__`, the compiler would assume that other lanes never change a buffer.
    qualifier = "__restrict__ " if group_size == 1 else ""

    def declare_input(name: str, aval: Any) -> str:
        return f"const {get_c_type(aval.dtype)}* __restrict__ {name}"

    def format_copy(target: str | None, source: str | None, size: int) -> str:
        return f"for (uint32 i = lane; i < {size}; i += GROUP_SIZE) {target}[i] = {source}[i];"

    parameters = [
        "const int32* trial_count",
        *(declare_input(name, values) for name, values in builder.constants.items()),
        *(declare_input(f"input{i}", aval) for i, aval in enumerate(inputs)),
        *(f"const void* operand{i}" for i in range(len(state))),
        *(f"{get_c_type(aval.dtype)}* {qualifier}state{i}" for i, aval in enumerate(state)),
        f"uint8* {qualifier}workspace",
    ]
    strides = {f"input{i}": a.size for i, a in enumerate(inputs) if input_axes[i] is not None}
    strides |= {f"state{i}": aval.size for i, aval in enumerate(state)}
    strides["workspace"] = plan.workspace_bytes
    shared_bytes = max(plan.shared_bytes * block_size // group_size, VECTOR_BYTES)
    lines = [
        resources.files(__package__).joinpath("prelude.h").read_text(encoding="utf-8"),
        f"constexpr int GROUP_SIZE = {group_size};",
        *builder.definitions,
        f'extern "C" __global__ void __launch_bounds__({block_size}) {ENTRY_POINT}(',
        ",\n".join(parameters) + ") {",
        "const uint32 lane = threadIdx.x % GROUP_SIZE;",
        f"const uint32 group = {'threadIdx.x / GROUP_SIZE' if group_size < block_size else 0};",
        f"const uint32 trial = blockIdx.x * {block_size // group_size} + group;",
        "if (trial >= uint32(*trial_count)) return;",
        *(f"{name} += uint64(trial) * {stride};" for name, stride in strides.items()),
        f"alignas({VECTOR_BYTES}) __shared__ uint8 block_memory[{shared_bytes}];",
        f"uint8* const shared = block_memory + group * {plan.shared_bytes};",
        *plan.declarations,
        *(format_copy(buffer.name, buffer.home, buffer.size) for buffer in plan.cached),
        *emitter.writer.lines,
        *(format_copy(buffer.home, buffer.name, buffer.size) for buffer in plan.cached),
        "}\n",
    ]
    return Kernel(
        source="\n".join(lines),
        parameter_count=len(parameters),
        group_size=group_size,
        workspace_bytes=plan.workspace_bytes,
        max_store_size=builder.max_store_size,
        # As bytes, since JAX narrows 64-bit arrays unless x64 is enabled.
        constants=tuple(values.ravel().view(np.uint8) for values in builder.constants.values()),
    )
