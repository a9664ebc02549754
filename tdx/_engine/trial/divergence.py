"""The divergence tests of trials and of fits."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from tdx._compiler.cpu.scalarization import scalarize

# From this size, XLA's reduction of a boolean array costs more than compiling a reduction tree.
_MIN_TREE_REDUCTION_SIZE = 2**15


def is_error_bounded(error: ArrayLike, bound: ArrayLike) -> Array:
    """Return whether every element of an update's `error` is below `bound`. NaN is not."""
    return jnp.all(jnp.abs(error) < bound)


def has_nonfinite_values(states: Any, xp: Any) -> Any:
    """Return whether each state on the first axis has a NaN or an infinity.

    This detects an overflow that no reported error shows. `xp` is NumPy or `jax.numpy`.
    """
    is_nonfinite: Any = np.False_
    for leaf in jax.tree.leaves(states):
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            continue
        if xp is jnp and math.prod(leaf.shape[1:]) >= _MIN_TREE_REDUCTION_SIZE:
            is_finite = jax.vmap(scalarize(_is_table_finite))(leaf)
        else:
            is_finite = xp.isfinite(leaf).all(axis=tuple(range(1, leaf.ndim)))
        is_nonfinite = is_nonfinite | ~is_finite
    return is_nonfinite


def _is_table_finite(table: Array) -> Array:
    """Test the largest magnitude. As integers, the bits of NaN and infinity exceed all others."""
    bits = lax.bitcast_convert_type(jnp.abs(table.ravel()), f"int{8 * table.dtype.itemsize}")
    return jnp.isfinite(lax.bitcast_convert_type(bits.max(), table.dtype))
