"""Partitions a sweep's trials into shards, tasks and blocks, and runs them on an executor."""

import numbers
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from tdx._core.memory import require_memory
from tdx._engine.batch.plans import Plan
from tdx._engine.batch.widths import count_trial_bytes
from tdx._engine.execution.executors import BatchExecutor
from tdx._engine.execution.jobs import BlockResult, TrialJob
from tdx._engine.execution.task_queue import TaskQueue
from tdx._engine.grid.design import CheckedArm, Design

TrialsByArm = dict[CheckedArm, np.ndarray | range]
"""The trials to run, as indices into each arm."""

JobFactory = Callable[[CheckedArm, np.ndarray, int], TrialJob]

_MAX_STRIPE_LENGTH = 64


def select_shard_trials(design: Design, shard: Any) -> TrialsByArm:
    """Assign stripes of consecutive trials to shards round-robin, which balances their load."""
    if shard is None:
        return {arm: range(arm.grid.trial_count) for arm in design.arms}
    shard_index, shard_count = _parse_shard(shard)
    trial_counts = [arm.grid.trial_count for arm in design.arms]
    offsets = np.cumsum([0, *trial_counts[:-1]])
    stripe_length = np.clip(sum(trial_counts) // (16 * shard_count), 1, _MAX_STRIPE_LENGTH)
    return {
        arm: np.flatnonzero(
            (offset + np.arange(trial_count)) // stripe_length % shard_count == shard_index
        )
        for arm, trial_count, offset in zip(design.arms, trial_counts, offsets, strict=True)
    }


def _parse_shard(shard: Any) -> tuple[int, int]:
    is_pair = isinstance(shard, tuple | list) and len(shard) == 2
    is_integer_pair = is_pair and all(isinstance(item, numbers.Integral) for item in shard)
    if not (is_integer_pair and 0 <= shard[0] < shard[1]):
        raise ValueError(f"shard must be (i, n), with integers 0 ≤ i < n, not {shard!r}.")
    return shard[0], shard[1]


class _Task(NamedTuple):
    """One submission to an executor. `blocks` has the trial indices of each job."""

    arm: CheckedArm
    blocks: list[np.ndarray]


def _choose_width(plan: Plan, executor: BatchExecutor, arm: CheckedArm, trial_count: int) -> int:
    # The plan divides trials among its own workers, whose number may differ from the executor's.
    width = plan.width(arm.signature, -(-trial_count * plan.workers // executor.worker_count))
    concurrent_count = min(trial_count, width * plan.workers)
    require_memory(concurrent_count * count_trial_bytes(arm.signature), "The running trials")
    return width


def _submit_tasks(
    work: TrialsByArm,
    widths: dict[CheckedArm, int],
    plan: Plan,
    executor: BatchExecutor,
    create_job: JobFactory,
) -> Iterator[tuple[Future, _Task]]:
    for arm, width in widths.items():
        remaining = work[arm]
        while len(remaining):
            # Tasks shrink towards the end, so that the workers finish at the same time.
            balanced_count = max(1, len(remaining) // (2 * executor.worker_count * width))
            block_count = min(
                balanced_count, executor.get_max_blocks_per_task(arm.signature, width)
            )
            trials = np.asarray(remaining[: block_count * width])
            remaining = remaining[block_count * width :]
            blocks = [trials[start : start + width] for start in range(0, len(trials), width)]
            jobs = [create_job(arm, block, width) for block in blocks]
            yield executor.submit_task(plan, arm.signature, width, jobs), _Task(arm, blocks)


def run_trials(
    work: TrialsByArm,
    plan: Plan,
    executor: BatchExecutor,
    *,
    on_result: Callable[[CheckedArm, np.ndarray, BlockResult], None],
    on_progress: Callable[[float], None],
    create_job: JobFactory,
    in_order: bool,
) -> None:
    """Run `work`, and then stop `executor`.

    Args:
        on_result: Called with the arm, trial indices and result of each finished block, including
            those that are finished when Ctrl-C interrupts the sweep.
        on_progress: Called about ten times a second or more, with the number of completed trials.
            Running trials count as fractions.
        create_job: Called with the arm, trial indices and width of each block, before it runs.
        in_order: Whether to call `on_result` in the order of `work`.
    """
    widths = {
        arm: _choose_width(plan, executor, arm, len(trials))
        for arm, trials in work.items()
        if len(trials)
    }
    completed_count = 0

    def collect_results(future: Future, task: _Task) -> None:
        nonlocal completed_count
        results = executor.collect_results(task.arm.signature, future)
        for trials, result in zip(task.blocks, results, strict=True):
            on_result(task.arm, trials, result)
            completed_count += len(trials)

    def report_progress() -> None:
        on_progress(completed_count + executor.in_flight_trial_count)

    submissions = _submit_tasks(work, widths, plan, executor, create_job)
    with TaskQueue(executor, submissions) as queue:
        try:
            for future, task in queue.iterate_completed(in_order=in_order, on_poll=report_progress):
                collect_results(future, task)
        except KeyboardInterrupt:
            for future, task in queue.stop_and_drain():
                collect_results(future, task)
            raise
