"""An array that is represented as a JAX array, as separate scalars, or as both."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tdx._core import prng

MAX_UNROLL_SIZE = 16
"""Arrays with at most this many elements are unrolled into scalars."""

MAX_SCALAR_GATHER_SIZE = 64
"""A gather with at most this many elements may read scalars, which later operations keep."""


def is_scalarizable(array: Any) -> bool:
    """Return whether `array`, which may be abstract, is unrolled into scalars."""
    if not hasattr(array, "dtype"):
        return False
    is_small = 0 < math.prod(array.shape) <= MAX_UNROLL_SIZE or _has_few_short_rows(array.shape)
    return is_small and (not is_key(array) or is_engine_key(array))


def _has_few_short_rows(shape: tuple[int, ...]) -> bool:
    """Match dense weights for a few actions, whose rows are too short to be vector code."""
    return len(shape) == 2 and 0 < shape[0] <= 4 and 4 < shape[1] <= 12


def is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def is_engine_key(array: Any) -> bool:
    """Return whether `array` holds keys of tdx's own PRNG implementation."""
    return array.dtype == _get_engine_key_dtype()


@functools.cache
def _get_engine_key_dtype() -> Any:
    return jax.eval_shape(prng.wrap_key_words, jax.ShapeDtypeStruct((2,), np.uint32)).dtype


def create_object_array(items: Iterable[Any], shape: tuple[int, ...]) -> np.ndarray:
    """Return an object array of `items`. Unlike `np.array`, it converts no tracer or tuple."""
    return np.fromiter(items, object).reshape(shape)


def map_scalars(function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray:
    """Apply `function` to the elements of the object arrays `operands`, with broadcasting."""
    operands = np.broadcast_arrays(*operands)
    results = (function(*scalars) for scalars in zip(*(a.flat for a in operands), strict=True))
    return create_object_array(results, operands[0].shape)


class ScalarizedArray:
    """An array whose two representations are computed from each other on demand.

    Attributes:
        array: The JAX array.
        scalars: A NumPy object array of JAX scalars, which is reshaped and sliced at trace time.
            An element of a key array is the tuple of the key's two words.
        is_unrolled: Whether `scalars` is the original representation.
        loaded_rows: The rows that were read from this table, by `FlatWindow`'s key for the row.
    """

    def __init__(self, array: Any = None, *, scalars: np.ndarray | None = None) -> None:
        self._array = array
        self._scalars = scalars
        self.is_unrolled = array is None
        self.loaded_rows: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}

    @property
    def array(self) -> Array:
        if self._array is None:
            self._array = _stack_scalars(self.scalars)
        return self._array

    @property
    def scalars(self) -> np.ndarray:
        if self._scalars is None:
            self._scalars = _unroll_array(self._array)
        return self._scalars


def _stack_scalars(scalars: np.ndarray) -> Array:
    if isinstance(scalars.flat[0], tuple):
        return prng.wrap_key_words(_stack_scalars(unwrap_keys(scalars)))
    return jnp.stack(list(scalars.flat)).reshape(scalars.shape) if scalars.ndim else scalars.item()


def _unroll_array(array: Any) -> np.ndarray:
    if isinstance(array, Array) and is_key(array):
        return wrap_words(_unroll_array(jax.random.key_data(array)))
    shape = np.shape(array)
    if not shape:
        return create_object_array([array], ())
    if not isinstance(array, jax.core.Tracer):
        return create_object_array(np.asarray(array).flat, shape)
    flat = array.ravel()
    scalars = (lax.index_in_dim(flat, index, keepdims=False) for index in range(flat.size))
    return create_object_array(scalars, shape)


def unwrap_keys(keys: np.ndarray) -> np.ndarray:
    """Return the words of unrolled `keys`, on a new last axis."""
    return create_object_array((word for key in keys.flat for word in key), (*keys.shape, 2))


def wrap_words(words: np.ndarray) -> np.ndarray:
    """Return the unrolled keys whose words are on the last axis of `words`."""
    return create_object_array(map(tuple, words.reshape(-1, 2)), words.shape[:-1])
