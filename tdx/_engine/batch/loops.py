"""The loops that advance a block of trials by one resumable segment."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from tdx._compiler.cpu import xla
from tdx._compiler.cpu.batching import ScalarizedBatcher, VmapBatcher, create_batcher
from tdx._compiler.cpu.fusion import control_fusion
from tdx._compiler.ir import trace_function
from tdx._compiler.predication import run_if
from tdx._compiler.primitives import SCATTERS
from tdx._engine.batch import single_trial
from tdx._engine.definition.signature import ProgramSignature
from tdx._engine.metrics.exact_metrics import EXACT_METRICS
from tdx._engine.metrics.recording import Snapshot
from tdx._engine.trial import boundaries, iteration, validation
from tdx._engine.trial.boundaries import BoundaryStage
from tdx._engine.trial.evaluation import evaluate_block
from tdx._engine.trial.state import Status, Trial, TrialState
from tdx.protocols import BatchLearner
from tdx.value_functions import materialize_state

BlockState = TrialState
"""The states of several trials, stacked on the first axis."""

# Estimated costs of one call of `process_waiting_trials`, in iterations of the block.
_CHEAP_BOUNDARY_COST = 0.25
_EXPENSIVE_BOUNDARY_COST = 16
# A record whose operations compute more elements than this costs thousands of steps.
_EXPENSIVE_RECORD_ELEMENT_COUNT = 2**17
# A batch of this many steps is as expensive, and costs the same however many trials wait for it.
_MIN_SYNCHRONIZED_BATCH_PERIOD = 256

FIXED_SEGMENT_LENGTH = 256
"""The iterations in one segment of an accelerator's XLA loop."""

SHORT_SEGMENT_LENGTH = 64
"""The iterations that verify a kernel. Chaotic problems amplify rounding errors in longer runs."""


def create_block(signature: ProgramSignature, values: Any, seeds: Array) -> BlockState:
    def create_one(values: Any, seed: Array) -> TrialState:
        inputs = signature.build_inputs(values)
        return boundaries.create_trial_state(inputs, signature.num_actions, seed)

    return jax.vmap(create_one, in_axes=(signature.axes, 0))(values, seeds)


def materialize_block(block: BlockState, *, plain: bool = False) -> BlockState:
    """Return the block with each learner's state in the form that results have."""
    trial, log = block
    materialize = jax.vmap(materialize_state, axis_size=len(trial.seed))
    if not plain:
        materialize = control_fusion(materialize, use_barriers=False)
    return trial._replace(learner_state=materialize(trial.learner_state)), log


class _BlockOperations(NamedTuple):
    """Batched functions of the state that `batcher` packs, which is also a `(trial, log)` pair."""

    batcher: ScalarizedBatcher[BlockState] | VmapBatcher[BlockState]
    run_iteration: Callable[[Trial], Trial]
    process_waiting_trials: Callable[[BlockState], BlockState]


def _build_operations(
    signature: ProgramSignature,
    values: Any,
    block: BlockState,
    *,
    for_cpu: bool,
    plain: bool = False,
) -> _BlockOperations:
    batcher = create_batcher(block, for_cpu=for_cpu, plain=plain)
    trial_batcher = create_batcher(block[0], for_cpu=for_cpu, plain=plain)
    experiment = signature.abstract_experiment
    is_single_trial = for_cpu and len(block[0].status) == 1

    def iterate_trial(values: Any, trial: Trial) -> Trial:
        if is_single_trial:  # The loop exits when the trial waits, so it needs no predication.
            trial = trial._replace(status=jnp.int32(Status.RUNNING))
        return iteration.run_iteration(signature.build_experiment(values), trial)

    def batch_stages(*stages: BoundaryStage) -> Callable[[BlockState], BlockState]:
        def run_stages(values: Any, state: TrialState) -> TrialState:
            for stage in stages:
                state = stage(signature.build_inputs(values), state)
            return state

        return functools.partial(batcher.map(run_stages, signature.axes), values)

    def is_any_batch_due(packed: BlockState) -> Array:
        def is_batch_due(values: Any, trial: Trial) -> Array:
            return boundaries.is_batch_due(signature.build_inputs(values), trial)

        return jax.vmap(is_batch_due, (signature.axes, 0))(values, batcher.unpack(packed)[0]).any()

    def process_waiting_trials(packed: BlockState) -> BlockState:
        if not boundaries.has_learner_work(experiment):
            return batch_stages(boundaries.write_record, boundaries.resume_trial)(packed)
        if experiment.learner.has_batch_work:
            update_batch = functools.partial(boundaries.update_batch, is_due=is_single_trial)
            packed = run_if(is_any_batch_due(packed), batch_stages(update_batch), packed)
        if experiment.learner.has_episode_work:
            packed = batch_stages(boundaries.end_episode)(packed)
        # Most of these boundaries have no record due, and snapshots may be expensive.
        is_due = boundaries.is_record_due(experiment, packed[0]).any()
        packed = run_if(is_due, batch_stages(boundaries.write_record), packed)
        return batch_stages(boundaries.resume_trial)(packed)

    run_iteration = functools.partial(trial_batcher.map(iterate_trial, signature.axes), values)
    return _BlockOperations(batcher, run_iteration, process_waiting_trials)


