"""Each rule of `control_fusion` must apply. These tests trace and do not compile."""

import jax.numpy as jnp
import numpy as np
import pytest
from compiler_helpers import collect_primitives, create_shape, find_ancestors
from jax import lax

from tdx._compiler.cpu import barriers, fusion, ordering, rounding
from tdx._compiler.cpu.fusion import control_fusion
from tdx._compiler.ir import trace_function

MATRIX = create_shape(8, 4)
INDICES = create_shape(8, dtype=np.int32)

PRODUCTS = {
    lax.mul_p: lambda x: lax.mul(x, x),
    lax.square_p: lax.square,
    lax.integer_pow_p: lambda x: lax.integer_pow(x, 3),
    lax.div_p: lambda x: x / 3,
}
WRITES = {
    lax.scatter_add_p: lambda x, i: x.at[i].add(1),
    lax.select_n_p: lambda x, i: lax.select(i[0] > 0, jnp.ones_like(x), x),
}


def apply_repeatedly(x, count):
    """Apply `count` operations, of which only the last is a sine."""
    for _ in range(count - 1):
        x = lax.cos(x)
    return lax.sin(x)


def share_value(x, cost):
    shared = apply_repeatedly(x, cost)
    return lax.exp(shared), lax.abs(shared)


def read_shifted_table(x, indices, count):
    table = x.ravel()[1:]
    return sum(table[indices + shift] for shift in range(count))


# Functions of `MATRIX` and `INDICES`, each with the primitive whose result must be stored.
STORED = {
    "gather index": (lambda x, i: x[lax.abs(i)], lax.select_n_p),
    "scatter update": (lambda x, i: x.at[i].add(lax.sin(x)), lax.sin_p),
    "flattened operand": (lambda x, i: lax.sin(x).ravel(), lax.sin_p),
    "broadcast operand": (lambda x, i: lax.broadcast(apply_repeatedly(x, 2), (3,)), lax.sin_p),
    "implicit broadcast": (lambda x, i: x + apply_repeatedly(x[:1], 2), lax.sin_p),
    "shared value": (lambda x, i: share_value(x, 9), lax.sin_p),
    "read used after a write": (lambda x, i: x[i] + x.at[i].add(1), lax.gather_p),
    "many reads of a slice": (lambda x, i: read_shifted_table(x, i, 13), lax.gather_p),
}
RECOMPUTED = {
    "reshaped operand": (lambda x, i: lax.sin(x).reshape(4, 8), lax.sin_p),
    "cheap broadcast operand": (lambda x, i: lax.broadcast(lax.sin(x), (3,)), lax.sin_p),
    "cheap shared value": (lambda x, i: share_value(x, 8), lax.sin_p),
    "constant": (lambda x, i: lax.sin(jnp.ones((8, 4))).ravel(), lax.sin_p),
    "few reads of a slice": (lambda x, i: read_shifted_table(x, i, 12), lax.gather_p),
}


def find_stored_primitives(function, *arguments, use_barriers=True):
    trace = trace_function(control_fusion(function, use_barriers=use_barriers), *arguments)
    operations = [op for op in trace.operations if op.primitive is lax.optimization_barrier_p]
    return [value.primitive for operation in operations for value in operation.inputs]


def is_result_rounded(function, argument):
    (result,) = trace_function(control_fusion(function, use_barriers=False), argument).outputs
    if result.primitive is not lax.add_p:
        return False
    (zero,) = result.source.inputs[1].source.inputs
    return zero.constant == 0 and np.signbit(zero.constant)


def test_every_rule_has_an_example():
    used = set().union(*(collect_primitives(f, MATRIX, INDICES) for f, _ in STORED.values()))
    assert {barriers.RULES.get(primitive) for primitive in used} >= set(barriers.RULES.values())
    assert rounding.RULES.keys() == PRODUCTS.keys()
    scatters = {lax.scatter_p, lax.scatter_add_p}  # Their examples are in test_rows.py.
    assert fusion.RULES.keys() == {lax.scan_p, lax.while_p, lax.optimization_barrier_p, *scatters}
    assert set(ordering.RULES.values()) == {ordering.RULES[primitive] for primitive in WRITES}


@pytest.mark.parametrize("primitive", PRODUCTS, ids=str)
def test_a_product_is_added_to_negative_zero(primitive):
    assert primitive in collect_primitives(PRODUCTS[primitive], MATRIX)
    assert is_result_rounded(PRODUCTS[primitive], MATRIX)


def test_other_operations_are_not_rounded():
    assert not is_result_rounded(lambda x: lax.mul(x, np.float32(1)), MATRIX)
    assert not is_result_rounded(lambda x: 3 / x, MATRIX)
    assert not is_result_rounded(lambda i: i * i, INDICES)


@pytest.mark.parametrize("name", STORED)
def test_a_value_is_stored(name):
    function, primitive = STORED[name]
    assert primitive in find_stored_primitives(function, MATRIX, INDICES)
    assert find_stored_primitives(function, MATRIX, INDICES, use_barriers=False) == []


@pytest.mark.parametrize("name", RECOMPUTED)
def test_a_value_is_recomputed(name):
    function, primitive = RECOMPUTED[name]
    assert primitive in collect_primitives(function, MATRIX, INDICES)
    assert primitive not in find_stored_primitives(function, MATRIX, INDICES)


def test_the_body_of_a_scan_is_rewritten():
    def square_repeatedly(x):
        return lax.scan(lambda carry, _: (carry * carry, None), x, length=3)[0]

    rewritten = control_fusion(square_repeatedly, use_barriers=False)
    assert lax.optimization_barrier_p in collect_primitives(rewritten, MATRIX)


def test_an_existing_barrier_is_widened_or_removed():
    def store_mask(x):
        return lax.optimization_barrier(x > 0)

    assert find_stored_primitives(store_mask, MATRIX) == [lax.neg_p]
    assert find_stored_primitives(store_mask, MATRIX, use_barriers=False) == []


@pytest.mark.parametrize("primitive", WRITES, ids=str)
def test_a_write_depends_on_the_reads_of_its_array(primitive):
    def write_and_read(x, i):
        return WRITES[primitive](x, i), lax.sin(x[0])

    trace = trace_function(control_fusion(write_and_read, use_barriers=True), MATRIX, INDICES)
    assert trace.outputs[0].primitive is primitive
    assert trace.outputs[1] in find_ancestors(trace.outputs[0])
