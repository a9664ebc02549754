"""Reads of a few consecutive table elements in a batch of trials."""

import jax
import numpy as np
import pytest
from compiler_helpers import create_shape, jit_unoptimized, list_equations
from jax import lax

from tdx._compiler.cpu import short_rows
from tdx._compiler.cpu.barriers import BarrierPlan
from tdx._compiler.cpu.fusion import control_fusion
from tdx._compiler.cpu.scalarization import scalarize
from tdx._compiler.guards import disable_guards, mask_inactive_key
from tdx._compiler.ir import trace_function
from tdx._core import prng

CLIP = {"mode": "clip", "wrap_negative_indices": False}
ROW_COUNT = 20
ROW_INDICES = np.array([-3, 0, 1, 7, 7, 18, 19, 25], np.int32)
COLUMN_INDICES = np.array([0, -1, 1, 2, 3, 99, 2, 4], np.int32)
TABLES = create_shape(8, ROW_COUNT, 4)
INDICES = create_shape(8, dtype=np.int32)


def read_row(table, row):
    return table.at[row].get(**CLIP)


def read_row_and_element(table, row, column):
    return read_row(table, row), table.at[row, column].get(**CLIP)


def compile_batch(function, table_axis=0, *, use_barriers=True):
    batched = jax.vmap(scalarize(function), (table_axis, 0, 0))
    return control_fusion(batched, use_barriers=use_barriers)


def list_slice_sizes(function, *arguments):
    equations = list_equations(function, *arguments)
    return [x.params["slice_sizes"] for x in equations if x.primitive is lax.gather_p]


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("row_size", [2, 3, 8, 11, 16])
def test_rows_and_elements_match_numpy(row_size, is_shared):
    tables = np.random.default_rng(0).normal(size=(8, ROW_COUNT, row_size)).astype(np.float32)
    read = jit_unoptimized(compile_batch(read_row_and_element, None if is_shared else 0))
    rows, elements = read(tables[0] if is_shared else tables, ROW_INDICES, COLUMN_INDICES)
    expected_rows = tables[0 if is_shared else np.arange(8), ROW_INDICES.clip(0, ROW_COUNT - 1)]
    np.testing.assert_array_equal(rows, expected_rows)
    columns = COLUMN_INDICES.clip(0, row_size - 1)
    np.testing.assert_array_equal(elements, expected_rows[np.arange(8), columns])


def test_an_element_of_a_loaded_row_needs_no_gather():
    assert list_slice_sizes(compile_batch(read_row_and_element), TABLES, INDICES, INDICES) == [(4,)]


def test_a_loaded_row_is_not_reused_after_a_write_for_another_row_or_for_a_fill():
    def read_elements(table, row, column):
        old_row = read_row(table, row)
        updated = table.at[row, column].add(1, mode="drop", wrap_negative_indices=False)
        return (
            old_row,
            updated.at[row, column].get(**CLIP),
            table.at[row + 1, column].get(**CLIP),
            table.at[row, column].get(mode="fill", fill_value=-1, wrap_negative_indices=False),
        )

    tables = np.arange(8 * ROW_COUNT * 4, dtype=np.float32).reshape(8, ROW_COUNT, 4)
    arguments = tables, ROW_INDICES, COLUMN_INDICES
    results = jit_unoptimized(compile_batch(read_elements))(*arguments)
    expected = jit_unoptimized(jax.vmap(read_elements))(*arguments)
    jax.tree.map(np.testing.assert_array_equal, results, expected)


@pytest.mark.parametrize(
    ("consume_row", "stored_count"),
    [(lambda row: row.sum(), 0), (lambda row: (row.sum(), row[1] * 2), 4)],
)
def test_columns_are_stored_only_if_consumers_read_different_ones(consume_row, stored_count):
    batched = jax.vmap(scalarize(lambda table, row: consume_row(read_row(table, row))))
    trace = trace_function(batched, TABLES, INDICES)
    varying_values = {value for operation in trace.operations for value in operation.outputs}
    columns = short_rows.group_columns(trace).keys()
    assert len(columns) == 4
    assert len(columns & BarrierPlan(trace, varying_values).stored_values) == stored_count


@pytest.mark.parametrize(("use_barriers", "scatter_count"), [(True, 1), (False, 0)])
def test_only_a_cpu_kernel_gets_the_scatter_that_disables_unrolling(use_barriers, scatter_count):
    function = compile_batch(read_row_and_element, use_barriers=use_barriers)
    primitives = [x.primitive for x in list_equations(function, TABLES, INDICES, INDICES)]
    assert primitives.count(lax.scatter_add_p) == scatter_count


def test_an_inactive_key_is_constant_except_in_a_fingerprint():
    key = prng.wrap_key_words(np.array([5, 6], np.uint32))
    assert jax.random.key_data(mask_inactive_key(True, key)).tolist() == [5, 6]
    assert jax.random.key_data(mask_inactive_key(False, key)).tolist() == [0, 0]
    with disable_guards():
        assert mask_inactive_key(False, key) is key
