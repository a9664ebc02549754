"""Serialized programs for an executor's workers, which have none of the user's code."""

import dataclasses
import functools
import uuid

import jax

from tdx._compiler.cuda.errors import UnsupportedProgramError
from tdx._engine.batch import programs
from tdx._engine.batch.accelerator import AcceleratorProgram, Compiler, KernelSelector
from tdx._engine.batch.kernels import TrialKernel, generate_trial_kernel
from tdx._engine.batch.programs import Loop
from tdx._engine.batch.stages import Functions, Program, Stages, get_cached_program
from tdx._engine.batch.verification import get_verification_width
from tdx._engine.definition.signature import ProgramSignature


@dataclasses.dataclass(frozen=True)
class ExportedFunctions:
    """The stages of one loop as StableHLO, from `jax.export`."""

    stages: tuple[bytes, ...]
    x64: bool
    uses_loop_options: bool
    is_sequential: bool
    is_scalar: bool
    jax_version: str

    def check_jax_version(self) -> None:
        if self.jax_version != jax.__version__:
            raise RuntimeError(
                f"This worker has JAX {jax.__version__}, but the sweep's caller has "
                f"{self.jax_version}. Results could differ, so install the same version on both."
            )

    def load_functions(self) -> Functions:
        self.check_jax_version()
        with jax.enable_x64(self.x64):
            exported = [jax.export.deserialize(bytearray(stage)) for stage in self.stages]
        arguments = []
        for stage in exported:
            shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in stage.in_avals]
            arguments.append(jax.tree.unflatten(stage.in_tree, shapes)[0])
        stages = Stages(*(stage.call for stage in exported))
        return Functions(
            stages,
            Stages(*arguments),
            self.x64,
            self.uses_loop_options,
            self.is_sequential,
            self.is_scalar,
        )

    def load_program(self, platform: str) -> Program:
        return get_cached_program(platform, ExportedFunctions.load_functions, self)


@dataclasses.dataclass(frozen=True)
class ExportedAcceleratorProgram:
    """All that a worker needs to select between the kernel and the XLA loop on its own device.

    Attributes:
        kernel: The kernel, or the reason why none could be generated.
        functions: The loops at the block's width.
        verification_functions: The loops at the width for verification.
        identifier: The key under which a worker caches the loaded program.
    """

    compiler: Compiler
    kernel: TrialKernel | str = dataclasses.field(compare=False)
    functions: dict[Loop, ExportedFunctions] = dataclasses.field(compare=False)
    verification_functions: dict[Loop, ExportedFunctions] = dataclasses.field(compare=False)
    identifier: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    def get_kernel(self) -> TrialKernel:
        if isinstance(self.kernel, str):
            raise UnsupportedProgramError(self.kernel)
        return self.kernel

    def load_program(self, platform: str) -> AcceleratorProgram:
        return _load_accelerator_program(self)


@functools.lru_cache(maxsize=64)
def export_functions(
    signature: ProgramSignature, width: int, loop: Loop, platforms: tuple[str, ...]
) -> ExportedFunctions:
    functions = programs.build_functions(signature, width, loop)
    try:
        exported = [
            jax.export.export(jax.jit(function), platforms=platforms)(*shapes)
            for function, shapes in zip(functions.stages, functions.arguments, strict=True)
        ]
    except NotImplementedError as error:
        error.add_note("An executor's workers get a compiled program, which cannot call Python.")
        raise
    stages = tuple(bytes(stage.serialize()) for stage in exported)
    return ExportedFunctions(
        stages,
        functions.x64,
        functions.uses_loop_options,
        functions.is_sequential,
        functions.is_scalar,
        jax.__version__,
    )


@functools.lru_cache(maxsize=64)
def export_accelerator_program(
    signature: ProgramSignature, width: int, compiler: Compiler, platforms: tuple[str, ...]
) -> ExportedAcceleratorProgram:
    kernel: TrialKernel | str = ""
    if compiler != "xla":
        try:
            kernel = generate_trial_kernel(signature)
        except UnsupportedProgramError as error:
            if compiler != "auto":
                raise
            kernel = str(error)
    loops = [Loop.FIXED] if compiler in ("auto", "xla") else []
    verification_loops = []
    if isinstance(kernel, TrialKernel):
        loops.append(kernel.following_loop)
        verification_loops = [Loop.SHORT, kernel.following_loop] if compiler == "auto" else []
    verification_width = get_verification_width(programs.get_flat_layout(signature).shapes)

    def export_loops(loops: list[Loop], width: int) -> dict[Loop, ExportedFunctions]:
        return {loop: export_functions(signature, width, loop, platforms) for loop in loops}

    return ExportedAcceleratorProgram(
        compiler,
        kernel,
        export_loops(loops, width),
        export_loops(verification_loops, verification_width),
    )


@functools.lru_cache(maxsize=64)
def _load_accelerator_program(exported: ExportedAcceleratorProgram) -> AcceleratorProgram:
    first_functions = next(iter(exported.functions.values()))
    first_functions.check_jax_version()
    selector = KernelSelector(
        exported.compiler,
        exported.get_kernel,
        lambda loop: exported.verification_functions[loop].load_functions(),
        x64=first_functions.x64,
    )
    return AcceleratorProgram(selector, lambda loop: exported.functions[loop].load_functions())
