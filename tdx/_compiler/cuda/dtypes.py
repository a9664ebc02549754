"""C++ types and literals for JAX dtypes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tdx._compiler.cuda.errors import UnsupportedProgramError

KEY_DTYPE = np.dtype(np.uint64)
"""Holds both words of a PRNG key, so that shape and indexing rules apply to keys unchanged."""

# `prelude.h` defines the integer types under NumPy's names.
_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double"} | {
    f"{sign}int{bit_count}": f"{sign}int{bit_count}"
    for sign in ("", "u")
    for bit_count in (8, 16, 32, 64)
}


def get_storage_dtype(dtype: Any) -> np.dtype:
    """Return the NumPy dtype in which a kernel holds values of a JAX dtype."""
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        if dtype.itemsize == KEY_DTYPE.itemsize:
            return KEY_DTYPE
    elif dtype.name in _C_TYPES:
        return np.dtype(dtype)
    raise UnsupportedProgramError(f"The CUDA back end does not support the dtype {dtype}.")


def get_c_type(dtype: Any) -> str:
    return _C_TYPES[get_storage_dtype(np.dtype(dtype) if isinstance(dtype, type) else dtype).name]


def convert_constant(constant: Any, dtype: Any) -> np.ndarray:
    """Return a constant of a JAX dtype as a NumPy array of its storage dtype."""
    storage_dtype = get_storage_dtype(dtype)
    if isinstance(constant, jax.core.Tracer):
        raise UnsupportedProgramError(
            "A function closes over a value that its caller is tracing. Make that value a setting."
        )
    if not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return np.asarray(constant).astype(storage_dtype)
    words = np.asarray(jax.random.key_data(constant)).astype(KEY_DTYPE)
    return np.asarray(words[..., 1] << np.uint64(32) | words[..., 0])


def format_literal(value: Any, dtype: np.dtype) -> str:
    """Return a C++ constant expression with exactly the bits of `value`."""
    scalar = np.asarray(value).astype(dtype)
    c_type = get_c_type(dtype)
    if dtype.kind != "f":
        return (
            f"{c_type}({int(scalar) % 2**64:#x}ull)" if scalar < 0 else f"{c_type}({int(scalar)}u)"
        )
    if np.isfinite(scalar):
        return f"{c_type}({float(scalar).hex()})"
    bits = scalar.view(f"uint{8 * dtype.itemsize}")
    return f"bit_cast<{c_type}>({format_literal(bits, bits.dtype)})"
