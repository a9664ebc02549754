"""Seeded random programs against XLA, and the emulator's ability to detect a race."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiler_helpers import jit_unoptimized
from cuda_helpers import build_kernel, get_trial_shapes, run_kernel, run_on_cpu
from jax import lax

from tdx._compiler.cuda.emulator import emulate_kernel
from tdx._compiler.cuda.kernel import generate_kernel
from tdx._compiler.cuda.writer import BARRIER

SIZES = 1, 6, 6, 24, 24, 24, 120, 120
MAX_NESTING_DEPTH = 2


def apply_random_operation(rng, arrays, depth):
    """Return arrays like `arrays`, in which some are replaced by functions of the others."""
    target = rng.integers(len(arrays))
    x, y, z = arrays[target], *(arrays[i] for i in rng.integers(len(arrays), size=2))
    like_x = jnp.resize(y, x.shape)
    scalar = z[rng.integers(len(z))]
    indices = z % (len(x) + 2) - 1
    mode = str(rng.choice(["clip", "fill"]))

    def run_block(seed, arrays):
        return run_random_program(seed, list(arrays), 3, depth + 1)

    seeds = rng.integers(2**32, size=3)
    updates = [
        lambda: like_x,
        lambda: x * 3 + like_x,
        lambda: jnp.where(scalar % 2, x, like_x ^ 5),
        lambda: jnp.roll(x, 1) - x[::-1],
        lambda: x.reshape(-1, min(3, len(x))).T.ravel(),
        lambda: x + y.sum() + y.argmax().astype(x.dtype),
        lambda: jnp.resize(y.reshape(-1, min(6, len(y))).sum(rng.integers(2)), x.shape),
        lambda: x.cumsum(),
        lambda: y.at[x % (len(y) + 1)].get(mode=mode),
        lambda: x.at[indices].add(jnp.resize(y, z.shape), mode=mode),
        lambda: x.at[indices].set(jnp.resize(y, z.shape), mode=mode),
        lambda: x.at[indices[0]].max(x[0] + 1, mode=mode),
        lambda: lax.dynamic_update_slice(x, y[: len(x) // 2], [indices[0]]),
    ]
    blocks = [
        lambda: lax.cond(scalar % 2, lambda a: run_block(seeds[0], a), list, arrays),
        lambda: lax.switch(scalar % 3, [lambda s=s: run_block(s, arrays) for s in seeds]),
        lambda: lax.fori_loop(0, scalar % 3, lambda _, a: run_block(seeds[0], a), arrays),
        lambda: lax.scan(lambda a, _: (run_block(seeds[0], a), None), arrays, length=2)[0],
    ]
    if depth < MAX_NESTING_DEPTH and rng.random() < 0.2:
        results = blocks[rng.integers(len(blocks))]()
        # An old array that stays in use must not be overwritten by the block.
        return [*results[:target], x, *results[target + 1 :]]
    result = updates[rng.integers(len(updates))]()
    destination = rng.choice([i for i, array in enumerate(arrays) if array.shape == x.shape])
    return [*arrays[:destination], result, *arrays[destination + 1 :]]


def run_random_program(seed, arrays, length, depth=0):
    rng = np.random.default_rng(seed)
    for _ in range(length):
        arrays = apply_random_operation(rng, arrays, depth)
    return arrays


@pytest.mark.parametrize("seed", range(10))
def test_random_program_matches_xla(seed):
    rng = np.random.default_rng(seed)
    state = [rng.integers(-1000, 1000, (5, size), np.int32) for size in SIZES]
    group_size = int(rng.choice([1, 8, 32, 64]))

    def function(*arrays):
        return run_random_program(seed, list(arrays), 16)

    shapes = get_trial_shapes(state)
    kernel = generate_kernel(lambda _, arrays: function(*arrays), [], [], shapes, group_size)
    references = run_on_cpu(function, state, jit_unoptimized)
    for actual, expected in zip(run_kernel(kernel, [], state), references, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("group_size", [8, 64])
def test_removing_a_barrier_changes_the_emulated_result(group_size):
    x = np.arange(12 * 200, dtype=np.float32).reshape(12, 200)
    kernel, state = build_kernel(lambda x: jax.lax.cumsum(x[::-1])[::-1], [x], group_size)
    expected = x[:, ::-1].cumsum(1)[:, ::-1]

    def is_correct(source):
        results = emulate_kernel(dataclasses.replace(kernel, source=source), [np.int32(12)], state)
        return np.array_equal(results[-1], expected)

    assert is_correct(kernel.source)
    # The barriers after the prologue that separate the reversal, the sum and the final store.
    parts = kernel.source.split(BARRIER)
    for removed in (2, 3):
        assert not is_correct(BARRIER.join(parts[:removed]) + BARRIER.join(parts[removed:]))
