"""Chooses the number of trials in a block, from the sizes of their state and of the caches."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from tdx._compiler.cpu import xla
from tdx._compiler.cpu.scalarized_array import is_scalarizable
from tdx._compiler.dataflow import estimate_temporary_bytes
from tdx._compiler.ir import trace_function
from tdx._engine.batch.stages import count_bytes
from tdx._engine.definition.signature import ProgramSignature
from tdx._engine.trial import iteration, validation
from tdx._engine.trial.state import Trial, get_current_experiment, get_min_step_count

_WORKING_BYTES = 2**28
# A step that reads this many table entries is already vectorized, and needs the whole cache.
_VECTORIZED_READ_COUNT = 2048
# Arrays that every step rewrites should fit in the L1 cache, and tables in the last-level cache.
_L1_CACHE_BYTES = 2**15
_LAST_LEVEL_CACHE_BYTES = 2**23
# A block beyond that size incurs page faults and cache misses once per byte. Its vector code
# amortizes the cost of this many bytes in each step.
_AMORTIZED_BYTES_PER_STEP = 20
# This many trials fill a GPU. One block's results are transferred while the next block runs.
_MAX_ACCELERATOR_WIDTH = 2**17


def count_trial_bytes(signature: ProgramSignature) -> int:
    state_bytes = count_bytes(validation.check_signature(signature))
    return state_bytes + _estimate_episode_end_bytes(signature)


@functools.lru_cache(maxsize=64)
def _estimate_episode_end_bytes(signature: ProgramSignature) -> int:
    """Return the temporary memory of one trial's `end_episode`, such as LSPI's matrix."""
    if not signature.abstract_experiment.learner.has_episode_work:
        return 0

    def end_episode(values: Any, trial: Trial) -> Any:
        experiment = get_current_experiment(signature.build_experiment(values), trial)
        return experiment.learner.end_episode(trial.learner_state)

    trial, _ = validation.check_signature(signature)
    return estimate_temporary_bytes(end_episode, signature.leaves, trial)


def choose_cpu_width(
    trial_count: int, worker_count: int, state_bytes: int, log_bytes: int = 0, step_count: int = 0
) -> int:
    """Return 1, or a power of two from 8 that fits each worker's trials, memory and cache.

    A block may exceed the cache if `step_count`, a lower bound for each trial, is large enough.
    """
    trials_per_worker = -(-trial_count // worker_count)
    memory_width = _WORKING_BYTES // worker_count // (state_bytes + log_bytes)
    # Eight trials fill a vector register, and cost less than three trials run sequentially.
    if trials_per_worker < 3 or memory_width < 8:
        return 1
    max_width = min(memory_width, xla.get_max_block_width(state_bytes))
    if step_count * _AMORTIZED_BYTES_PER_STEP < state_bytes:
        max_width = min(max_width, _LAST_LEVEL_CACHE_BYTES // state_bytes)
    width = 8
    while width < trials_per_worker and 2 * width <= max_width:
        width *= 2
    return width


@functools.lru_cache(maxsize=64)
def _get_max_step_width(signature: ProgramSignature) -> int:
    """Return the largest power of two for which a block's step fits the L1 cache, or 1."""

    def step(values: Any, trial: Trial) -> Trial:
        return iteration.step_trial(signature.build_experiment(values), trial)[0]

    trial, _ = validation.check_signature(signature)
    if trial.features is None:  # One trial reads a long row in place, and a block copies it.
        return 1
    traced = trace_function(step, signature.leaves, trial)
    read_count = sum(
        operation.outputs[0].aval.size
        for operation in traced.operations
        if operation.primitive in (lax.gather_p, lax.dynamic_slice_p)
    )
    # A predicated update ends with a select for each array that is not written by index.
    rewritten_arrays = [
        value.aval
        for value in traced.outputs
        if value.primitive is lax.select_n_p and not is_scalarizable(value.aval)
    ]
    # Each step also reads the whole of a network's matrices, if they belong to its trial.
    state_inputs = set(traced.inputs[len(signature.leaves) :])
    matrices = {
        value
        for operation in traced.operations
        if operation.primitive is lax.dot_general_p
        for value in operation.inputs
        if value in state_inputs and value.aval.ndim > 1
    }
    matrix_bytes = count_bytes([value.aval for value in matrices])
    cache_width = _L1_CACHE_BYTES // max(1, count_bytes(rewritten_arrays), matrix_bytes)
    if cache_width < 8 or read_count >= _VECTORIZED_READ_COUNT:
        return 1
    return 1 << cache_width.bit_length() - 1


def choose_cpu_program_width(
    signature: ProgramSignature, trial_count: int, worker_count: int
) -> int:
    """Return `choose_cpu_width` for the state of `signature`, limited by its step's cache use."""
    state_bytes, log_bytes = map(count_bytes, validation.check_signature(signature))
    state_bytes += _estimate_episode_end_bytes(signature)
    step_count = get_min_step_count(signature.abstract_experiment)
    width = choose_cpu_width(trial_count, worker_count, state_bytes, log_bytes, step_count)
    return 1 if width == 1 else min(width, _get_max_step_width(signature))


def choose_accelerator_width(
    signature: ProgramSignature, trial_count: int, devices: Sequence[jax.Device]
) -> int:
    """Divide `trial_count` evenly into the fewest blocks that fit the smallest of `devices`."""
    memory = min((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices)
    # A quarter leaves memory for copies, and 4 GiB keeps a table's flat index within 31 bits.
    block_bytes = min(max(memory // 4, _WORKING_BYTES), 2**32)
    max_width = min(max(1, block_bytes // count_trial_bytes(signature)), _MAX_ACCELERATOR_WIDTH)
    blocks_per_device = -(-trial_count // (max_width * len(devices)))
    return -(-trial_count // (blocks_per_device * len(devices)))
