"""Runs a learner over a log, for each cell of a grid of settings.

The engine compiles, caches, schedules and cancels the blocks, as it does for a sweep. This module
supplies the jobs, which stream the log to the device in chunks.
"""

import dataclasses
import math
import operator
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tdx._core.component import require_count
from tdx._core.vectors import Weights
from tdx._engine.batch.plans import CpuPlan
from tdx._engine.batch.stages import Stages, count_bytes, get_cached_program
from tdx._engine.batch.widths import choose_cpu_width
from tdx._engine.definition import settings
from tdx._engine.definition.experiment import MAX_STEP_COUNT
from tdx._engine.definition.signature import get_leaf_shapes, is_x64_enabled, select_cell_values
from tdx._engine.execution.executors import LocalExecutor
from tdx._engine.execution.jobs import BlockResult, pad_indices
from tdx._engine.execution.task_queue import TaskQueue
from tdx._engine.trial.divergence import has_nonfinite_values
from tdx.logs import episodes, fit_steps, learning_stages
from tdx.logs.checks import (
    cast_for_device,
    drop_repeated_rows,
    is_broadcast,
    require_accepted_log,
    resolve_feature_map,
    select_rows,
)
from tdx.logs.continuation import restore_state
from tdx.logs.fit_steps import FitSignature, FitState, Fitting
from tdx.logs.learning_stages import SegmentInputs, SegmentState
from tdx.prediction.optimisation import OptimisedLearner
from tdx.protocols import FeatureMap, Horizon, Learner, State, Transition

_MIN_CHUNK_LENGTH = 1024
_MAX_CHUNK_LENGTH = 2**16
_MAX_CHUNK_ELEMENT_COUNT = 2**20
_RESAMPLED_CHUNK_DIVISOR = 16  # Each cell of a block then has its own rows.
_FLOAT_FIELDS = "reward", "discount", "ratio", "interest"
_DERIVED_FIELDS = "next_features", "last", "terminated"  # `select_rows` changes these.


class CellResult(NamedTuple):
    """The fit of one grid cell.

    Attributes:
        fitting: The components with this cell's settings.
        learner_state: The final state, materialized.
        fit_state: What a later `fit_cells` takes as `resume_from`, if it was requested.
    """

    fitting: Fitting
    learner_state: State
    diverged: bool
    fit_state: FitState | None


@dataclasses.dataclass(frozen=True)
class FitJob:
    """The engine's `Job` for `passes` passes over `log`, by a block of `size` cells.

    With `resample_seeds`, each cell reads its own resample of the log's episodes.
    """

    values: tuple[Any, ...]
    size: int
    log: Transition
    chunk_length: int
    passes: int
    resume_from: FitState | None
    resample_seeds: list[tuple[int, int]] | None
    checkpoint: None = None

    def create_state(self, stages: Stages, values: tuple[Any, ...]) -> SegmentState:
        state = stages.start(values)
        if self.resume_from is None:
            return state
        width = len(state.block.steps)
        # A copy, because the state is donated.
        saved = jax.tree.map(lambda leaf: jnp.stack([leaf] * width), self.resume_from)
        return state._replace(block=restore_state(state.block, saved))

    def iterate_inputs(self, values: tuple[Any, ...]) -> Iterator[SegmentInputs]:
        values = jax.device_put(values)  # Small arrays too, since a log has many segments.
        # A log of one chunk stays on the device between passes.
        is_cached = len(self.log.features) <= self.chunk_length
        cached_chunks = jax.device_put(list(self._iterate_block_chunks())) if is_cached else []
        for _ in range(self.passes):
            for chunk, row_count in cached_chunks or self._iterate_block_chunks():
                yield SegmentInputs(values, chunk, row_count)

    def _iterate_block_chunks(self) -> Iterator[tuple[Transition, np.int32]]:
        log = self.log
        length = self.chunk_length
        starts = range(0, len(log.features), length)
        if self.resample_seeds is None:
            constants = jax.device_put(_prepare_constant_columns(log, length))
            for start in starts:
                yield _prepare_chunk(log, slice(start, start + length), start, length, constants)
            return
        last_rows = np.flatnonzero(log.last)
        resamples = [
            episodes.iterate_resampled_rows(last_rows, length, seed) for seed in self.resample_seeds
        ]
        for start in starts:
            chunks, row_counts = zip(
                *(_prepare_chunk(log, next(rows), start, length, {}) for rows in resamples),
                strict=True,
            )
            yield jax.tree.map(lambda *columns: np.stack(columns, axis=1), *chunks), row_counts[0]


