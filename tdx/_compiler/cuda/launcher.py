"""Calls a generated kernel as a JAX operation."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from tdx._compiler.cuda import emulator, nvrtc
from tdx._compiler.cuda.kernel import ENTRY_POINT, Kernel

# XLA's built-in target for PTX. It passes the operands' pointers and then the results'.
_PTX_TARGET = "__gpu$xla.gpu.ptx"


def launch_kernel(
    kernel: Kernel, inputs: Sequence[Any], state: Sequence[Any], architecture: int | None
) -> list[Array]:
    """Return the state after `kernel`. Under `jit`, a donated state is updated in place.

    Args:
        inputs: The read-only arrays, with a leading trial axis where the kernel expects one.
        state: The state arrays, each with a leading trial axis.
        architecture: The GPU's compute capability, or None for the host emulator.
    """
    trial_count = len(state[0])
    operands = [np.int32(trial_count), *kernel.constants, *inputs]
    result_shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in state]
    if architecture is None:
        emulator.compile_library(kernel)  # Here, so that an error is not raised from a callback.
        return jax.pure_callback(
            lambda *arrays: emulator.emulate_kernel(kernel, *arrays), result_shapes, operands, state
        )
    workspace = jax.ShapeDtypeStruct((trial_count, max(1, kernel.workspace_bytes)), np.uint8)
    call = jax.ffi.ffi_call(
        _PTX_TARGET,
        [*result_shapes, workspace],
        input_output_aliases={len(operands) + i: i for i in range(len(state))},
    )
    dimensions = dict.fromkeys(["grid_y", "grid_z", "block_y", "block_z"], 1) | {
        "grid_x": kernel.get_block_count(trial_count),
        "block_x": kernel.block_size,
        "shared_mem_bytes": 0,
    }
    results = call(
        *operands,
        *state,
        name=ENTRY_POINT,
        kernel_type="ptx",
        kernel_data=nvrtc.compile_to_ptx(kernel.source, architecture),
        **{name: np.int32(size) for name, size in dimensions.items()},
    )
    return list(results[:-1])
