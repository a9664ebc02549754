"""Invariants of every built-in environment, learner and feature map."""

import functools
import inspect

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import xarray as xr
from cuda_helpers import KERNEL_COMPILER
from fixtures import POINT_MAPS, SARSA, SMALL_GRID, STATE_MAPS, Drift, sweep

import tdx
from tdx import envs
from tdx import prediction as p
from tdx._engine.definition.signature import apply_defaults, build_signature
from tdx._engine.trial import validation
from tdx.control import (
    LSPI,
    ActorCritic,
    DifferentialQLearning,
    DifferentialSarsa,
    DoubleQLearning,
    DynaQ,
    DynaQPlus,
    ExpectedSarsa,
    GreedyGQ,
    NStepSarsa,
    PrioritizedSweeping,
    QLearning,
    Reinforce,
    Sarsa,
    SequentialReinforce,
    TrueOnlineSarsa,
)
from tdx.exploration import Boltzmann, Controllability, Recency, Variance, VisitCounts
from tdx.features import Active, Aggregation, BinaryMap, DenseMap, Factored, Identity, Network

TRACED_CONTROLLABILITY = Controllability(traces=True)
CONTINUOUS_LEARNERS = {
    "tiles": TrueOnlineSarsa(0.02, bonus=TRACED_CONTROLLABILITY, lam=0.8),
    "hashed": Sarsa(0.02, bonus=VisitCounts(), lam=0.5, trace="replacing"),
    "summed": QLearning(0.01, bonus=TRACED_CONTROLLABILITY, lam=0.7),
    "radial": ExpectedSarsa(0.1, bonus=Variance(), lam=0.5),
    "fourier": TrueOnlineSarsa(0.01, bonus=Recency(), lam=0.9),
    "nearest": Sarsa(0.1, bonus=Recency()),
    "tree": QLearning(0.1, bonus=Variance()),
    "concatenation": Sarsa(0.02, bonus=TRACED_CONTROLLABILITY, lam=0.6),
}
CONTINUOUS_ENVS = {"tiles": envs.MountainCar(time_limit=40), "nearest": envs.PuddleWorld(noise=2.0)}
SLIPPERY_MAZE = envs.Grid.from_map("S..\n.#.\n..G", step_reward=-1.0, slip=0.3)
WALK = envs.RandomWalk(5)
SMALL_MDP = envs.FiniteMDP.from_arrays(np.full((3, 3), 1 / 3), [1, 2, 0], terminal=[2])
SHORT_EPISODE_MDP = envs.FiniteMDP.from_arrays(
    np.full((70, 70), 1 / 70), np.arange(70).clip(9) - 9, terminal=list(range(10)), time_limit=9
)
STEP_COUNT_QUESTION = p.Question(lambda t: 1, 0.5, lambda t: t.next_observation != 0)
ACTOR_CRITIC_MAP = tdx.features.ActorCriticMap(POINT_MAPS["hashed"], POINT_MAPS["tiles"])
LAKE = envs.Grid.from_map("S.H\n..G", step_reward=-2.0, slip=0.2)
WRAPPED_LAKE = envs.FixedPolicy(
    envs.ScaledReward(envs.ClippedReward(LAKE), 2.0), target=np.tile([0.1, 0.3, 0.5, 0.1], (6, 1))
)
MASKED_MDP = envs.FiniteMDP.from_arrays(
    [[[0.25, 0.75], [0, 1]], [[0.5, 0.5], [0, 1]]], [[4, 9], [-2, -np.inf]], gamma=0.9
)
SMALL_REPLAY = p.ReplayBuffer(capacity=50, batch_size=12, period=3, warmup=10)
SMALL_DQN = tdx.control.DQN(0.01, double=True, replay=SMALL_REPLAY, target=p.TargetNetwork(20))
COUNTED_NETWORK = tdx.features.CountingMap(
    tdx.features.Standardised(tdx.features.MLP((4,), "tanh")), POINT_MAPS["tiles"]
)
PREDICTION_CASES = [
    (SMALL_MDP, p.OptimisedPrediction(p.TD(0.1), "sgd", replay=SMALL_REPLAY)),
    (WALK, p.TD(0.5, 0.5, step_rule=p.GeorgePowell())),
    (envs.RandomMDP(70), p.TrueOnlineTD(0.1, 0.5)),
    (envs.Collision(), p.EmphaticTD(0.01, 0.5)),
    (envs.BoyanChain(), p.LMS(0.1, step_rule=p.Normalised())),
    (envs.FourStates(), p.RunningMean()),
    (WALK, p.FirstVisitMC(0.1)),
    (SMALL_MDP, p.EveryVisitMC(0.1)),
    (envs.BoyanChain(), p.GradientMC(0.1)),
    (WALK, p.OfflineLambdaReturn(0.1, 0.5)),
    (WALK, p.NStepTD(0.1, 3)),
    (envs.Kolter(), p.GTD(0.1)),
    (envs.Spiral(), p.GTD2(1e-5)),
    (envs.SevenStar(), p.TDC(0.001, lam=0.1)),
    (envs.FiveStar(), p.TDRC(0.01)),
    (envs.RandomMDP(4, off_policy=True), p.GQ(0.1)),
    (envs.ThetaTwoTheta(on_policy=True), p.ResidualGradient(0.1)),
    (SMALL_MDP, p.LSTD(0.5)),
    (SMALL_MDP, p.RecursiveLSTD(0.5)),
    (SMALL_MDP, p.LSPE()),
    (SMALL_MDP, p.TIDBD(0.1)),
    (SMALL_MDP, p.OptaxTD(optax.adam, 0.01, options={"b1": 0.5})),
    (SMALL_MDP, p.Replay(p.TD(0.1), 20, 2)),
    (envs.SevenStar(), p.HTD(0.001, lam=0.1)),
    (envs.RandomMDP(70, off_policy=True), p.TreeBackup(0.1, 0.5, action_values=True)),
    (envs.RandomWalk(5, target_right=0.6), p.VTrace(0.1, 0.5)),
    (SMALL_MDP, p.Autostep(lam=0.5)),
    (SMALL_MDP, p.SwiftTD(lam=0.5)),
    (envs.Collision(), p.Expected(p.TD(0.1))),
    (envs.RandomWalk(5, target_right=0.6), p.DifferentialTD(0.1, lam=0.5)),
    (envs.RandomMDP(70), p.Horde(p.TD(0.1, 0.5), [p.Question(), STEP_COUNT_QUESTION])),
]
CASES = {
    "grid-sarsa": (SMALL_GRID, SARSA, STATE_MAPS["one-hot"]),
    "grid-expected": (
        SMALL_GRID.replace(tail_index=1.5),
        ExpectedSarsa(0.3, Boltzmann(2.0), Controllability(gamma2=0.5)),
        STATE_MAPS["matrix"],
    ),
    "two-paths": (
        tdx.envs.TwoPaths(),
        Sarsa(0.1, bonus=TRACED_CONTROLLABILITY, lam=0.6, trace="replacing"),
        None,
    ),
    "helicopter": (tdx.envs.Helicopter(), Sarsa(1e-9), Factored([Identity(12)] * 2, [16, 16])),
    "n-step": (
        envs.CliffWalking(time_limit=30),
        NStepSarsa(0.2, bonus=Variance(), n=3),
        Aggregation(np.arange(48) // 2),
    ),
    "double-q": (envs.FourRooms(stumble=0.2), DoubleQLearning(0.2, bonus=Controllability()), None),
    "dyna": (SLIPPERY_MAZE, DynaQ(0.2, max_outcomes=2), None),
    "dyna-plus": (SLIPPERY_MAZE, DynaQPlus(0.2), None),
    "sweeping": (SLIPPERY_MAZE, PrioritizedSweeping(0.8, theta=0.01), None),
    "lspi": (envs.WindyGrid.from_map("S.\n.G", wind=[0, 0], time_limit=9), LSPI(capacity=99), None),
    **{
        name: (CONTINUOUS_ENVS.get(name, Drift()), learner, POINT_MAPS[name])
        for name, learner in CONTINUOUS_LEARNERS.items()
    },
    "finite-control": (MASKED_MDP.configure_actions(True), QLearning(0.1), None),
    "wrappers": (WRAPPED_LAKE, p.TD(0.1), None),
    "greedy-gq": (envs.Acrobot(), GreedyGQ(0.005, bonus=Controllability()), Identity(4)),
    "cart-pole": (envs.CartPole(noise=1.0, force_noise=2.0), tdx.control.QRC(0.05), None),
    "stream-q": (Drift(), tdx.control.StreamQ(0.02, bonus=VisitCounts()), COUNTED_NETWORK),
    "network": (Drift(), SARSA.replace(alpha=0.01), Network(nn.Dense(3), [0, 0])),
    "dqn": (Drift(), SMALL_DQN, tdx.features.MLP((12,), "tanh")),
    "optimised": (SMALL_GRID, tdx.control.Optimised(Sarsa(0.1, lam=0.5)), None),
    "differential-sarsa": (envs.AccessControl(), DifferentialSarsa(0.1, lam=0.5), None),
    "differential-q": (SMALL_GRID, DifferentialQLearning(0.1, bonus=Controllability()), None),
    "reinforce": (envs.ShortCorridor(), Reinforce(0.01, 0.1), None),
    "sequential": (envs.ShortCorridor(20), SequentialReinforce(0.01, 0.1), None),
    "actor-critic": (Drift(), ActorCritic(0.02, 0.02, lam=0.5), ACTOR_CRITIC_MAP),
    "gaussian": (
        envs.ContinuousHelicopter(),
        ActorCritic(1e-11, 1e-4, policy=tdx.exploration.Gaussian(0.1), bonus=Controllability()),
        Identity(12),
    ),
    "shared-scale": (envs.RandomMDP(200, off_policy=True), p.TDRC(0.1, lam=0.5), None),
    "working-set": (envs.RandomMDP(200), p.SwiftTD(lam=0.3), None),
    "stored-episode": (SHORT_EPISODE_MDP, p.FirstVisitMC(0.1), None),
    "interleaved": (SMALL_MDP, p.Horde(p.TD(0.1), [p.Question(), STEP_COUNT_QUESTION]), None),
    **{type(learner).__name__: (env, learner, None) for env, learner in PREDICTION_CASES},
}
EXCLUDED_TYPES = {
    tdx.control.ActionValueLearner,
    BinaryMap,
    DenseMap,
    Active,
    p.Predictor,
    p.StepRule,
}
EXCLUDED_TYPES |= {
    envs.GridWorld,
    envs.Gymnax,
}  # The adapter needs an extra, and has its own tests.
STEP_COUNT = 203

# Each compilation takes seconds, so only these cases are compiled in several configurations.
# Together they cover each representation, each type of trace and each type of boundary work.
REPRESENTATIVE_CASES = {"grid-sarsa", "two-paths", "hashed", "fourier", "network", "TDC", "NStepTD"}
REPRESENTATIVE_CASES |= {"FirstVisitMC", "LSTD"}
ACCELERATOR_CASES = REPRESENTATIVE_CASES - {"fourier", "network", "FirstVisitMC"}
SINGLE_RUN_CASES = {"grid-sarsa", "summed", "NStepTD"}
FLOAT64_RUN_CASES = {"two-paths", "LSTD"}
RMSPBE_CASES = {"TDC", "GTD2", "NStepTD", "LSTD"}
HORDE_CASES = {"Horde", "interleaved"}
# These have a transcendental function, a sum of more than 12 terms, or a solve.
INEXACT_KERNEL_CASES = {"grid-expected", "helicopter", "double-q", "radial", "nearest", "greedy-gq"}
INEXACT_KERNEL_CASES |= {"tiles", "lspi", "GTD2", "TIDBD", "OptaxTD", "Autostep", "SwiftTD"}
INEXACT_KERNEL_CASES |= {"reinforce", "sequential", "actor-critic", "cart-pole"}
INEXACT_KERNEL_CASES |= {"dqn", "optimised", "OptimisedPrediction"}
INEXACT_KERNEL_CASES |= {"stream-q"}
INEXACT_KERNEL_CASES |= {"gaussian"}
INEXACT_KERNEL_CASES |= {"working-set"}
KERNEL_TOLERANCE = 2e-5


def parametrize_cases(names):
    selected = [case for case in CASES if case in names]
    assert len(selected) == len(names)
    return pytest.mark.parametrize("case", selected)


def build_experiment(case):
    env, learner, features = CASES[case]
    features = features or env.default_features()
    is_control = isinstance(learner, tdx.ControlLearner)
    built_in = None if is_control or case in {*RMSPBE_CASES, *HORDE_CASES} else ["rmsve"]
    record = tdx.Record(every=50, final_state=True, built_in=built_in)
    return tdx.Experiment(env, learner, steps=STEP_COUNT, features=features, record=record)


def build_axes(case):
    """Return an axis over a setting that affects results: half its value, and its value."""
    learner = CASES[case][1]
    inner = getattr(learner, "learner", learner)
    axis = {"lspi": "ridge"}.get(case, "alpha" if hasattr(inner, "alpha") else "lam")
    return {axis: [0.5 * getattr(inner, axis), getattr(inner, axis)]}


@functools.cache
def get_cpu_results(case):
    return sweep(build_experiment(case), build_axes(case), seeds=9, plan=tdx.CpuPlan(block=8))


def list_lapack_variables(case):
    """Return the variables computed by LAPACK, whose rounding depends on the batch."""
    floats = [name for name, values in get_cpu_results(case).items() if values.dtype.kind == "f"]
    return floats if case == "LSTD" else [name for name in floats if name == "rmspbe"]


def test_the_cases_cover_every_component():
    covered_types = set()

    def record_type(node):
        covered_types.add(type(node))
        return False

    for case in CASES:
        jax.tree.leaves(build_experiment(case), is_leaf=record_type)
    public_types = {
        item
        for package in (tdx.envs, tdx.control, tdx.exploration, tdx.features, p)
        for item in vars(package).values()
        if inspect.isclass(item) and issubclass(item, tdx.Component)
    }
    assert public_types - EXCLUDED_TYPES - covered_types == set()


@parametrize_cases(CASES)
def test_trial_is_independent_of_other_trials_in_its_block(case):
    expected = get_cpu_results(case)
    ((axis, values),) = build_axes(case).items()
    assert (expected["steps"] == STEP_COUNT).all()
    assert not expected["diverged"].any()
    # The program is the same, but the other trials in the block wait and finish at other times.
    reordered = sweep(
        build_experiment(case), {axis: values[::-1]}, seeds=[7], plan=tdx.CpuPlan(block=8)
    )
    xr.testing.assert_equal(reordered, expected.sel({axis: values[::-1], "seed": [7]}))

    final_states = expected[[name for name in expected if name.startswith("final_")]]
    for dim in (axis, "seed"):
        assert not final_states.isel({dim: 0}, drop=True).equals(
            final_states.isel({dim: 1}, drop=True)
        )


@parametrize_cases(ACCELERATOR_CASES)
def test_accelerator_plan_matches_cpu_plan(case):
    experiment = build_experiment(case)
    expected = get_cpu_results(case)
    inexact = list_lapack_variables(case)
    accelerated = sweep(
        experiment, build_axes(case), seeds=9, plan=tdx.AcceleratorPlan(compiler="xla")
    )
    xr.testing.assert_equal(accelerated.drop_vars(inexact), expected.drop_vars(inexact))
    xr.testing.assert_allclose(accelerated[inexact], expected[inexact], rtol=1e-4, atol=1e-5)


@parametrize_cases(CASES)
def test_generated_kernel_matches_cpu_plan(case):
    expected = get_cpu_results(case)
    plan = tdx.AcceleratorPlan(compiler=KERNEL_COMPILER)
    actual = sweep(build_experiment(case), build_axes(case), seeds=9, plan=plan)
    for name, values in expected.items():
        # An error against the true values is a sum over all states.
        is_exact = case not in INEXACT_KERNEL_CASES and name not in ("rms_error", "rmsve", "rmspbe")
        if values.dtype.kind != "f" or (is_exact and name not in list_lapack_variables(case)):
            np.testing.assert_array_equal(actual[name], values, err_msg=name)
        else:
            tolerance = KERNEL_TOLERANCE * float(abs(values).fillna(0).max())
            np.testing.assert_allclose(actual[name], values, rtol=0, atol=tolerance, err_msg=name)


@parametrize_cases(SINGLE_RUN_CASES)
def test_single_run_matches_sweep(case):
    single_run = tdx.run(build_experiment(case), jax.random.key(7))
    (axis,) = build_axes(case)
    for name, values in (
        get_cpu_results(case)
        .drop_vars(list_lapack_variables(case))
        .isel({axis: 1, "seed": 7})
        .items()
    ):
        np.testing.assert_array_equal(single_run[name], values, err_msg=name)


@parametrize_cases(CASES)
def test_state_is_float64_when_x64_is_enabled(case, float64):
    state = validation.check_signature(
        build_signature(apply_defaults(build_experiment(case)), {})[0]
    )
    floats = {a.dtype for a in jax.tree.leaves(state) if a.dtype.kind == "f"}
    assert floats == {np.dtype("float64")}


@parametrize_cases(REPRESENTATIVE_CASES)
def test_compiler_passes_preserve_float64(case, float64):
    results = jax.eval_shape(functools.partial(tdx.run, build_experiment(case)), jax.random.key(0))
    assert {a.dtype for a in results.values() if a.dtype.kind == "f"} == {np.dtype("float64")}


@parametrize_cases(FLOAT64_RUN_CASES)
def test_sweep_runs_in_float64(case, float64):
    results = sweep(build_experiment(case), seeds=1)
    assert {a.dtype for a in results.values() if a.dtype.kind == "f"} == {np.dtype("float64")}
    assert results["steps"].item() == STEP_COUNT
    assert not results["diverged"].item()
