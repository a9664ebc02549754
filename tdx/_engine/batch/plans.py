"""How trials are batched on each type of device. All plans agree up to rounding.

A plan is a frozen dataclass with `block`, `backend`, `workers`, `devices`, `width`, `program` and
`portable`, and is a member of the union `Plan`.
"""

import dataclasses
import os
from typing import ClassVar, Literal

import jax

from tdx._core.component import require_count
from tdx._engine.batch import programs, widths
from tdx._engine.batch.accelerator import COMPILERS, AcceleratorProgram, Compiler, get_local_program
from tdx._engine.batch.export import (
    ExportedAcceleratorProgram,
    ExportedFunctions,
    export_accelerator_program,
    export_functions,
)
from tdx._engine.batch.programs import Loop
from tdx._engine.batch.stages import Program
from tdx._engine.definition.signature import ProgramSignature


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None:
            require_count(name, count, 1)


@dataclasses.dataclass(frozen=True)
class CpuPlan:
    """Runs small blocks of trials on CPU threads, each block as one native kernel.

    Attributes:
        block: The number of trials in a block, at least 1. `None` fills the vector registers, as
            far as the caches and memory allow.
        threads: The number of threads, at least 1. `None` uses every core that the process may use.
        compiler: `"auto"` applies tdx's compiler passes. `"xla"` is a reference: plain
            `jax.vmap` of the trial functions, compiled by XLA. Results can differ by rounding.

    Raises:
        ValueError: If `block` or `threads` is not a positive integer, or `compiler` is unknown.

    >>> CpuPlan(block=8, threads=2).workers
    2
    """

    block: int | None = None
    threads: int | None = None
    compiler: Literal["auto", "xla"] = "auto"
    backend: ClassVar[str | None] = "cpu"

    def __post_init__(self) -> None:
        _check_counts(block=self.block, threads=self.threads)
        if self.compiler not in ("auto", "xla"):
            raise ValueError(f"CpuPlan's compiler must be 'auto' or 'xla', not {self.compiler!r}.")

    @property
    def workers(self) -> int:
        """The number of blocks that run concurrently."""
        has_affinity = hasattr(os, "sched_getaffinity")
        core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
        return self.threads or max(core_count or 1, len(self.devices))

    @property
    def devices(self) -> list[jax.Device]:
        """JAX's local CPU devices."""
        return jax.local_devices(backend=self.backend)

    def width(self, problem: ProgramSignature, trials: int) -> int:
        """Choose the number of trials in a block. The engine calls it.

        Args:
            problem: The signature of the experiment's program.
            trials: The number of trials to run.

        Returns:
            `block` if it is set, and otherwise 1 or a power of two from 8 to 64.
        """
        if self.block is not None:
            return self.block
        return widths.choose_cpu_program_width(problem, trials, self.workers)

    @property
    def loop(self) -> Loop:
        """The step loop that `compiler` selects."""
        return Loop.PLAIN if self.compiler == "xla" else Loop.ADAPTIVE

    def program(self, problem: ProgramSignature, width: int) -> Program:
        """Get the program for local threads. The engine calls it.

        Args:
            problem: The signature of the experiment's program.
            width: The number of trials in a block.

        Returns:
            The traced program, from the cache if possible. It compiles on first use.
        """
        return programs.get_cpu_program(problem, width, self.loop)

    def portable(self, problem: ProgramSignature, width: int) -> ExportedFunctions:
        """Export the program for an executor's workers. The engine calls it.

        Args:
            problem: The signature of the experiment's program.
            width: The number of trials in a block.

        Returns:
            The program as StableHLO, which can be pickled and needs no user code.
        """
        return export_functions(problem, width, self.loop, ("cpu",))


@dataclasses.dataclass(frozen=True)
class AcceleratorPlan:
    """Runs wide blocks of trials on each device. On an NVIDIA GPU, a block is one CUDA kernel.

    Attributes:
        block: The number of trials in a block, at least 1. `None` fills the device, as far as its
            memory allows.
        compiler: `"cuda"` requires the generated kernel. `"xla"` is a loop of XLA's own kernels,
            for any device. `"emulator"` runs the generated kernel on the host, for tests and
            debugging. `"auto"` verifies each new kernel against the XLA loop on a short run, and
            uses that loop if the kernel cannot be built or launched, or disagrees.

    Raises:
        ValueError: If `block` is not a positive integer, or `compiler` is unknown.

    >>> plan = AcceleratorPlan(block=4096, compiler="xla")
    """

    block: int | None = None
    compiler: Compiler = "auto"
    backend: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        _check_counts(block=self.block)
        if self.compiler not in COMPILERS:
            raise ValueError(
                f"AcceleratorPlan's compiler must be one of {COMPILERS}, not {self.compiler!r}."
            )

    @property
    def workers(self) -> int:
        """The number of blocks that run concurrently, which is one for each device."""
        return len(self.devices)

    @property
    def devices(self) -> list[jax.Device]:
        """The local devices of JAX's default backend."""
        return jax.local_devices()

    def width(self, problem: ProgramSignature, trials: int) -> int:
        """Choose the number of trials in a block. The engine calls it.

        Args:
            problem: The signature of the experiment's program.
            trials: The number of trials to run.

        Returns:
            `block` if it is set. Otherwise the width that divides `trials` evenly into the fewest
            blocks that fit the smallest device.
        """
        if self.block is not None:
            return self.block
        return widths.choose_accelerator_width(problem, trials, self.devices)

    def program(self, problem: ProgramSignature, width: int) -> AcceleratorProgram:
        """Get the program for the local devices. The engine calls it.

        Args:
            problem: The signature of the experiment's program.
            width: The number of trials in a block.

        Returns:
            A cached program that selects the kernel or the XLA loop on first use on a device.
        """
        return get_local_program(problem, width, self.compiler)

    def portable(self, problem: ProgramSignature, width: int) -> ExportedAcceleratorProgram:
        """Export the program for an executor's workers. The engine calls it.

        Args:
            problem: The signature of the experiment's program.
            width: The number of trials in a block.

        Returns:
            The kernel's source and the XLA loops, which can be pickled and need no user code.
        """
        # A cluster's workers may have a GPU even if its client has none.
        local_platform = jax.export.default_export_platform()
        platforms = tuple(dict.fromkeys([local_platform, "cuda", "cpu"]))
        return export_accelerator_program(problem, width, self.compiler, platforms)


Plan = CpuPlan | AcceleratorPlan


def resolve_plan(plan: object) -> Plan:
    """Return `plan`, or the plan for JAX's default backend if it is None."""
    if plan is None:
        return CpuPlan() if jax.default_backend() == "cpu" else AcceleratorPlan()
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must be tdx.CpuPlan() or tdx.AcceleratorPlan(), not {plan!r}.")
    return plan
