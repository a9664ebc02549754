"""Transitions that `LSTD` has gathered, and their terms of A and b, which are summed in float64.

A product of two float32 numbers is exact in float64, and a batch is too short to lose accuracy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from tdx._core.vectors import DROP, sum_leaves
from tdx.protocols import Transition

MIN_CAPACITY = 512
_MAX_CAPACITY = 2**16
# With a stride of a power of two, the buffers of a block's trials would share one cache set.
_PADDING_ROW_COUNT = 8
# A batch is summed in chunks, so that a record pays only for the transitions that it has.
_DENSE_CHUNK_LENGTH = 256
_SPARSE_CHUNK_TERM_COUNT = 2**14


class Terms(NamedTuple):
    """A batch's part of A and of b, and of Σφ² if the batch is sparse."""

    a: Array
    b: Array
    feature_squares: Array | None = None


class DenseBatch(NamedTuple):
    """The first `length` of `rows` each hold a transition's z, φ − γφ′ and reward."""

    rows: Array
    length: Array

    @classmethod
    def create(cls, size: int) -> Self:
        """Return an empty batch for `size` features."""
        return cls(_allocate_rows(MIN_CAPACITY, 2 * size + 1, float), jnp.int32(0))

    def append(self, z: Array, difference: Array, t: Transition) -> Self:
        return _append_row(self, [z, difference, t.reward])

    def sum_terms(self, size: int) -> Terms:
        """Return the terms. It needs 64-bit mode."""

        def add_chunk(sums: Array, is_valid: Array, rows: Array) -> Array:
            return sums + rows[:, :size].T @ rows[:, size:]

        sums = _reduce_chunks(self, _DENSE_CHUNK_LENGTH, add_chunk, jnp.zeros((size, size + 1)))
        return Terms(sums[:, :size], sums[:, size])


class SparseBatch(NamedTuple):
    """Transitions with binary features.

    Attributes:
        indices: For each transition, the active features of both states.
        scalars: For each transition, the ratio, the discount and the reward.
        length: The number of transitions.
    """

    indices: Array
    scalars: Array
    length: Array

    @classmethod
    def create(cls, size: int, active_count: int) -> Self:
        """Return an empty batch, long enough to amortize one pass over the matrix."""
        capacity = _round_down_to_power_of_two(min(max(MIN_CAPACITY, size**2 // 8), _MAX_CAPACITY))
        indices = _allocate_rows(capacity, 2 * active_count, jnp.int32)
        return cls(indices, _allocate_rows(capacity, 3, float), jnp.int32(0))

    def append(self, t: Transition) -> Self:
        indices = [phi.as_active().rows for phi in (t.features, t.next_features)]
        return _append_row(self, indices, [t.ratio, t.discount, t.reward])

    def sum_terms(self, size: int) -> Terms:
        """Return the terms. It needs 64-bit mode."""

        def add_chunk(terms: Terms, is_valid: Array, all_indices: Array, scalars: Array) -> Terms:
            active_count = all_indices.shape[1] // 2
            indices = all_indices[:, :active_count]
            ratios, discounts, rewards = jnp.split(scalars, 3, axis=1)
            is_next = jnp.arange(2 * active_count) >= active_count
            # A terminal state's index may be out of bounds. Its terms are 0.
            columns, row = lax.optimization_barrier(
                (all_indices.clip(0, size - 1), jnp.where(is_next, -ratios * discounts, ratios))
            )
            a = _add_at(terms.a, (size * indices)[:, :, None] + columns[:, None], row[:, None])
            # A repeated index is one feature, whose value is the number of repetitions.
            matches = (indices == indices[:, k, None] for k in range(active_count))
            values = sum_leaves(is_match.astype(jnp.int32) for is_match in matches)
            squares = _add_at(terms.feature_squares, indices, (is_valid * values).astype(float))
            return Terms(a, _add_at(terms.b, indices, ratios * rewards), squares)

        term_count = self.indices.shape[1] ** 2 // 2
        length = _round_down_to_power_of_two(max(1, _SPARSE_CHUNK_TERM_COUNT // term_count))
        zeros = Terms(jnp.zeros(size * size), jnp.zeros(size), jnp.zeros(size))
        terms = _reduce_chunks(self, min(length, MIN_CAPACITY), add_chunk, zeros)
        return terms._replace(a=terms.a.reshape(size, size))


type Batch = DenseBatch | SparseBatch


def is_full(batch: Batch | None) -> Array:
    if batch is None:
        return jnp.bool_(False)
    return batch.length == len(batch[0]) - _PADDING_ROW_COUNT


def _round_down_to_power_of_two(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _allocate_rows(capacity: int, width: int, dtype: Any) -> Array:
    return jnp.zeros((capacity + _PADDING_ROW_COUNT, width), dtype)


def _append_row(batch: Any, *rows: list[Any]) -> Any:
    """Write each of `rows`, a list of scalars and vectors, to the corresponding buffer."""
    *buffers, length = batch
    buffers = [
        buffer.at[length].set(jnp.hstack(row, dtype=buffer.dtype), **DROP)
        for buffer, row in zip(buffers, rows, strict=True)
    ]
    return type(batch)(*buffers, length + 1)


def _add_at(sums: Any, indices: Array, terms: Array) -> Array:
    # In a loop over the flattened arrays, XLA would recover each axis's index by division.
    indices, terms = lax.optimization_barrier((indices, jnp.broadcast_to(terms, indices.shape)))
    return sums.at[indices.ravel()].add(terms.ravel(), **DROP)


def _reduce_chunks[S](batch: Any, chunk_length: int, add_chunk: Callable[..., S], zeros: S) -> S:
    """Fold `add_chunk(sums, is_valid, *buffers)` over chunks, whose unused rows are 0."""
    *buffers, length = batch

    def add_chunk_at(index: Array, sums: S) -> S:
        start = index * chunk_length
        is_valid = start + jnp.arange(chunk_length, dtype=jnp.int32)[:, None] < length

        def read_chunk(buffer: Array) -> Array:
            # XLA compiles a loop over short rows to scalar code, so the chunk is read flat.
            width = buffer.shape[1]
            flat = lax.dynamic_slice_in_dim(buffer.ravel(), start * width, chunk_length * width)
            offsets = jnp.arange(len(flat), dtype=jnp.int32)
            flat = jnp.where(offsets < (length - start) * width, flat, 0)
            flat = flat.astype(float) if jnp.issubdtype(flat.dtype, jnp.floating) else flat
            return lax.optimization_barrier(flat).reshape(chunk_length, width)

        return add_chunk(sums, is_valid, *map(read_chunk, buffers))

    return lax.fori_loop(jnp.int32(0), -(-length // chunk_length), add_chunk_at, zeros)
