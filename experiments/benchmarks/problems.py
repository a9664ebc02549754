"""Benchmark problems: an environment and a feature map, each for tdx and for Numba."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import tdx

from .grid import build_random_grid
from .loops import envs as numba_envs
from .loops import features as encoders
from .user_envs import TorusWalk

_UNIT_SQUARE_BOUNDS = [0.0, 0.0], [1.0, 1.0]
_MOUNTAIN_CAR_BOUNDS = [-1.2, -0.07], [0.5, 0.07]

NETWORK_PARAMETERS = np.random.default_rng(0).uniform(-0.5, 0.5, (4, 32)).astype(np.float32)
"""For 32 hidden units: two rows of input weights, the biases, and the output weights."""


class Problem(NamedTuple):
    """`squared_norm` is a typical φ·φ, by which step sizes are divided."""

    env: tdx.Environment
    features: tdx.FeatureMap | None
    numba_env: numba_envs.NumbaEnv
    encoder: encoders.Encoder
    squared_norm: float = 1


type ProblemFactory = Callable[..., Problem]
"""Prediction problems accept `time_limit`, and ring problems also `off_policy`."""


def build_ring_problem(
    state_count: int, feature_count: int = 0, *, off_policy: bool = False, time_limit: int = 0
) -> Problem:
    """A step moves 0 to 6 states forward, with reward −1. The target policy prefers short steps.

    The values are tabular if `feature_count` is 0.
    """
    successors = (np.arange(state_count)[:, None] + np.arange(7)) % state_count
    target = np.tile(np.arange(7, 0, -1) / 28, (state_count, 1))
    rewards = -np.ones(successors.shape)
    ratios = 7 * target if off_policy else None
    numba_env = numba_envs.build_finite_env(successors, rewards, ratios, time_limit)
    env = tdx.envs.FiniteMDP.from_successors(
        successors[..., None],
        chances=1,
        rewards=rewards[..., None],
        target=target if off_policy else None,
        behaviour=np.full((state_count, 7), 1 / 7) if off_policy else None,
        gamma=0.9,
        time_limit=time_limit or None,
    )
    if not feature_count:
        return Problem(env, None, numba_env, encoders.build_table_encoder(state_count, 1))
    samples = np.random.default_rng(0).uniform(-1.5, 1.5, (state_count, feature_count))
    matrix = (samples / feature_count**0.5).astype(np.float32)
    encoder = encoders.build_matrix_encoder(matrix, 1)
    return Problem(env, tdx.features.Matrix(matrix), numba_env, encoder)


def build_grid_problem(side: int = 0) -> Problem:
    """A random grid of `side` × `side` cells, or the paper's grid if `side` is 0."""
    env = build_random_grid(side) if side else tdx.envs.SlipperyGrid()
    numba_env = numba_envs.build_grid_env(env.slippery, int(env.goals.argmax()), env.time_limit)
    return Problem(env, None, numba_env, encoders.build_table_encoder(env.num_states, 4))


def _build_continuous_problem(
    build_features: Callable[..., tdx.FeatureMap],
    build_encoder: Callable[[int], encoders.Encoder],
    *,
    is_control: bool = False,
    time_limit: int = 0,
) -> Problem:
    """Mountain car for control, and `TorusWalk` for prediction."""
    env: tdx.Environment
    if is_control:
        env = tdx.envs.MountainCar(time_limit=1000)
        numba_env = numba_envs.build_mountain_car_env(1000)
        bounds = _MOUNTAIN_CAR_BOUNDS
    else:
        env = TorusWalk(time_limit or None)
        numba_env = numba_envs.build_torus_env(time_limit)
        bounds = _UNIT_SQUARE_BOUNDS
    encoder = build_encoder(numba_env.action_count)
    return Problem(env, build_features(*bounds), numba_env, encoder, encoder.active_count)