def make_fitting(learner: Learner, features: FeatureMap | None, log: Transition) -> Fitting:
    if not isinstance(learner, Learner):
        raise TypeError(f"learner must be a tdx.Learner, not a {type(learner).__name__}.")
    fitting = Fitting(learner, resolve_feature_map(log.features, features).draw(jax.random.key(0)))
    settings.require_scalars(fitting)
    return fitting


def enable_fit_precision(learner: Learner) -> AbstractContextManager:
    """Return a context that enables 64-bit mode if `learner.fits_in_float64`."""
    return jax.enable_x64(True) if learner.fits_in_float64 else nullcontext()


def fit_cells(
    fitting: Fitting,
    log: Transition,
    columns: Mapping[str, np.ndarray],
    start: Weights,
    passes: int,
    *,
    resume_from: FitState | None = None,
    keep_fit_state: bool = False,
    replicate_count: int = 0,
    seed: int = 0,
) -> Iterator[CellResult]:
    """Yield the fit of each grid cell, in order. Closing the iterator cancels the remaining ones.

    Args:
        columns: Each swept path's value in each cell. With no path there is one cell.
        start: The initial weights, or None for the learner's default.
        resume_from: The state from which every cell continues.
        keep_fit_state: Whether to return each cell's `fit_state`.
        replicate_count: If not 0, the number of cells, which have no swept path. Each reads its
            own resample of the episodes, which depends only on `seed` and the cell's index.
    """
    completed_steps = 0 if resume_from is None else int(resume_from.steps)
    require_count("passes", passes, 1, (MAX_STEP_COUNT - completed_steps) // len(log.features))
    if isinstance(fitting.learner, OptimisedLearner):
        fitting.learner.require_update(completed_steps + passes * len(log.features))
    cell_count = replicate_count or len(next(iter(columns.values()), [None]))
    chunk_length = _choose_chunk_length(log)
    if replicate_count:
        log = log._replace(last=episodes.find_last_rows(log))
        chunk_length = max(min(chunk_length, 256), chunk_length // _RESAMPLED_CHUNK_DIVISOR)
    signature, values = _build_signature(fitting, log, columns, start, chunk_length)
    signature = dataclasses.replace(signature, is_resampled=bool(replicate_count))

    device = jax.device_put(0).device  # The default device.
    worker_count = CpuPlan().workers
    state_bytes = count_bytes(fit_steps.get_state_shapes(signature))
    step_count = passes * len(log.features)
    width = choose_cpu_width(cell_count, worker_count, state_bytes, step_count=step_count)
    program = get_cached_program(
        device.platform, learning_stages.build_functions, signature, width, device.platform
    )
    blocks = np.split(np.arange(cell_count), range(width, cell_count, width))
    executor = LocalExecutor([device], min(worker_count, len(blocks)))

    def submit_block(cells: np.ndarray) -> tuple[Future, np.ndarray]:
        indices = pad_indices(cells, width)
        block_values = select_cell_values(values, signature.axes, indices)
        seeds = [(seed, index) for index in indices.tolist()] if replicate_count else None
        job = FitJob(block_values, len(cells), log, chunk_length, passes, resume_from, seeds)
        return executor.submit_job(program, job), cells

    with TaskQueue(executor, map(submit_block, blocks)) as queue:
        for future, cells in queue.iterate_completed(in_order=True):
            (result,) = future.result()
            for cell, outputs in zip(cells, _split_result(result, keep_fit_state), strict=True):
                yield CellResult(select_cell(fitting, columns, cell), *outputs)


def select_cell(fitting: Fitting, columns: Mapping[str, np.ndarray], cell: int) -> Fitting:
    values = {path: column[cell] for path, column in columns.items()}
    return settings.replace_settings(fitting, values)


def _build_signature(
    fitting: Fitting,
    log: Transition,
    columns: Mapping[str, np.ndarray],
    initial_weights: Weights,
    chunk_length: int,
) -> tuple[FitSignature, list[Any]]:
    """Check the settings and the log's observations, and return the signature and its values."""
    swept = settings.normalize_settings(settings.replace_settings(fitting, columns))
    swept = settings.prepare_components(swept)
    horizon = Horizon(float(drop_repeated_rows(log.discount).max()), math.inf)
    swept = swept.replace(learner=swept.learner.prepare_for(horizon).enable_batches())
    weights = jax.tree.map(lambda leaf: cast_for_device(np.asarray(leaf, float)), initial_weights)
    values, structure = jax.tree.flatten((swept, weights))
    if fitting.learner.fits_in_float64:  # Otherwise each step converts a whole feature matrix.
        values = [cast_for_device(each) if each.dtype == np.float32 else each for each in values]

    require_accepted_log(fitting.features, log)
    chunk, _ = _prepare_chunk(log, slice(chunk_length), 0, chunk_length, {})
    first_cell = settings.normalize_settings(select_cell(fitting, columns, 0))
    signature = FitSignature(
        structure,
        get_leaf_shapes((first_cell, weights), values),
        jax.tree.map(lambda column: jax.ShapeDtypeStruct(column.shape, column.dtype), chunk),
        on_policy=bool(np.all(drop_repeated_rows(log.ratio) == 1)),
        x64=is_x64_enabled(),
    )
    trace_hash = fit_steps.hash_current_code(signature)
    return dataclasses.replace(signature, trace_hash=trace_hash), values


def _split_result(
    result: BlockResult, keep_fit_state: bool
) -> Iterator[tuple[State, bool, FitState | None]]:
    """Transfer a block's outputs, and yield each cell's state, divergence flag and `FitState`."""
    learner_states, diverged, fit_states = result.leaves
    learner_states, diverged, fit_states = jax.device_get(
        (learner_states, diverged, fit_states if keep_fit_state else None)
    )
    diverged = diverged | has_nonfinite_values(learner_states, np)
    for index in range(result.size):
        get_row = operator.itemgetter((index, ...))
        learner_state = jax.tree.map(np.array, jax.tree.map(get_row, learner_states))
        yield learner_state, bool(diverged[index]), jax.tree.map(get_row, fit_states)


def _choose_chunk_length(log: Transition) -> int:
    """Return one of a few lengths, so that logs of different lengths share a program."""
    length = 16 ** math.ceil(math.log(len(log.features), 16))
    length = min(max(_MIN_CHUNK_LENGTH, length), _MAX_CHUNK_LENGTH)
    return min(length, max(1, _MAX_CHUNK_ELEMENT_COUNT // log.features[0].size))


def _prepare_constant_columns(log: Transition, length: int) -> dict[str, np.ndarray]:
    """Return the columns that are the same in every chunk, by name."""
    return {
        name: _prepare_column(name, column[:length], length)
        for name, column in log._asdict().items()
        if column is not None and name not in _DERIVED_FIELDS and is_broadcast(column)
    }


def _prepare_chunk(
    log: Transition, rows: slice | np.ndarray, offset: int, length: int, constants: dict[str, Any]
) -> tuple[Transition, np.int32]:
    """Return `rows` in the device's dtypes, padded to `length`, and their unpadded count.

    `offset` is the number of earlier rows in this pass. `constants` are prepared columns.
    """
    chunk = select_rows(log, rows)
    row_count = len(chunk.features)
    if offset + row_count == len(log.features):
        # The last row of a pass ends an episode, so that no trace continues into the next pass.
        chunk = chunk._replace(last=np.append(chunk.last[:-1], True))
    columns = {
        name: _prepare_column(name, column, length)
        for name, column in chunk._asdict().items()
        if column is not None and name not in constants
    }
    return Transition(**columns, **constants), np.int32(row_count)


def _prepare_column(name: str, column: np.ndarray, length: int) -> np.ndarray:
    """Return `column` as a contiguous array of the device's dtype, padded to `length` rows."""
    dtype = jax.dtypes.canonicalize_dtype(float) if name in _FLOAT_FIELDS else None
    column = cast_for_device(np.ascontiguousarray(column, dtype))
    if len(column) == length:
        return column
    padded = np.zeros((length, *column.shape[1:]), column.dtype)
    padded[: len(column)] = column
    return padded
