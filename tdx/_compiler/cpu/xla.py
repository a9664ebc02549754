"""The code that depends on XLA's versions, flags and attributes."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn

from tdx._compiler.ir import expand_equation, iterate_equations
from tdx._compiler.primitives import ELEMENTWISE, find_primitive_set

# GPU figures are measured on JAX 0.11.2, whose CPU back end aborts the process on the kernel tag.
SUPPORTS_KERNEL_TAG = jax.__version_info__ >= (0, 12, 1)

UNOPTIMIZED_OPTIONS = {"xla_backend_optimization_level": 0}
"""The compiler options that skip LLVM's optimizations."""

# The kernel tag skips XLA's own checks, and an operation that needs the runtime (a callback, a
# sort, LAPACK, a large product) then aborts the process. So only these primitives are tagged.
_KERNEL_PRIMITIVES = ELEMENTWISE | find_primitive_set(
    """argmax argmin bitcast_convert_type broadcast_in_dim closed_call concatenate cond cummax
    cummin cumprod cumsum custom_jvp_call custom_vmap dynamic_slice dynamic_update_slice gather
    iota jit optimization_barrier pad random_bits random_fold_in random_seed random_split
    random_unwrap random_wrap reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum
    reshape rev scan scatter scatter_add scatter_max scatter_min scatter_mul scatter_sub slice split
    squeeze stack tile transpose unstack while xla_metadata_value"""
)


def get_max_block_width(state_bytes: int) -> int:
    """Return the largest efficient batch size for trials with a state of `state_bytes`.

    XLA unrolls some loops over 32 trials into scalar code. Batches of 64 avoid that, but are slower
    once their states exceed the cache.
    """
    return 32 if state_bytes > 4096 else 64


def calls_runtime(equation: JaxprEqn) -> bool:
    """Return whether `equation` may call Python or a library, as a callback, solve or sort does."""
    primitives = {nested.primitive for nested in expand_equation(equation)}
    return not primitives - {lax.dot_general_p} <= _KERNEL_PRIMITIVES


def tag_as_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make XLA compile `function` as one native kernel, if all of its primitives allow that.

    Otherwise XLA dispatches each operation of each step separately.
    """
    if not SUPPORTS_KERNEL_TAG:
        return function
    jitted = jax.jit(function)

    def run_kernel(*arguments: Any) -> Any:
        equations = iterate_equations(jitted.trace(*arguments).jaxpr)
        if any(equation.primitive not in _KERNEL_PRIMITIVES for equation in equations):
            return jitted(*arguments)
        return set_xla_metadata(jitted(*arguments), xla_cpu_small_call="true", inlineable="false")

    return run_kernel


def prepare_loop_body(function: Callable[..., Any]) -> Callable[..., Any]:
    """Prepare `function`, the body of a CPU loop, to be part of one kernel.

    With several cores, XLA runs a loop through its scheduler if the body has independent operations
    on large arrays, at four times the cost. A body that is already one kernel has none. The loop
    must carry a value in addition to the kernel's results: XLA treats a body that consists of one
    call as the identity, and the loop then does not terminate.
    """
    return tag_as_kernel(function)


def get_loop_options(
    platform: str, *, is_sequential: bool = False, is_scalar: bool = False
) -> dict[str, Any]:
    """Return the compiler options for step loops on `platform`. Only an outermost `jit` takes them.

    `is_sequential` is for a loop of many separate operations, such as a network's update.
    `is_scalar` is for a loop of mostly scalar code.
    """
    options: dict[str, Any] = {}
    if platform == "cpu":
        # A single 512-bit instruction lowers a Xeon's clock rate, and slows scalar code by 30%.
        options["xla_cpu_prefer_vector_width"] = 256 if is_scalar else 512
        # The default unrolls loops over 16 or 32 trials into scalar code, which doubles the time.
        options["xla_backend_optimization_level"] = 2
        if is_sequential and SUPPORTS_KERNEL_TAG:
            # The default passes operations of a few microseconds between threads, which more than
            # doubles their CPU time.
            options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    return options
