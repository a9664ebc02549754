"""Workloads of Sarsa with controllability on slippery grids."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

import tdx
from tdx.envs import SlipperyGrid

from ..gridworld import EPISODE_COUNT, EXPERIMENT, GRID
from .grid_baselines import run_numba_loop, run_vmap_scan
from .user_envs import UserGrid
from .workload import Runner, RunnerFactory, Workload, create_run_runner, create_sweep_runner


def build_random_grid(side: int) -> SlipperyGrid:
    characters = np.random.default_rng(side).choice(list("...~"), (side, side))
    characters[side // 2, side // 2] = "G"
    return SlipperyGrid.from_map("\n".join(map("".join, characters)))


def get_baseline_arguments(
    grid: SlipperyGrid, alpha: float, omega: float
) -> tuple[Any, int, Any, Any]:
    return grid.slippery, int(grid.goals.argmax()), np.float32(alpha), np.float32(omega)


def run_scan_baseline(
    grid: SlipperyGrid, alpha: float, omega: float, keys: jax.Array, step_count: int
) -> int:
    """Run one trial for each key, and return the total number of steps."""
    arguments = get_baseline_arguments(grid, alpha, omega)
    run_vmap_scan(*arguments, keys, step_count, EPISODE_COUNT).block_until_ready()
    return step_count * len(keys)


def build_experiment(
    alpha: float = 0.25, omega: float = 2.0, env: tdx.Environment = GRID
) -> tdx.Experiment:
    return EXPERIMENT.replace(env=env).set(alpha=alpha, omega=omega)


def create_runners(
    trial_count: int,
    alpha: float = 0.25,
    omega: float = 2.0,
    side: int = 0,
    use_user_env: bool = False,
    include_scan: bool = False,
    create_runner: RunnerFactory = create_sweep_runner,
) -> dict[str, Runner]:
    grid = build_random_grid(side) if side else GRID
    experiment = build_experiment(alpha, omega, UserGrid() if use_user_env else grid)

    def run_numba() -> int:
        return run_numba_loop(*get_baseline_arguments(grid, alpha, omega), 128, EPISODE_COUNT)[1]

    def run_scan() -> int:
        keys = jax.random.split(jax.random.key(0), trial_count)
        return run_scan_baseline(grid, alpha, omega, keys, 4_000_000 // trial_count)

    runners = {"tdx": create_runner(experiment, trial_count), "Numba": run_numba}
    if include_scan:
        runners["`vmap(scan)`"] = run_scan
    return runners


def _build_workload(name: str, trial_count: int, **options: Any) -> Workload:
    return Workload(
        f"Controllability, {name}",
        trial_count,
        functools.partial(create_runners, **options),
        target=1 if trial_count == 1 else 3,
        round_count=3 if trial_count < 10_000 else 1,
    )


WORKLOADS = (
    _build_workload("paper's grid", 10_000, include_scan=True),
    dataclasses.replace(_build_workload("paper's grid", 10_000), core_count=2),
    _build_workload("paper's grid", 1024, include_scan=True),
    _build_workload("paper's grid", 32),
    _build_workload("paper's grid", 1),
    _build_workload("paper's grid, `tdx.run`", 1024, create_runner=create_run_runner),
    _build_workload("paper's grid, α = 0.5, ω = 20", 256, alpha=0.5, omega=20.0),
    _build_workload("paper's grid as a user writes it", 512, use_user_env=True),
    _build_workload("64 cells", 2048, side=8),
    _build_workload("100,000 cells", 128, side=316),
)
