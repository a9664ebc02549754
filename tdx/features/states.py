"""Feature maps for problems whose observations are state indices."""

import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tdx._core.component import derived, require_count, static
from tdx._core.vectors import CLIP
from tdx.features.active import Active
from tdx.features.binary import BinaryMap
from tdx.features.dense import Dense, DenseMap, fit_equal_weights
from tdx.features.inputs import IndexInputMap, to_float_array
from tdx.features.observations import convert_to_array, count_elements, list_leaves
from tdx.protocols import FeatureMap, Observation

_MIN_LONG_ROW_SIZE = 128


class OneHot(IndexInputMap, BinaryMap):
    """One feature for each state: the tabular case.

    Weights have shape `(size,)`, or `(size, num_actions)`.

    Attributes:
        size: The number of states. For observations of several integers or booleans, pass a tuple
            or dict with the number of values of each. `size` is then their product, and a state's
            index is row-major, with a dict's keys in sorted order.

    >>> table = jnp.zeros(3)
    >>> OneHot(3)(1).add(table, 0.5).tolist()
    [0.0, 0.5, 0.0]
    >>> OneHot((32, 11, 2))((1, 3, True)).rows.tolist()  # (1 × 11 + 3) × 2 + 1
    [29]
    """

    size: Any = static()
    # Derived, because a public field would change the identity of every stored tabular experiment.
    _shape: tuple[int, ...] = derived(default=())

    def __post_init__(self) -> None:
        if isinstance(self.size, tuple | list | Mapping):
            shape = list_leaves(self.size)
            for value_count in shape or [self.size]:
                require_count("Each element of size", value_count, 1)
            object.__setattr__(self, "_shape", tuple(map(int, shape)))
            object.__setattr__(self, "size", math.prod(self._shape))
            require_count("The product of size", self.size, 1, 2**31 - 1)
        elif self._shape and math.prod(self._shape) != self.size:  # `replace` changed `size`.
            object.__setattr__(self, "_shape", ())

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self._shape or self.size!r})"

    def _get_constructor_overrides(self) -> dict[str, Any]:
        """Return the arguments that rebuild this map where they differ from its fields."""
        return {"size": self._shape or self.size}

    @property
    def num_states(self) -> int:
        return self.size

    def validate(self) -> None:
        require_count("size", self.size, 1)

    def __call__(self, observation: Observation) -> Active:
        return Active(jnp.asarray(self._get_index(observation), jnp.int32)[None])

    def accepts(self, observation: Observation) -> Array:
        if not self._shape:
            return super().accepts(observation)
        coordinates = self._get_coordinates(observation).astype(jnp.uint32)
        return jnp.all(coordinates < np.array(self._shape, np.uint32))

    def _check_observation(self, observation: Observation) -> None:
        if not self._shape:
            super()._check_observation(observation)
        elif count_elements(observation) != len(self._shape) or any(
            leaf.dtype.kind not in "iub" for leaf in list_leaves(observation)
        ):
            raise ValueError(
                f"{self} needs observations of {len(self._shape)} integers or booleans, "
                f"not {observation}."
            )

    def _get_index(self, observation: Observation) -> Any:
        if not self._shape:
            return super()._get_index(observation)
        strides = [math.prod(self._shape[axis + 1 :]) for axis in range(len(self._shape))]
        offsets = self._get_coordinates(observation) * np.array(strides, np.int32)
        return offsets.sum(dtype=jnp.int32)

    def _get_coordinates(self, observation: Observation) -> Array:
        observation = jax.tree.map(jnp.asarray, observation)
        self._check_observation(observation)
        return convert_to_array(observation, jnp.int32).ravel()


