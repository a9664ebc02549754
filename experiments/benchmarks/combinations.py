"""Workloads that combine a learner family, a problem, an interface and a recording frequency."""

import functools
from typing import Any

import jax
import numpy as np

import tdx

from .families import CONTROL_FAMILIES, PREDICTION_FAMILIES, BenchmarkCase
from .loops.envs import NumbaEnv, build_log_env
from .loops.trial import TrialFunction
from .problems import CONTROL_PROBLEMS, PREDICTION_PROBLEMS
from .textbook_families import TEXTBOOK_CONTROL_FAMILIES, TEXTBOOK_PREDICTION_FAMILIES
from .workload import Runner, Workload, create_run_runner, create_sweep_runner

_NANOSECONDS_PER_ROUND = 4e8
_MAX_BASELINE_TRIAL_COUNT = 32
_MIN_STEP_COUNT = 500
_MAX_RECORD_COUNT = 2e7
_MAX_LOG_LENGTH = 2 * 10**6
# Fewer trials than this take about as long as this many.
_MIN_EFFECTIVE_TRIAL_COUNT = 8

CASE_NAMES = [
    (family, problem)
    for families, problems in (
        (PREDICTION_FAMILIES, PREDICTION_PROBLEMS),
        (CONTROL_FAMILIES, CONTROL_PROBLEMS),
    )
    for family in families
    for problem in problems
    # LSTD's matrix would not fit in memory, and only the finite problems have a target policy.
    if not ("LSTD" in family and problem == "100,000 states")
    and not (family.startswith("Off-policy") and problem == "tiles")
]
TEXTBOOK_CASE_NAMES = [
    *((family, "100 cells") for family in TEXTBOOK_CONTROL_FAMILIES),
    *((family, "100 states") for family in TEXTBOOK_PREDICTION_FAMILIES),
]


def _choose_step_count(case: BenchmarkCase, trial_count: int, max_step_count: float) -> int:
    effective_count = max(trial_count, _MIN_EFFECTIVE_TRIAL_COUNT)
    step_count = _NANOSECONDS_PER_ROUND / case.estimated_step_nanoseconds / effective_count
    return max(_MIN_STEP_COUNT, int(float(f"{min(step_count, max_step_count):.1g}")))


def _create_numba_runner(run_trial: TrialFunction, trial_count: int, step_count: int) -> Runner:
    def run_trials() -> int:
        for seed in range(trial_count):
            run_trial(seed, step_count)
        return trial_count * step_count

    return run_trials


def _create_simulation_runners(
    case: BenchmarkCase, trial_count: int, interface: str, record_every_step: bool
) -> dict[str, Runner]:
    max_step_count = np.inf
    if record_every_step:
        max_step_count = _MAX_RECORD_COUNT / max(trial_count, _MIN_EFFECTIVE_TRIAL_COUNT)
    step_count = _choose_step_count(case, trial_count, max_step_count)
    experiment = case.build_experiment(step_count, record_every_step=record_every_step)
    create_runner = create_sweep_runner if interface == "sweep" else create_run_runner
    run_trial = case.compile_baseline(record_every_step=record_every_step)
    baseline_trial_count = min(trial_count, _MAX_BASELINE_TRIAL_COUNT)
    return {
        "tdx": create_runner(experiment, trial_count),
        "Numba": _create_numba_runner(run_trial, baseline_trial_count, step_count),
    }


def generate_log(case: BenchmarkCase, row_count: int) -> tuple[tdx.Transition, NumbaEnv]:
    """Return the same transitions as a log for `tdx.fit` and as an environment for Numba."""
    env = case.problem.env
    time_limit = case.problem.numba_env.time_limit or row_count

    def step_env(carry: Any, key: jax.Array) -> tuple[Any, Any]:
        state, observation = carry
        state, timestep = env.step(state, None, key)
        row = observation, timestep.observation, timestep.reward, timestep.ratio
        return (state, timestep.observation), row

    keys = jax.random.split(jax.random.key(0), row_count)
    _, columns = jax.lax.scan(step_env, env.reset(jax.random.key(1)), keys)
    observations, next_observations, rewards, ratios = map(np.asarray, columns)
    last = np.arange(1, row_count + 1) % time_limit == 0
    log = tdx.Transition(observations, rewards, 0.9, next_observations, ratios, last)
    return log, build_log_env(observations, next_observations, rewards, ratios, time_limit)


def get_feature_map(case: BenchmarkCase) -> tdx.FeatureMap:
    return case.problem.features or tdx.features.OneHot(case.problem.env.num_states)


def _create_fit_runners(case: BenchmarkCase) -> dict[str, Runner]:
    row_count = _choose_step_count(case, 1, _MAX_LOG_LENGTH)
    log, log_env = generate_log(case, row_count)
    learner = case.build_learner()

    def fit_log() -> int:
        tdx.fit(learner, log, features=get_feature_map(case))
        return row_count

    run_trial = case.compile_baseline(env=log_env)
    return {"tdx": fit_log, "Numba": _create_numba_runner(run_trial, 1, row_count)}


def _create_runners(
    family: str, problem: str, interface: str, record_every_step: bool, trial_count: int
) -> dict[str, Runner]:
    case = BenchmarkCase.from_names(family, problem)
    if interface == "fit":
        return _create_fit_runners(case)
    return _create_simulation_runners(case, trial_count, interface, record_every_step)


def build_workload(
    family: str,
    problem: str,
    trial_count: int = 32,
    interface: str = "sweep",
    *,
    record_every_step: bool = False,
    target: float = 2,
) -> Workload:
    """`interface` names the tdx function: "sweep", "run" or "fit". One trial's target is 1."""
    name = f"{family}, {problem}"
    if interface != "sweep":
        name += f", `tdx.{interface}`"
    if record_every_step:
        name += ", every step recorded"
    factory = functools.partial(_create_runners, family, problem, interface, record_every_step)
    return Workload(name, trial_count, factory, 1 if trial_count == 1 else target)


def build_all_workloads(family: str, problem: str) -> list[Workload]:
    """Return a workload for each interface, trial count and recording frequency."""
    is_slow = "LSTD" in family and problem in ("1,024 features", "tiles")
    workloads = [
        build_workload(family, problem, trial_count, interface, record_every_step=record_every_step)
        for interface in ("sweep", "run")
        for trial_count in ((1, 32) if is_slow else (1, 32, 10_000))
        for record_every_step in (False, True)
    ]
    # `tdx.fit` has no seeds and no records, and accepts only prediction learners.
    if family in PREDICTION_FAMILIES:
        workloads.append(build_workload(family, problem, 1, "fit"))
    return workloads
