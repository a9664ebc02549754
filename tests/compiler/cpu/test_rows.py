"""Rows of dense features: long rows in a block of one trial, and short rows that are unrolled."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiler_helpers import create_shape
from jax import lax

from tdx._compiler.cpu.fusion import control_fusion
from tdx._compiler.cpu.scalarization import scalarize
from tdx._compiler.ir import trace_function

ROW = np.arange(20, dtype=np.float32)
INDEX = create_shape(1, dtype=np.int32)


def rewrite_function(function):
    return control_fusion(jax.vmap(scalarize(function)), use_barriers=True)


def find_stored_primitives(function, *arguments):
    operations = trace_function(rewrite_function(function), *arguments).operations
    barriers = (op for op in operations if op.primitive is lax.optimization_barrier_p)
    return {barrier.inputs[0].primitive for barrier in barriers}


@pytest.mark.parametrize("shape", [(5, 20), (3, 9)], ids=["long rows", "short rows"])
def test_row_accesses_match_numpy(shape):
    row_count, row_size = shape
    row = ROW[:row_size]

    def access_rows(table, i, j):
        old_row = table[j]
        table = table.at[i].set(row).at[j].add(old_row)
        return table, old_row @ table[i]

    rewritten = jax.jit(rewrite_function(access_rows))
    table = np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
    for i, j in itertools.product([0, 1, row_count - 1, row_count, 99], repeat=2):
        # An out-of-bounds read is clipped, and an out-of-bounds write is dropped.
        old_row = table[min(j, row_count - 1)]
        expected = table.copy()
        expected[i : i + 1] = row
        expected[j : j + 1] += old_row
        actual, product = rewritten(table[None], np.int32([i]), np.int32([j]))
        np.testing.assert_array_equal(actual[0], expected)
        assert product[0] == old_row @ expected[min(i, row_count - 1)]


def test_a_row_is_copied_only_if_its_table_is_overwritten():
    def read_row(table, i):
        row = table[i]
        return row + 1, row - 1

    def read_and_write_row(table, i):
        return *read_row(table, i), table.at[i].set(ROW)

    table = create_shape(1, 5, 20)
    assert lax.gather_p not in find_stored_primitives(read_row, table, INDEX)
    stored = find_stored_primitives(read_and_write_row, table, INDEX)
    assert {lax.gather_p, lax.dynamic_update_slice_p} <= stored


def test_a_concatenation_is_stored_only_if_it_is_broadcast():
    def add_to_concatenation(x, y):
        return jnp.concatenate([x, x + 1]) + y

    vector = create_shape(8, 20)
    broadcast = find_stored_primitives(add_to_concatenation, vector, create_shape(8, 5, 40))
    assert lax.concatenate_p in broadcast
    elementwise = find_stored_primitives(add_to_concatenation, vector, create_shape(8, 40))
    assert lax.concatenate_p not in elementwise
