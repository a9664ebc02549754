"""Traces, caches and compiles the three stages of a block. Sweeps and fits both use it."""

import functools
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from tdx._compiler.cpu import xla
from tdx._engine.batch.persistent_cache import CacheEntry, Options

_TARGET_SEGMENT_SECONDS = 0.1
_INITIAL_SEGMENT_LENGTH = 16
_MAX_SEGMENT_LENGTH = 2**30
_MAX_GROWTH_FACTOR = 8.0


class SegmentLengthController:
    """Adapts the `iterations` of a segment to a target duration, which bounds Ctrl-C's latency."""

    def __init__(self) -> None:
        self.iterations = _INITIAL_SEGMENT_LENGTH

    def update_length(self, iterations: int, seconds: float, *, is_full_length: bool) -> None:
        """Adapt to a segment that was limited to `iterations` and took `seconds`."""
        factor = min(_MAX_GROWTH_FACTOR, _TARGET_SEGMENT_SECONDS / max(seconds, 1e-9))
        target = int(iterations * factor)
        # A segment that ended early gives only a lower bound on the duration of a full one.
        if is_full_length or target < iterations:
            self.iterations = min(max(1, target), _MAX_SEGMENT_LENGTH)


class Stages(NamedTuple):
    """One item for each stage of a block: a function, its compiled form, or its argument shapes.

    Attributes:
        start: `start(values, ...)` returns the initial state.
        segment: `segment(inputs, state, iterations)` returns the next state and the report
            `[completed_fraction, is_done]` as float32. It donates `state`.
        finish: `finish(state)` returns the list of outputs.
    """

    start: Any
    segment: Any
    finish: Any

    def advance(
        self, inputs: Any, state: Any, controller: SegmentLengthController
    ) -> tuple[Any, float, bool]:
        """Run one compiled segment, and return `(state, completed_fraction, is_done)`."""
        iterations = controller.iterations
        start_time = time.perf_counter()
        state, report = self.segment(inputs, state, np.int32(iterations))
        completed_fraction, is_done = np.asarray(report).tolist()
        seconds = time.perf_counter() - start_time
        controller.update_length(iterations, seconds, is_full_length=not is_done)
        return state, completed_fraction, bool(is_done)


class Functions(NamedTuple):
    """A program before tracing.

    Attributes:
        stages: The functions.
        arguments: The shapes of each function's arguments.
        x64: Whether to trace and run in JAX's 64-bit mode.
        uses_loop_options: Whether to compile `segment` with tdx's XLA options for step loops.
        is_sequential: Whether those options keep all of a segment's operations on one thread.
        is_scalar: Whether those options are the ones for a segment of mostly scalar code.
    """

    stages: Stages
    arguments: Stages
    x64: bool
    uses_loop_options: bool = True
    is_sequential: bool = False
    is_scalar: bool = False


class Program:
    """Stages that are traced once, and compiled for a device by the first thread that uses it."""

    def __init__(self, traced: Stages, segment_options: Options, *, x64: bool) -> None:
        self.traced = traced
        self.x64 = x64
        self._options = Stages({}, segment_options, {})
        self._compiled: dict[tuple[jax.Device, bool], Stages] = {}
        self._lock = threading.Lock()

    def compile_for(self, device: jax.Device) -> Stages:
        is_unoptimized = jax.config.read("jax_disable_most_optimizations")
        key = device, is_unoptimized
        with self._lock, jax.enable_x64(self.x64), jax.default_device(device):
            if key not in self._compiled:
                self._compiled[key] = self._load_or_compile(device, is_unoptimized=is_unoptimized)
            return self._compiled[key]

    def _load_or_compile(self, device: jax.Device, *, is_unoptimized: bool) -> Stages:
        # A segment's own options would otherwise take precedence over JAX's flag.
        overrides = xla.UNOPTIMIZED_OPTIONS if is_unoptimized else {}
        entries = [
            CacheEntry(stage, options | overrides, device)
            for stage, options in zip(self.traced, self._options, strict=True)
        ]
        executables = {entry: entry.load() for entry in entries}
        if missing := [entry for entry in entries if executables[entry] is None]:
            executables |= zip(missing, compile_concurrently(*missing), strict=True)
        return Stages(*executables.values())


def compile_concurrently(*lowered: Any) -> list[Any]:
    """Call each item's `compile` in a thread, since XLA releases the interpreter lock."""
    with ThreadPoolExecutor(len(lowered), "tdx-compile") as pool:
        return list(pool.map(lambda function: function.compile(), lowered))


def trace_program(functions: Functions, platform: str) -> Program:
    start, segment, finish = functions.stages
    options: Options = {}
    if functions.uses_loop_options:
        options = xla.get_loop_options(
            platform, is_sequential=functions.is_sequential, is_scalar=functions.is_scalar
        )
    segment = jax.jit(segment, donate_argnums=1, compiler_options=options)
    pairs = zip((jax.jit(start), segment, jax.jit(finish)), functions.arguments, strict=True)
    with jax.enable_x64(functions.x64):
        traced = Stages(*(stage.trace(*shapes) for stage, shapes in pairs))
    return Program(traced, options, x64=functions.x64)


@functools.lru_cache(maxsize=128)
def get_cached_program(
    platform: str, build_functions: Callable[..., Functions], *arguments: Hashable
) -> Program:
    """Return the program of `build_functions(*arguments)`. The arguments are the cache key."""
    return trace_program(build_functions(*arguments), platform)


def add_batch_axis(shapes: Any, width: int) -> Any:
    """Return the shapes of a block of `width` trials, given those of one trial."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((width, *leaf.shape), leaf.dtype), shapes)


def get_block_value_shapes(
    leaves: Sequence[jax.ShapeDtypeStruct], width: int
) -> tuple[jax.ShapeDtypeStruct, ...]:
    """Return the shapes of a block's values: scalars get a batch axis, and arrays are shared."""
    return tuple(leaf if leaf.shape else add_batch_axis(leaf, width) for leaf in leaves)


def count_bytes(shapes: Any) -> int:
    return sum(int(leaf.size) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
