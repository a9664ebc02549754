"""The CPU's loop for a block of one trial, whose results equal those of a wider block.

A block computes both a step and a reset in each iteration, and selects one for each trial. One
trial can branch instead. Its random words depend only on step counts, so they are vector code.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tdx._compiler.cpu import xla
from tdx._compiler.cpu.batching import ScalarizedBatcher
from tdx._compiler.cpu.specialization import call_specialized
from tdx._compiler.ir import trace_function
from tdx._compiler.predication import run_if
from tdx._compiler.primitives import ELEMENTWISE
from tdx._core import prng
from tdx._engine.definition.signature import ProgramSignature
from tdx._engine.trial import iteration, validation
from tdx._engine.trial.state import RecordLog, Status, Trial, TrialState, get_min_step_count

# The number of steps whose random words are drawn at once.
_CHUNK_LENGTH = 256
# The loop compiles the iteration twice, and saves 10 to 20 ns per step. That is negligible in a
# shorter trial, or in a step that computes more elements.
_MIN_STEP_COUNT = 100_000
_MAX_STEP_ELEMENT_COUNT = 1000
_LOOPS = lax.scan_p, lax.while_p


class _ChunkState(NamedTuple):
    """A packed trial, the index of its next random word, and the iterations left in the chunk."""

    trial: Trial
    word_index: Array
    remaining_iterations: Array


def should_specialize(signature: ProgramSignature, width: int) -> bool:
    """Return whether `run_loop` applies to `width` trials, and is worth its compilation."""
    experiment = signature.abstract_experiment
    return (
        width == 1
        and xla.SUPPORTS_KERNEL_TAG
        and not experiment.learner.has_batch_work
        and get_min_step_count(experiment) >= _MIN_STEP_COUNT
        and _count_step_elements(signature) <= _MAX_STEP_ELEMENT_COUNT
    )


@functools.lru_cache(maxsize=64)
def _count_step_elements(signature: ProgramSignature) -> float:
    """Return the number of elements that a step computes, or infinity if that is not known."""

    def run_iteration(values: Any, trial: Trial) -> Trial:
        return iteration.run_iteration(signature.build_experiment(values), trial)

    trial, _ = validation.check_signature(signature)
    operations = trace_function(run_iteration, signature.leaves, trial).operations
    if any(op.primitive in _LOOPS or xla.calls_runtime(op.equation) for op in operations):
        return math.inf
    return sum(
        value.aval.size
        for operation in operations
        if operation.primitive in ELEMENTWISE
        for value in operation.outputs
    )


def _run_known_iteration(
    signature: ProgramSignature, inputs: tuple[Any, Array | None], trial: Trial
) -> Trial:
    """Run a step of a running trial if `inputs` has a random word, and otherwise a reset."""

    def run_iteration(status: Array, is_resetting: Array, inputs: Any, trial: Trial) -> Trial:
        values, word = inputs
        trial = trial._replace(status=status, is_resetting=is_resetting)
        return iteration.run_iteration(signature.build_experiment(values), trial, word)

    arguments = trial.status, trial.is_resetting, inputs, trial
    return call_specialized(run_iteration, arguments, {0: Status.RUNNING, 1: inputs[1] is None})


def run_loop(
    signature: ProgramSignature,
    values: Any,
    block: TrialState,
    iterations: Array,
    process_waiting_trials: Callable[[TrialState], TrialState],
) -> TrialState:
    """Return the packed block after `iterations` iterations, or after its trial has stopped."""
    run_iteration = ScalarizedBatcher(block[0], for_cpu=True).map(
        functools.partial(_run_known_iteration, signature), (signature.axes, None)
    )

    def is_next_iteration(state: _ChunkState, *, is_reset: bool) -> Array:
        is_running = state.trial.status[0] == Status.RUNNING
        return (
            is_running
            & (state.trial.is_resetting[0] == -is_reset)
            & (state.remaining_iterations > 0)
        )

    def run_reset(state: _ChunkState) -> _ChunkState:
        trial = run_iteration((values, None), state.trial)
        return _ChunkState(trial, state.word_index, state.remaining_iterations - 1)

    def run_step(words: Array, state: _ChunkState) -> _ChunkState:
        word = lax.dynamic_index_in_dim(words, state.word_index, keepdims=False)
        trial = run_iteration((values, lax.optimization_barrier(word)), state.trial)
        return _ChunkState(trial, state.word_index + 1, state.remaining_iterations - 1)

    def run_until_boundary(
        words: Array, carry: tuple[_ChunkState, RecordLog]
    ) -> tuple[_ChunkState, RecordLog]:
        state, log = carry
        state = run_if(is_next_iteration(state, is_reset=True), run_reset, state)
        should_step = functools.partial(is_next_iteration, is_reset=False)
        state = lax.while_loop(should_step, functools.partial(run_step, words), state)
        trial, log = process_waiting_trials((state.trial, log))
        return state._replace(trial=trial), log

    def is_active(trial: Trial, remaining_iterations: Array) -> Array:
        return (remaining_iterations > 0) & (trial.status[0] >= 0)

    def run_chunk(carry: tuple[TrialState, Array]) -> tuple[TrialState, Array]:
        (trial, log), remaining_iterations = carry
        steps = trial.steps[0].astype(jnp.uint32) + lax.iota(jnp.uint32, _CHUNK_LENGTH)
        draw_words = jax.vmap(prng.draw_iteration_word, (None, 0, None))
        words = draw_words(block[0].seed[0], steps, jnp.bool_(False))
        length = jnp.minimum(remaining_iterations, _CHUNK_LENGTH)
        state, log = lax.while_loop(
            lambda carry: is_active(carry[0].trial, carry[0].remaining_iterations),
            functools.partial(run_until_boundary, words),
            (_ChunkState(trial, jnp.uint32(0), length), log),
        )
        return (state.trial, log), remaining_iterations - length

    carry = ScalarizedBatcher(block, for_cpu=True).pack(block), iterations
    return lax.while_loop(lambda carry: is_active(carry[0][0], carry[1]), run_chunk, carry)[0]