def _estimate_boundary_cost(signature: ProgramSignature) -> float:
    experiment = signature.abstract_experiment
    is_expensive = (
        any(isinstance(metric, Snapshot) for metric in experiment.record.metrics.values())
        or not EXACT_METRICS.keys().isdisjoint(experiment.record.names)
        or boundaries.has_learner_work(experiment)
    )
    return _EXPENSIVE_BOUNDARY_COST if is_expensive else _CHEAP_BOUNDARY_COST


@functools.lru_cache(maxsize=64)
def _has_expensive_record(signature: ProgramSignature) -> bool:
    """Return whether a block should wait for all its trials, and then compute each record once."""

    def write_record(values: Any, state: TrialState) -> TrialState:
        return boundaries.write_record(signature.build_inputs(values), state)

    learner = cast(BatchLearner, signature.abstract_experiment.learner)
    if learner.has_episode_work:  # Its records are conditional.
        return False
    if learner.has_batch_work and (learner.batch_period or 0) >= _MIN_SYNCHRONIZED_BATCH_PERIOD:
        return True
    traced = trace_function(write_record, signature.leaves, validation.check_signature(signature))
    element_count = 0
    for operation in traced.operations:
        if xla.calls_runtime(operation.equation):
            return True
        if operation.primitive not in SCATTERS:
            element_count += sum(value.aval.size for value in operation.outputs)
    return element_count > _EXPENSIVE_RECORD_ELEMENT_COUNT


def _are_all_waiting(trial: Trial) -> Array:
    """Return whether some trial waits at a boundary, and none is running."""
    return (trial.status > 0).any() & (trial.status != Status.RUNNING).all()


