"""The grid workload as a whole `tdx sweep` command, from the process's start to its store."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tdx

from ..gridworld import EPISODE_COUNT
from . import grid
from .workload import Runner, Workload

_CONFIG_TEMPLATE = """
seeds = {trial_count}
episodes = {episode_count}
env = "SlipperyGrid"

[learner]
type = "Sarsa"
alpha = 0.25
policy = {{ type = "EpsilonGreedy", epsilon = 0.1, among = "non_greedy" }}
bonus = {{ type = "Controllability", omega = 2.0, beta = 0.1 }}
"""


def run_sweep_command(trial_count: int, episode_count: int = EPISODE_COUNT) -> int:
    """Run the command into a new store, and return the number of steps."""
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "grid.toml")
        config = _CONFIG_TEMPLATE.format(trial_count=trial_count, episode_count=episode_count)
        config_path.write_text(config, encoding="utf-8")
        command = [sys.executable, "-m", "tdx", "sweep", str(config_path)]
        environment = os.environ | {"TDX_CACHE_DIR": directory}  # So that every call compiles.
        subprocess.run(command, check=True, capture_output=True, env=environment)
        return int(tdx.open_results(config_path.with_suffix(".zarr"))["steps"].sum())


def _create_runners(trial_count: int) -> dict[str, Runner]:
    return grid.create_runners(trial_count) | {"tdx": lambda: run_sweep_command(trial_count)}


WORKLOAD = Workload(
    "Controllability, paper's grid, the command `tdx sweep`", 2000, _create_runners, round_count=1
)
