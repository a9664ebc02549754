"""Arithmetic with twice float32's precision, for least squares.

A float32 program cannot store float64 values: JAX's batching rules narrow them again. So a number
is the unevaluated sum of two words, after Dekker (1971), A floating-point technique for extending
the available precision. In a float64 program one word suffices, and the operations are the standard
ones.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from tdx._core.component import Component
from tdx._core.vectors import compensated_add, is_float64


def get_epsilon() -> float:
    """Return the relative rounding error of one `DoubleWord` operation."""
    return 2.0**-52 if is_float64() else 2.0**-46


def _add_exactly(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its error. Only `b` may be a constant: XLA folds (c + x) − c."""
    total = a + b
    rounded_b = total - a
    return total, (a - (total - rounded_b)) + (b - rounded_b)


def _normalize(high: Array, low: Array) -> tuple[Array, Array]:
    """Return `_add_exactly(high, low)` in fewer operations. It requires |high| ≥ |low|."""
    total = high + low
    return total, low - (total - high)


def _split(x: Array) -> tuple[Array, Array]:
    """Split `x` into two 12-bit halves, whose products are exact with or without FMA."""
    bits = lax.bitcast_convert_type(x, np.uint32) + np.uint32(0x800)
    high = lax.bitcast_convert_type(bits & np.uint32(0xFFFFF000), np.float32)
    return high, x - high


def _round_to_word(x: Array) -> Array:
    """Round a float64 to float32's precision. XLA may remove a conversion there and back."""
    shifted = x * 2.0**29  # This product is exact, so a fused multiply-add changes nothing.
    return (shifted + x) - shifted


class DoubleWord(Component):
    """An array of numbers `high + low`.

    Attributes:
        high: The nearest floats.
        low: The remainders. `None` means 0, and is always used in float64.
    """

    high: Array
    low: Array | None = None

    @classmethod
    def convert(cls, x: "Operand") -> "DoubleWord":
        """Return `x` as a `DoubleWord`."""
        return x if isinstance(x, DoubleWord) else cls(jnp.asarray(x, float))

    @classmethod
    def allocate(cls, x: Array) -> Self:
        """Return `x` with `low` allocated, so that its pytree structure is constant in a loop."""
        return cls(x, None if is_float64() else jnp.zeros_like(x))

    def to_float64(self) -> Array:
        """Return the numbers as one array. It needs 64-bit mode."""
        high = self.high.astype(np.float64)
        return high if self.low is None else high + self.low

    def map_words(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function that is exact and linear, such as indexing or masking."""
        return jax.tree.map(function, self)

    def __getitem__(self, index: Any) -> Self:
        return self.map_words(lambda word: word[index])

    def __neg__(self) -> Self:
        return self.map_words(jnp.negative)

    def __add__(self, other: "Operand") -> "DoubleWord":
        other = DoubleWord.convert(other)
        if is_float64():
            return DoubleWord(self.high + other.high)
        high, low = _add_exactly(self.high, other.high)
        for word in (self.low, other.low):
            low = low if word is None else low + word
        return DoubleWord(*_normalize(high, low))

    def __sub__(self, other: "Operand") -> "DoubleWord":
        return self + -DoubleWord.convert(other)

    def __mul__(self, other: "Operand") -> "DoubleWord":
        other = DoubleWord.convert(other)
        if is_float64():
            return DoubleWord(self.high * other.high)
        a_high, a_low = _split(self.high)
        b_high, b_low = _split(other.high)
        high, low = _normalize(a_high * b_high, a_high * b_low + a_low * b_high)
        low += a_low * b_low
        for word, factor in ((self.low, other.high), (other.low, self.high)):
            low = low if word is None else low + word * factor
        return DoubleWord(*_normalize(high, low))

    def sum(self, axis: int = -1) -> "DoubleWord":
        """Return the sum over `axis`."""
        if self.low is None:
            return DoubleWord(self.high.sum(axis))
        # Rounded to the last bit of `bound`, the terms add up exactly in any order.
        bound = 4 * jnp.abs(self.high).sum(axis, keepdims=True)
        rounded = (bound + self.high) - bound
        remainder = (self.high - rounded) + self.low
        return DoubleWord(*_add_exactly(rounded.sum(axis), remainder.sum(axis)))

    def dot(self, vector: "Operand") -> "DoubleWord":
        """Return the product of this matrix or vector with `vector`."""
        return (self * vector).sum()

    def outer(self, row: "Operand") -> "DoubleWord":
        """Return the outer product of this vector and `row`."""
        return self[:, None] * row


type Operand = DoubleWord | ArrayLike


class Accumulator(NamedTuple):
    """A compensated sum.

    Attributes:
        total: The sum.
        error: An extra word that collects the rounding errors of the additions.
    """

    total: DoubleWord
    error: Array

    @classmethod
    def from_array(cls, x: Array) -> Self:
        """Return a double-word sum with the initial value `x`."""
        return cls(DoubleWord.allocate(x), jnp.zeros_like(x))

    @classmethod
    def from_single_word(cls, x: Array) -> Self:
        """Return a Kahan sum with the initial value `x`. Its terms and total have one word."""
        return cls(DoubleWord(x), jnp.zeros_like(x))

    @property
    def rounded(self) -> Array:
        """The sum, rounded to one word."""
        return self.total.high

    def add_float64(self, term: Array) -> "Accumulator":
        """Return the sum with a float64 `term` added. It needs 64-bit mode."""
        high = self.total.high
        if self.total.low is None:
            return self.add(DoubleWord(term.astype(high.dtype)))
        addend = term + self.total.low + self.error
        new_high = _round_to_word(high + addend)
        remainder = (high - new_high) + addend
        new_low = _round_to_word(remainder)
        total = DoubleWord(new_high.astype(high.dtype), new_low.astype(high.dtype))
        return Accumulator(total, (remainder - new_low).astype(high.dtype))

    def add(self, term: Operand) -> "Accumulator":
        """Return the sum with `term` added."""
        term = DoubleWord.convert(term)
        if self.total.low is None:
            high, error = compensated_add(self.total.high, self.error, term.high)
            return Accumulator(DoubleWord(high), error)
        high, carry = _add_exactly(self.total.high, term.high)
        low = self.total.low
        error = self.error
        for word in (carry,) if term.low is None else (carry, term.low):
            low, rounding_error = _add_exactly(low, word)
            error += rounding_error
        high, low = _normalize(high, low)
        low, error = _normalize(low, error)
        return Accumulator(DoubleWord(high, low), error)