def run_adaptive_loop(
    signature: ProgramSignature,
    values: Any,
    block: BlockState,
    iterations: Array,
    *,
    plain: bool = False,
) -> BlockState:
    """Run at most `iterations` iterations, or until every trial has stopped.

    Waiting trials are processed once the sum of their idle iterations equals the cost of doing so,
    or once all are waiting. With `plain`, the trial functions are batched by `jax.vmap` alone.
    """
    batcher, run_iteration, process_waiting_trials = _build_operations(
        signature, values, block, for_cpu=True, plain=plain
    )
    max_idle_iterations = max(1, round(len(block[0].status) * _estimate_boundary_cost(signature)))
    has_expensive_record = _has_expensive_record(signature)
    width = len(block[0].status)
    if not (plain or has_expensive_record) and single_trial.should_specialize(signature, width):
        packed = single_trial.run_loop(signature, values, block, iterations, process_waiting_trials)
        return evaluate_block(signature, values, batcher.unpack(packed), for_cpu=True, plain=plain)

    def run_until_boundary(carry: tuple[BlockState, Array]) -> tuple[BlockState, Array]:
        (trial, log), remaining = carry
        active_count = jnp.sum(trial.status >= 0, dtype=jnp.int32)

        def should_iterate(carry: tuple[Trial, Array, Array]) -> Array:
            _, remaining, idle_iterations = carry
            return (remaining > 0) & (idle_iterations < max_idle_iterations)

        def iterate(carry: tuple[Trial, Array, Array]) -> tuple[Trial, Array, Array]:
            trial, remaining, idle_iterations = carry
            trial = run_iteration(trial)
            waiting_count = jnp.sum(trial.status > 0, dtype=jnp.int32)
            if not has_expensive_record:
                idle_iterations += waiting_count
            remaining -= 1
            are_all_waiting = waiting_count == active_count
            idle_iterations = jnp.where(are_all_waiting, max_idle_iterations, idle_iterations)
            return trial, remaining, idle_iterations

        # Under a caller's `vmap` this also runs for finished blocks, in which no trial will wait.
        remaining = jnp.where(active_count > 0, remaining, 0)
        idle_iterations = jnp.int32(0)
        if has_expensive_record:  # A checkpoint may hold trials that are already waiting.
            idle_iterations = jnp.where(
                _are_all_waiting(trial), max_idle_iterations, idle_iterations
            )
        run_loop: Callable[..., Any] = functools.partial(lax.while_loop, should_iterate, iterate)
        if signature.abstract_experiment.learner.has_batch_work and not plain:
            run_loop = xla.tag_as_kernel(run_loop)  # Even if the segment cannot be one kernel.
        trial, remaining, _ = run_loop((trial, remaining, idle_iterations))
        if has_expensive_record:
            return run_if(_are_all_waiting(trial), process_waiting_trials, (trial, log)), remaining
        return process_waiting_trials((trial, log)), remaining

    def should_continue(carry: tuple[BlockState, Array]) -> Array:
        (trial, _), remaining = carry
        return (remaining > 0) & (trial.status.max() >= 0)

    initial_carry = batcher.pack(block), iterations
    packed, _ = lax.while_loop(should_continue, run_until_boundary, initial_carry)
    return evaluate_block(signature, values, batcher.unpack(packed), for_cpu=True, plain=plain)


def run_fixed_loop(
    signature: ProgramSignature, values: Any, block: BlockState, iteration_count: int
) -> BlockState:
    """Run `iteration_count` iterations, in loops of constant length, which need no host sync."""
    batcher, run_iteration, process_waiting_trials = _build_operations(
        signature, values, block, for_cpu=False
    )
    experiment = signature.abstract_experiment
    timeline = experiment.timeline
    # An episode takes at least two iterations: a reset and a step.
    min_window_length = timeline.every * (2 if timeline.unit == "episode" else 1)
    if experiment.learner.has_episode_work:
        min_window_length = min(min_window_length, 16)
    # A waiting trial idles for half the inner loop on average, so that is a fraction of a window.
    inner_length = min(1 << (min_window_length // 8).bit_length(), 32)
    if experiment.learner.has_batch_work:
        batch_period = cast(BatchLearner, experiment.learner).batch_period or 1
        inner_length = min(inner_length, 1 << (batch_period - 1).bit_length())

    def run_inner_loop(_: Array, packed: BlockState) -> BlockState:
        trial, log = packed
        trial = lax.fori_loop(0, inner_length, lambda _, trial: run_iteration(trial), trial)
        if _has_expensive_record(signature):
            return run_if(_are_all_waiting(trial), process_waiting_trials, (trial, log))
        return process_waiting_trials((trial, log))

    packed = lax.fori_loop(0, iteration_count // inner_length, run_inner_loop, batcher.pack(block))
    return evaluate_block(signature, values, batcher.unpack(packed), for_cpu=False)


def process_boundaries(
    signature: ProgramSignature, values: Any, block: BlockState, iterations: Array
) -> BlockState:
    """Run the records, episode ends and evaluations that a steps-only kernel omits.

    They may be expensive, so they run only if no trial is running, or if `iterations` is 0.
    """
    batcher, _, process_waiting_trials = _build_operations(signature, values, block, for_cpu=False)
    trial, _ = block
    is_due = _are_all_waiting(trial) | ((trial.status > 0).any() & (iterations == 0))
    packed = run_if(is_due, process_waiting_trials, batcher.pack(block))
    return evaluate_block(signature, values, batcher.unpack(packed), for_cpu=False)


def process_pending_records(
    signature: ProgramSignature, values: Any, block: BlockState
) -> BlockState:
    """Write the expensive records for which trials still wait after `run_fixed_loop`."""
    if not _has_expensive_record(signature):
        return block
    return process_boundaries(signature, values, block, jnp.int32(0))