class Aggregation(IndexInputMap, BinaryMap):
    """State aggregation: one feature for each group of states.

    Attributes:
        groups: The group index of each state, as integers from 0. There are `max(groups) + 1`
            features.

    >>> Aggregation([0, 0, 1, 1, 2])(3).rows.tolist()
    [1]
    """

    groups: Any
    _size: int = derived(default=0)

    def __post_init__(self) -> None:
        if not self._size:
            groups = np.asarray(self.groups)
            if groups.ndim != 1 or groups.dtype.kind not in "iu" or groups.min() < 0:
                raise ValueError(
                    f"groups must list one integer of at least 0 per state, not {self.groups!r}."
                )
            object.__setattr__(self, "groups", groups.astype(np.int32))
            object.__setattr__(self, "_size", int(groups.max()) + 1)

    @property
    def size(self) -> int:
        """The number of groups."""
        return self._size

    @property
    def num_states(self) -> int:
        return len(self.groups)

    def validate(self) -> None:
        if np.max(self.groups) >= self.size:
            raise ValueError(
                f"groups has the index {np.max(self.groups)}, but this Aggregation was constructed "
                f"with {self.size} groups. Construct a new one instead of replacing groups."
            )

    def __call__(self, observation: Observation) -> Active:
        return Active(jnp.asarray(self.groups).at[self._get_index(observation)].get(**CLIP)[None])


class Matrix(IndexInputMap, DenseMap):
    """A given feature vector for each state.

    The initial weights are equal, and give the initial value exactly if all rows have the same sum.

    Attributes:
        matrix: The feature vectors, of shape `(num_states, size)`.
        start: A vector of shape `(size,)` that is added to the initial weights, or `None`.

    >>> Matrix([[1, 0], [2, 3]])(1).vector.tolist()
    [2.0, 3.0]
    """

    matrix: Any
    start: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", to_float_array(self.matrix))
        object.__setattr__(self, "start", to_float_array(self.start))

    @property
    def size(self) -> int:
        """The number of features."""
        return self.matrix.shape[1]

    @property
    def num_states(self) -> int:
        return self.matrix.shape[0]

    def validate(self) -> None:
        if np.ndim(self.matrix) != 2 or not np.size(self.matrix):
            raise ValueError(
                f"matrix must have one row for each state, not shape {np.shape(self.matrix)}."
            )
        if self.start is not None and np.shape(self.start) != (self.size,):
            raise ValueError(f"start must have shape ({self.size},), not {np.shape(self.start)}.")

    def weights(self, initial: ArrayLike, num_actions: int | None, key: Array) -> Array:
        weights = super().weights(initial, num_actions, key)
        return weights if self.start is None else weights + jnp.asarray(self.start, float)

    def remove_initial_function(self) -> Self:
        return self.replace(start=None)

    def unit_weights(self) -> Array:
        return fit_equal_weights(jnp.asarray(self.matrix, float))

    def __call__(self, observation: Observation) -> Dense:
        return Dense(jnp.asarray(self.matrix, float).at[self._get_index(observation)].get(**CLIP))


def has_long_rows(feature_map: FeatureMap) -> bool:
    """Return whether reading a state's features again is cheaper than storing a copy of them."""
    return type(feature_map) is Matrix and feature_map.size >= _MIN_LONG_ROW_SIZE


class RandomMatrix(IndexInputMap, DenseMap):
    """A `Matrix` that each seed samples. Outside an experiment, call `draw(key)` to get one.

    Attributes:
        states: The number of states.
        size: The number of features.
        ones: The number of 1s in each binary row, from 1 to `size`. `None` gives normal elements
            of variance 1 / `size`, so that a row's norm is about 1.

    >>> RandomMatrix(2, 5, ones=3).draw(jax.random.key(0)).matrix.sum(axis=1).tolist()
    [3.0, 3.0]
    """

    states: int = static()
    size: int = static()
    ones: int | None = static(default=None)

    @property
    def num_states(self) -> int:
        return self.states

    def validate(self) -> None:
        require_count("states", self.states, 1)
        require_count("size", self.size, 1)
        if self.ones is not None and self.ones not in range(1, self.size + 1):
            raise ValueError(f"ones must be from 1 to {self.size}, not {self.ones}.")

    def draw(self, key: Array) -> Matrix:
        # Sampling a vector gives the same numbers as a matrix, and compiles three times faster.
        normal = jax.random.normal(key, (self.states * self.size,), jnp.float32).astype(float)
        normal = normal.reshape(self.states, self.size)
        if self.ones is None:
            return Matrix(normal / self.size**0.5)
        return Matrix((normal.argsort(axis=1).argsort(axis=1) < self.ones).astype(float))

    def __call__(self, observation: Observation) -> Dense:
        raise ValueError("RandomMatrix depends on the seed. Call .draw(key) to get a Matrix.")
