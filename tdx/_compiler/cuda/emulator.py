"""Runs a generated kernel on the host, for tests and debugging. It needs a C++17 compiler."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from tdx._compiler.cuda.errors import KernelError
from tdx._compiler.cuda.kernel import ENTRY_POINT, Kernel

OPTIMIZATION_OPTION = "-O1"
_OPTIONS = "-std=c++17 -w -ffp-contract=off -fno-strict-aliasing -shared -fPIC"


def compile_library(kernel: Kernel) -> ctypes.CDLL:
    """Compile `kernel` with the compiler that `CXX` names, or with `c++`."""
    return _compile_source(kernel.source, kernel.parameter_count)


@functools.lru_cache(maxsize=64)
def _compile_source(kernel_source: str, parameter_count: int) -> ctypes.CDLL:
    arguments = ", ".join(f"Argument{{arguments[{i}]}}" for i in range(parameter_count))
    source = "\n".join(
        [
            resources.files(__package__).joinpath("emulator.h").read_text(encoding="utf-8"),
            kernel_source,
            f"void emulator::call_kernel() {{ {ENTRY_POINT}({arguments}); }}\n",
        ]
    )
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "kernel.so")
        command = [*compiler, OPTIMIZATION_OPTION, *_OPTIONS.split(), "-xc++", "-", "-o", str(path)]
        try:
            subprocess.run(command, input=source, text=True, capture_output=True, check=True)
        except FileNotFoundError:
            raise KernelError(
                f"The emulator needs the C++ compiler '{compiler[0]}'. Install it, or set CXX."
            ) from None
        except subprocess.CalledProcessError as error:
            raise KernelError(f"{compiler[0]} failed:\n{error.stderr[:2000]}") from None
        return ctypes.CDLL(str(path))


def emulate_kernel(
    kernel: Kernel, operands: Sequence[np.ndarray], state: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return the new state. `operands` are the kernel's parameters before the state."""
    trial_count = len(state[0])
    results = [np.array(leaf, order="C") for leaf in state]
    # Not zeros, which would hide a read of uninitialized memory.
    workspace = np.full(trial_count * kernel.workspace_bytes, 0xFF, np.uint8)
    arrays = [
        *(np.array(operand, order="C") for operand in operands),
        *results,
        *results,
        workspace,
    ]
    pointers = (ctypes.c_void_p * kernel.parameter_count)(*(array.ctypes.data for array in arrays))
    library = compile_library(kernel)
    library.emulate_kernel(pointers, kernel.get_block_count(trial_count), kernel.block_size)
    return results
