"""The hand-written baselines must learn the same as tdx."""

import jax
import numpy as np
import pytest
import scipy.stats
from fixtures import sweep

import tdx
from tdx.experiments.benchmarks import combinations, command_line, helicopter, helicopter_baselines
from tdx.experiments.benchmarks.families import BenchmarkCase
from tdx.experiments.benchmarks.grid import get_baseline_arguments
from tdx.experiments.benchmarks.grid_baselines import run_numba_loop, run_vmap_scan
from tdx.experiments.benchmarks.user_envs import UserGrid
from tdx.experiments.gridworld import EXPERIMENT, GRID

GRID_ARGUMENTS = get_baseline_arguments(GRID, alpha=0.25, omega=2)
KEYS = jax.random.split(jax.random.key(0), 64)
USER_EXPERIMENT = EXPERIMENT.replace(env=UserGrid(), episodes=800)
GRID_BASELINES = {
    "numba": lambda: run_numba_loop(*GRID_ARGUMENTS, 64, 800)[0],
    "vmap_scan": lambda: run_vmap_scan(*GRID_ARGUMENTS, KEYS, 90_000, 800),
    "user": lambda: sweep(USER_EXPERIMENT, seeds=64)["episode_return"],
}


@pytest.mark.parametrize("name", GRID_BASELINES)
def test_grid_baseline_matches_reference_c_returns(name):
    means = np.asarray(GRID_BASELINES[name]()).reshape(64, 2, 400).mean(axis=2)
    assert (abs(means.mean(axis=0) - [-111.8, -52.6]) < 4 * means.std(axis=0) / 8).all()


def assert_means_match(actual, expected):
    assert scipy.stats.ttest_ind(actual, expected, equal_var=False).pvalue > 0.001
    assert np.mean(actual) == pytest.approx(np.mean(expected), rel=0.1)


@pytest.mark.parametrize(
    ("family", "problem"),
    [
        ("Sarsa(0.9)", "car, tiles"),
        ("Q-learning", "100 cells"),
        ("8-step Sarsa", "100 cells"),
        ("Greedy-GQ", "100 cells"),
        ("Sarsa with Boltzmann", "100 cells"),
        ("Replay", "100 states"),
    ],
)
def test_numba_loop_matches_tdx_mean_weights(family, problem):
    case = BenchmarkCase.from_names(family, problem)
    step_count = 500 if family == "Replay" else 10_000
    record = tdx.Record(step_count, final_state=True)
    results = sweep(case.build_experiment(step_count).replace(record=record), seeds=32)
    run_trial = case.compile_baseline()
    expected = [run_trial(seed, step_count).weights.mean() for seed in range(32)]
    assert_means_match(results["final_weights"].values.reshape(32, -1).mean(1), expected)


def test_numba_evaluation_matches_tdx_returns():
    case = BenchmarkCase.from_names("Sarsa with evaluation", "100 cells")
    results = sweep(case.build_experiment(10_000), seeds=64)
    run_trial = case.compile_baseline()
    expected = [run_trial(seed, 10_000).evaluation_returns.mean() for seed in range(64)]
    assert_means_match(results["eval_return"].values.mean(1), expected)


def test_command_line_workload_runs_the_grid_experiment():
    expected = sweep(EXPERIMENT.replace(episodes=800), seeds=64)["steps"].sum()
    assert command_line.run_sweep_command(64, 800) == expected


def test_numba_helicopter_matches_tdx_episode_count():
    results = sweep(helicopter.build_experiment().replace(steps=5000), seeds=8)
    expected = [
        helicopter_baselines.run_numba_loop(helicopter.RANGES, np.float32(1), 5000, seed)
        for seed in range(8)
    ]
    assert_means_match(results["episodes"], expected)


@pytest.mark.parametrize(
    ("family", "problem"),
    [
        ("TD(0)", "network"),
        ("TD(0)", "9 Fourier"),
        ("TD(0.9)", "100 states"),
        ("Off-policy TD(0.9)", "8 features"),
        ("8-step TD", "8 features"),
        ("Monte Carlo", "100 states"),
        ("TDC", "8 features"),
        ("TIDBD", "100 states"),
        ("LSTD", "100 states"),
        ("Recursive LSTD", "8 features"),
        ("LSPE", "8 features"),
    ],
)
def test_numba_loop_matches_tdx_weights_on_same_log(family, problem):
    case = BenchmarkCase.from_names(family, problem)
    log, log_env = combinations.generate_log(case, 1000)
    features = combinations.get_feature_map(case)
    expected = tdx.fit(case.build_learner(), log, features=features).weights
    if problem == "network":
        layers = [expected.params[name] for name in ("inputs", "bias", "outputs")]
        expected = np.vstack(layers).ravel()
    assert abs(expected).max() > 0.1
    run_trial = case.compile_baseline(env=log_env)
    np.testing.assert_allclose(run_trial(0, 1000).weights, expected, atol=2e-3)