def build_tile_problem(tiling_count: int = 8, side: int = 9, **options: Any) -> Problem:
    return _build_continuous_problem(
        functools.partial(tdx.features.Tiles, tilings=tiling_count, tiles=side),
        functools.partial(encoders.build_tile_encoder, tiling_count, side),
        **options,
    )


def build_gymnax_problem() -> Problem:
    """The mountain car with tiles, for which tdx uses gymnax's implementation."""
    env = tdx.envs.Gymnax.make("MountainCar-v0", max_steps_in_episode=1000)
    return build_tile_problem(is_control=True)._replace(env=env)


def build_independent_tile_problem(**options: Any) -> Problem:
    return _build_continuous_problem(
        functools.partial(tdx.features.IndependentTiles, tilings=32, tiles=4),
        functools.partial(encoders.build_independent_tile_encoder, 32, 4),
        **options,
    )


def build_fourier_problem(order: int, **options: Any) -> Problem:
    return _build_continuous_problem(
        functools.partial(tdx.features.Fourier, order=order),
        functools.partial(encoders.build_fourier_encoder, order),
        **options,
    )


def _apply_network(params: dict[str, Any], point: jax.Array) -> jax.Array:
    return jax.nn.relu(point @ params["inputs"] + params["bias"]) @ params["outputs"]


def build_network_problem() -> Problem:
    params = {
        "inputs": NETWORK_PARAMETERS[:2],
        "bias": NETWORK_PARAMETERS[2],
        "outputs": NETWORK_PARAMETERS[3],
    }
    features = tdx.features.Differentiable(_apply_network, params)
    encoder = encoders.build_identity_encoder()
    return Problem(TorusWalk(), features, numba_envs.build_torus_env(0), encoder, 8)


PREDICTION_PROBLEMS: dict[str, ProblemFactory] = {
    "100 states": functools.partial(build_ring_problem, 100),
    "100,000 states": functools.partial(build_ring_problem, 100_000),
    "8 features": functools.partial(build_ring_problem, 64, 8),
    "1,024 features": functools.partial(build_ring_problem, 64, 1024),
    "tiles": build_tile_problem,
}
CONTROL_PROBLEMS: dict[str, ProblemFactory] = {
    "100 cells": functools.partial(build_grid_problem, 10),
    "100,000 cells": functools.partial(build_grid_problem, 316),
    "car, 9 Fourier": functools.partial(build_fourier_problem, 2, is_control=True),
    "car, 1,024 Fourier": functools.partial(build_fourier_problem, 31, is_control=True),
    "car, tiles": functools.partial(build_tile_problem, is_control=True),
}
PROBLEMS: dict[str, ProblemFactory] = {
    **PREDICTION_PROBLEMS,
    **CONTROL_PROBLEMS,
    "64 features": functools.partial(build_ring_problem, 64, 64),
    "256 features": functools.partial(build_ring_problem, 64, 256),
    "128 features": functools.partial(build_ring_problem, 64, 128),
    "summed tiles": build_independent_tile_problem,
    "9 Fourier": functools.partial(build_fourier_problem, 2),
    "1,024 Fourier": functools.partial(build_fourier_problem, 31),
    "network": build_network_problem,
    "paper's grid": build_grid_problem,
    "10,000 cells": functools.partial(build_grid_problem, 100),
    "3,000 states": functools.partial(build_ring_problem, 3000),
    "30 features": functools.partial(build_ring_problem, 500, 30),
    "300 features": functools.partial(build_ring_problem, 500, 300),
    "900 cells": functools.partial(build_grid_problem, 30),
    "car, 5 tilings": functools.partial(build_tile_problem, 5, 13, is_control=True),
    "gymnax's car, tiles": build_gymnax_problem,
    "car, fine tiles": functools.partial(build_tile_problem, 8, 65, is_control=True),
    "car, 32 tilings": functools.partial(build_tile_problem, 32, is_control=True),
    "car, summed tiles": functools.partial(build_independent_tile_problem, is_control=True),
}
