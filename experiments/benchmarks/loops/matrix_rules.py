"""Learning rules whose state is a matrix: least squares, and a network."""

from typing import Any

import numpy as np

from .features import Encoder
from .primitives import ONE, ZERO, f32, inline, u64
from .rules import Rule, Transition


def build_lstd_rule(encoder: Encoder, ridge: float) -> Rule:
    """`w` holds the weights, which stay 0, then b, then A in row-major order."""
    weight_count, active_count, _, _, get_index, get_feature, is_dense = encoder
    size = u64(weight_count)

    @inline
    def update(w: Any, buffer: Any, ints: Any, t: Transition) -> Any:
        for i in range(active_count):
            index = get_index(buffer, t.handle, 0, i)
            trace = get_feature(buffer, t.handle, i)
            row_offset = size * (index + u64(2))
            w[size + index] += trace * t.reward
            for j in range(active_count):
                feature = get_feature(buffer, t.handle, j)
                next_feature = t.discount * get_feature(buffer, t.next_handle, j)
                difference = feature - next_feature if is_dense else feature
                w[row_offset + get_index(buffer, t.handle, 0, j)] += trace * difference
                if not is_dense:
                    w[row_offset + get_index(buffer, t.next_handle, 0, j)] -= trace * next_feature
        return t.reward

    def solve_weights(floats: np.ndarray) -> np.ndarray:
        rows = floats.reshape(-1, weight_count)
        return np.linalg.solve(rows[2:] + f32(ridge) * np.eye(weight_count, dtype=f32), rows[1])

    return Rule(update, np.zeros((weight_count + 2) * weight_count, f32), get_weights=solve_weights)


def build_recursive_lstd_rule(encoder: Encoder, c0: float) -> Rule:
    """`w` holds the weights, a column vector, a row vector, and A⁻¹ in row-major order."""
    weight_count, active_count, _, _, get_index, get_feature, is_dense = encoder
    size = u64(weight_count)
    column_offset = size
    row_offset = u64(2) * size
    inverse_offset = u64(3) * size

    @inline
    def update(w: Any, buffer: Any, ints: Any, t: Transition) -> Any:
        td_error = t.target
        denominator = ONE
        for i in range(size):
            total = ZERO
            for j in range(active_count):
                entry = w[inverse_offset + size * i + get_index(buffer, t.handle, 0, j)]
                total += entry * get_feature(buffer, t.handle, j)
            w[column_offset + i] = total
            w[row_offset + i] = 0
        for j in range(active_count):
            index = get_index(buffer, t.handle, 0, j)
            feature = get_feature(buffer, t.handle, j)
            next_index = get_index(buffer, t.next_handle, 0, j)
            next_feature = t.discount * get_feature(buffer, t.next_handle, j)
            td_error -= w[index] * feature
            denominator += feature * w[column_offset + index]
            denominator -= next_feature * w[column_offset + next_index]
            for i in range(size):
                entry = w[inverse_offset + size * index + i]
                next_entry = entry if is_dense else w[inverse_offset + size * next_index + i]
                w[row_offset + i] += feature * entry - next_feature * next_entry
        for i in range(size):
            gain = w[column_offset + i] / denominator
            w[i] += td_error * gain
            for k in range(size):
                w[inverse_offset + size * i + k] -= gain * w[row_offset + k]
        return td_error

    floats = np.concatenate([np.zeros(3 * weight_count), c0 * np.eye(weight_count).ravel()])
    return Rule(update, floats.astype(f32))


def build_lspe_rule(encoder: Encoder, alpha: Any, c0: float) -> Rule:
    """For dense features. `w` holds the weights, b, three temporary vectors, A, and the inverse."""
    weight_count = encoder.weight_count
    get_feature = encoder.get_feature
    size = u64(weight_count)
    b_offset, gain_offset, difference_offset, residual_offset, a_offset = (
        u64(index * weight_count) for index in range(1, 6)
    )
    inverse_offset = a_offset + size * size

    @inline
    def update(w: Any, buffer: Any, ints: Any, t: Transition) -> Any:
        td_error = t.target
        denominator = ONE
        for i in range(size):
            feature = get_feature(buffer, t.handle, i)
            total = ZERO
            for j in range(size):
                total += w[inverse_offset + size * i + j] * get_feature(buffer, t.handle, j)
            w[gain_offset + i] = total
            w[difference_offset + i] = feature - t.discount * get_feature(buffer, t.next_handle, i)
            denominator += feature * total
            td_error -= feature * w[i]
        for i in range(size):
            feature = get_feature(buffer, t.handle, i)
            scale = w[gain_offset + i] / denominator
            w[b_offset + i] += feature * t.reward
            total = w[b_offset + i]
            for j in range(size):
                w[inverse_offset + size * i + j] -= scale * w[gain_offset + j]
                w[a_offset + size * i + j] += feature * w[difference_offset + j]
                total -= w[a_offset + size * i + j] * w[j]
            w[residual_offset + i] = total
        for i in range(size):
            total = ZERO
            for j in range(size):
                total += w[inverse_offset + size * i + j] * w[residual_offset + j]
            w[i] += alpha * total
        return td_error

    zeros = np.zeros(int(inverse_offset), f32)
    return Rule(update, np.concatenate([zeros, c0 * np.eye(weight_count, dtype=f32).ravel()]))


def build_network_rule(encoder: Encoder, alpha: Any, initial_parameters: np.ndarray) -> Rule:
    """TD(0) with one hidden layer of rectified units.

    The rows of `initial_parameters` are the weights of x and of y, the biases, and the output
    weights.
    """
    get_feature = encoder.get_feature
    y_offset = u64(initial_parameters.shape[1])
    bias_offset = u64(2) * y_offset
    output_offset = u64(3) * y_offset
    # With a constant count, Numba's vectorizer miscompiles these sums on AVX-512.
    count_units = inline(lambda w: u64(len(w)) // u64(4))

    @inline
    def get_value(w: Any, buffer: Any, handle: Any, action: Any) -> Any:
        total = ZERO
        x = get_feature(buffer, handle, 0)
        y = get_feature(buffer, handle, 1)
        for k in range(count_units(w)):
            activation = max(ZERO, w[k] * x + w[y_offset + k] * y + w[bias_offset + k])
            total += w[output_offset + k] * activation
        return total

    @inline
    def update(w: Any, buffer: Any, ints: Any, t: Transition) -> Any:
        td_error = t.target - get_value(w, buffer, t.handle, 0)
        x = get_feature(buffer, t.handle, 0)
        y = get_feature(buffer, t.handle, 1)
        for k in range(count_units(w)):
            activation = max(ZERO, w[k] * x + w[y_offset + k] * y + w[bias_offset + k])
            bias_change = alpha * td_error * w[output_offset + k] if activation > 0 else ZERO
            w[k] += bias_change * x
            w[y_offset + k] += bias_change * y
            w[bias_offset + k] += bias_change
            w[output_offset + k] += alpha * td_error * activation
        return td_error

    return Rule(
        update, initial_parameters.ravel(), get_weights=lambda floats: floats, get_value=get_value
    )
