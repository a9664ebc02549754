"""Runs jobs concurrently, on this machine's threads or on an executor's workers."""

import copy
import functools
import itertools
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor, Future, wait
from multiprocessing.pool import ThreadPool
from typing import Any, Protocol

import jax

from tdx._engine.batch.accelerator import AcceleratorProgram
from tdx._engine.batch.plans import Plan
from tdx._engine.batch.stages import Program, SegmentLengthController
from tdx._engine.batch.widths import count_trial_bytes
from tdx._engine.definition.signature import ProgramSignature
from tdx._engine.execution import jobs
from tdx._engine.execution.jobs import BlockResult, Job, Payload, TrialJob

_TARGET_TASK_SECONDS = 1.0
_MAX_TASK_BYTES = 2**25
_DEFAULT_WORKER_COUNT = 16
_STOP_TIMEOUT_SECONDS = 1.0
_POLL_SECONDS = 5.0

_logger = logging.getLogger("tdx")


class ExecutorProvider(Protocol):
    """An object that creates a `concurrent.futures.Executor`, such as a Dask `Client`."""

    def get_executor(self) -> Executor: ...


class LocalExecutor:
    """Runs each job on one of `worker_count` threads, which are assigned `devices` round-robin."""

    def __init__(self, devices: Sequence[jax.Device], worker_count: int) -> None:
        self.worker_count = worker_count
        self._devices = itertools.cycle(devices)
        self._thread_state = threading.local()
        # Its threads are daemons, so one that is in an infinite loop does not block the exit.
        self._pool = ThreadPool(worker_count, initializer=self._assign_device)
        self._pending_futures: set[Future] = set()
        self._stopping_futures: set[Future] = set()
        self._controllers: dict[Any, SegmentLengthController] = defaultdict(SegmentLengthController)
        self._stop_event = threading.Event()
        self._trial_count_by_thread: dict[int, float] = {}

    def _assign_device(self) -> None:
        self._thread_state.device = next(self._devices)

    def get_max_blocks_per_task(self, signature: ProgramSignature, width: int) -> int:
        return 1

    def submit_task(
        self, plan: Plan, signature: ProgramSignature, width: int, task_jobs: list[TrialJob]
    ) -> Future:
        (job,) = task_jobs
        return self.submit_job(plan.program(signature, width), job)

    def submit_job(self, program: Program | AcceleratorProgram, job: Job) -> Future:
        """Return a future whose result is a list of one `BlockResult`."""
        future: Future = Future()
        self._pending_futures.add(future)
        future.add_done_callback(self._pending_futures.discard)
        self._pool.apply_async(self._run_job, (future, program, job, self._controllers[program]))
        return future

    def _run_job(
        self,
        future: Future,
        program: Program | AcceleratorProgram,
        job: Job,
        controller: SegmentLengthController,
    ) -> None:
        def should_continue(completed_fraction: float) -> bool:
            self._trial_count_by_thread[threading.get_ident()] = completed_fraction * job.size
            if self._stop_event.is_set():
                self._stopping_futures.add(future)
            return future not in self._stopping_futures

        if not future.set_running_or_notify_cancel():
            return
        try:
            device = self._thread_state.device
            result = jobs.run_job(program, job, device, controller, should_continue)
        except BaseException as error:
            future.set_exception(error)
        else:
            self._trial_count_by_thread[threading.get_ident()] = 0
            future.set_result([result])

    def collect_results(self, signature: ProgramSignature, future: Future) -> list[BlockResult]:
        return future.result()

    @property
    def in_flight_trial_count(self) -> float:
        """The completed part of the running blocks, in trials."""
        return sum(self._trial_count_by_thread.copy().values())

    def stop(self) -> None:
        """Cancel all jobs. Wait for checkpoints, but not for a compilation or a hung segment."""
        if self._stop_event.is_set():
            return
        self._stop_event.set()
        running_futures = [each for each in self._pending_futures.copy() if not each.cancel()]
        wait(running_futures, _STOP_TIMEOUT_SECONDS)
        wait(self._stopping_futures.copy())
        self._pool.close()


