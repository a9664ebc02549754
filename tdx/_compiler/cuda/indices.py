"""Array indices as affine expressions of bounded variables.

The bounds let most divisions of a flat index cancel when the source is generated, and the
coefficients prove the alignment that a vector load requires.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple


class Variable(NamedTuple):
    """An unsigned C++ expression whose value is less than `bound`."""

    expression: str
    bound: int


@dataclasses.dataclass(frozen=True)
class Index:
    """`offset + sum(variable * coefficient)`. The offset and coefficients are not negative."""

    offset: int = 0
    terms: tuple[tuple[Variable, int], ...] = ()

    @staticmethod
    def from_expression(expression: str, bound: int) -> "Index":
        return Index(0, ((Variable(expression, bound), 1),) if bound > 1 else ())

    @property
    def maximum(self) -> int:
        return self.offset + sum((variable.bound - 1) * scale for variable, scale in self.terms)

    @property
    def alignment(self) -> int:
        """The greatest common divisor of the coefficients, which is 0 for a constant."""
        return math.gcd(*(scale for _, scale in self.terms))

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, Index):
            return Index(self.offset + other.offset, tuple(sorted(self.terms + other.terms)))
        return Index(self.offset + int(other), self.terms)

    def __mul__(self, factor: int) -> "Index":
        terms = tuple((variable, scale * int(factor)) for variable, scale in self.terms)
        return Index(self.offset * int(factor), terms if factor else ())

    def __divmod__(self, divisor: int) -> tuple["Index", "Index"]:
        multiples = tuple((v, scale // divisor) for v, scale in self.terms if scale % divisor == 0)
        others = tuple((v, scale) for v, scale in self.terms if scale % divisor)
        quotient = Index(self.offset // divisor, multiples)
        remainder = Index(self.offset % divisor, others)
        if remainder.maximum < divisor:
            return quotient, remainder
        carry = Index.from_expression(
            f"({remainder} / {divisor})", remainder.maximum // divisor + 1
        )
        return quotient + carry, Index.from_expression(f"({remainder} % {divisor})", divisor)

    def __str__(self) -> str:
        parts = [
            v.expression if scale == 1 else f"{v.expression} * {scale}" for v, scale in self.terms
        ]
        if self.offset or not parts:
            parts.append(f"{self.offset}u")
        return f"({' + '.join(parts)})"


def unravel_index(flat_index: Index, shape: Sequence[int]) -> list[Index]:
    """Return the row-major coordinates of `flat_index`, which must be in bounds."""
    coordinates = []
    for axis in reversed(range(len(shape))):
        if math.prod(shape[:axis]) == 1:
            coordinates.append(flat_index if shape[axis] > 1 else Index())
            flat_index = Index() if shape[axis] > 1 else flat_index
        else:
            flat_index, coordinate = divmod(flat_index, int(shape[axis]))
            coordinates.append(coordinate)
    return coordinates[::-1]


def ravel_index(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    flat_index = Index()
    for coordinate, length in zip(coordinates, shape, strict=True):
        flat_index = flat_index * length + coordinate
    return flat_index
