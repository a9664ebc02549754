"""The base class of feature maps that return `Active` features."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tdx._core.vectors import Weights, zeros_like
from tdx.features.lazy_trace import LazyTrace
from tdx.features.scaled_table import ScaledTable
from tdx.features.scaled_trace import ScaledTrace
from tdx.features.standardised import Standardised
from tdx.protocols import FeatureMap, Task
from tdx.value_functions import DenseTrace, Trace, UntracedValues, Values

# Up to this number of weights, a dense trace is faster than deferred writes.
_MAX_DENSE_TRACE_SIZE = 64
# Up to this number of weights, with one active feature, `ScaledTrace` is faster than `LazyTrace`.
# It has no pass over the trace's lifetime, but accesses more table elements for each feature.
_MAX_SCALED_TRACE_SIZE = 4096
# The same limits for a shared scale, without and with a trace, in weights per active feature.
_MAX_UNSCALED_SIZE = 64
_MAX_UNSCALED_TRACE_SIZE = 192


class BinaryMap(FeatureMap):
    """The base class of maps to `Active` features, with a table of weights and sparse traces.

    Subclasses define `__call__` and `size`, and `active` if it is not 1. Weights have shape
    `(size,)`, or `(size, num_actions)`, and each starts at the initial value divided by `active`.
    """

    @property
    def active(self) -> int:
        """The number of features that are 1 at a time. Step sizes are usually divided by it."""
        return 1

    def weights(self, initial: ArrayLike, num_actions: int | None, key: Array) -> Array:
        return self.singles(initial, num_actions, key)

    def singles(self, initial: ArrayLike, num_actions: int | None, key: Array) -> Array:
        shape = (self.size,) if num_actions is None else (self.size, num_actions)
        return jnp.full(shape, initial / self.active, float)

    def traced(
        self, initial: ArrayLike, num_actions: int | None, key: Array, trace: Trace
    ) -> Values:
        weights = self.singles(initial, num_actions, key)
        if trace.can_grow or trace.span is None:
            if weights.size > _MAX_UNSCALED_TRACE_SIZE * self.active:
                return ScaledTrace.start(weights, replacing=trace.replacing)
        elif weights.size > _MAX_DENSE_TRACE_SIZE:
            if self.active == 1 and weights.size <= _MAX_SCALED_TRACE_SIZE:
                return ScaledTrace.start(weights, replacing=trace.replacing)
            return LazyTrace.start(weights, self.active, trace)
        return DenseTrace.start(weights, trace.replacing)


def is_binary(feature_map: FeatureMap) -> bool:
    """Return whether a map has the features and the weights of a `BinaryMap`."""
    inner = feature_map.features if isinstance(feature_map, Standardised) else feature_map
    return isinstance(inner, BinaryMap)


def is_large_table(task: Task, weights: Weights, *, traced: bool = False) -> bool:
    """Return whether a learner should defer its writes to `weights`, and to a trace if `traced`."""
    if task.eager or not (is_binary(task.features) and isinstance(weights, Array)):
        return False
    max_size = _MAX_UNSCALED_TRACE_SIZE if traced else _MAX_UNSCALED_SIZE
    return weights.size > max_size * task.features.active


def build_shrinkable_zeros(task: Task, weights: Weights) -> ScaledTable | UntracedValues:
    """Return zeros like `weights`, as values whose `shrink_weights` is fast on a large table."""
    if is_large_table(task, weights):
        return ScaledTable.start(jnp.zeros_like(weights), compensated=task.compensated)
    return task.wrap_weights(zeros_like(weights))