class RemoteExecutor:
    """Submits tasks of about a second to the caller's executor, which places and retries them."""

    in_flight_trial_count = 0.0

    def __init__(self, executor: Executor | ExecutorProvider) -> None:
        self._executor = executor.get_executor() if hasattr(executor, "get_executor") else executor
        if not isinstance(self._executor, Executor):
            raise TypeError(
                "executor must be a distributed.Client or a concurrent.futures.Executor, "
                f"not {executor!r}."
            )
        context = getattr(executor, "_mp_context", None)
        if context is not None and context.get_start_method() == "fork":
            raise ValueError(
                "executor uses the start method 'fork', and JAX hangs in a forked process. "
                'Create the pool with mp_context=multiprocessing.get_context("spawn").'
            )
        client: Any = getattr(self._executor, "_client", None)
        self._dask_client = client if hasattr(client, "nthreads") else None
        self._poll_time = -math.inf
        self._thread_count: int | None = None
        self._payloads: dict[tuple[Any, ...], tuple[Payload, Any]] = {}
        self._seconds_per_block: dict[ProgramSignature, float] = {}

    @property
    def worker_count(self) -> int:
        """An estimate, since executors have no standard API for it. A cluster's may change."""
        if self._dask_client is None:
            return getattr(self._executor, "_max_workers", _DEFAULT_WORKER_COUNT)
        if time.monotonic() > self._poll_time + _POLL_SECONDS:
            previous_count = self._thread_count
            self._thread_count = sum(self._dask_client.nthreads().values())
            self._poll_time = time.monotonic()
            if not self._thread_count and previous_count != 0:
                _logger.warning("The sweep is waiting for Dask, whose cluster has 0 workers.")
        return self._thread_count or _DEFAULT_WORKER_COUNT

    def get_max_blocks_per_task(self, signature: ProgramSignature, width: int) -> int:
        block_seconds = self._seconds_per_block.get(signature, _TARGET_TASK_SECONDS)
        block_bytes = width * count_trial_bytes(signature)
        return max(1, int(min(_TARGET_TASK_SECONDS / block_seconds, _MAX_TASK_BYTES / block_bytes)))

    def submit_task(
        self, plan: Plan, signature: ProgramSignature, width: int, task_jobs: list[TrialJob]
    ) -> Future:
        pairs = enumerate(zip(task_jobs[0].values, signature.axes, strict=True))
        array_values = {index: value for index, (value, axis) in pairs if axis is None}
        # The cached payload holds the arrays, which keeps their ids unique.
        key = signature, width, *map(id, array_values.values())
        if key not in self._payloads:
            payload = Payload(plan.portable(signature, width), plan.backend, array_values)
            self._payloads[key] = payload, self._upload_payload(payload)
        payload, payload_argument = self._payloads[key]
        task_jobs = [payload.remove_shared_values(job) for job in task_jobs]
        # Inside a partial, Dask does not search the jobs for nested tasks.
        task = functools.partial(jobs.run_remote_task, task_jobs)
        return self._executor.submit(task, payload_argument)

    def _upload_payload(self, payload: Payload) -> Any:
        """Return a Dask future of `payload`, or `payload` itself for any other executor."""
        if self._dask_client is None:
            return payload
        # Each worker fetches a task's result once, and Dask recomputes it if it is lost.
        return self._dask_client.submit(functools.partial(copy.copy, payload), pure=False)

    def collect_results(self, signature: ProgramSignature, future: Future) -> list[BlockResult]:
        results, self._seconds_per_block[signature] = future.result()
        return results

    def stop(self) -> None:
        """Do nothing, because the caller owns the executor."""


BatchExecutor = LocalExecutor | RemoteExecutor
