"""Eligibility traces in control, against worked examples and dense traces in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from fixtures import GRID_EXPERIMENT, POINT_MAPS, Drift, sweep

import tdx
from tdx.control import ExpectedSarsa, QLearning, Sarsa, TrueOnlineSarsa
from tdx.exploration import Controllability
from tdx.features import OneHot
from tdx.protocols import Horizon, Task
from tdx.value_functions import materialize_state

CONTINUING, TRUNCATED, TERMINATED = range(3)

# These sizes select `DenseTrace`, `ScaledTrace` and `LazyTrace`.
parametrize_table_size = pytest.mark.parametrize("size", [4, 100, 5000])


def train_learner(learner, features, steps, horizon, num_actions=2, edit_initial_q=None):
    """Each step is (observation, action, reward, next observation, next action, ending)."""
    learner = learner.prepare_for(horizon)
    state = learner.init(Task(features, num_actions, 0.0), jax.random.key(0))
    if edit_initial_q:
        state = state._replace(weights=edit_initial_q(state.weights))

    def update(state, step):
        observation, action, reward, next_observation, next_action, ending = step
        discount = jnp.where(ending == TERMINATED, 0, horizon.gamma)
        t = tdx.Transition(
            features(observation),
            reward,
            discount,
            features(next_observation),
            1.0,
            ending > 0,
            ending == TERMINATED,
        )
        return learner.update(state, t._replace(action=action, next_action=next_action))[0], None

    state = jax.tree.map(jnp.asarray, state)
    columns = [jnp.array(np.array(column)) for column in zip(*steps, strict=True)]
    return materialize_state(jax.lax.scan(update, state, columns)[0])


@parametrize_table_size
@pytest.mark.parametrize("learner_type", [Sarsa, ExpectedSarsa, QLearning, TrueOnlineSarsa])
def test_trace_receives_terminal_reward_and_is_cleared_by_truncation(learner_type, size):
    steps = [(0, 0, 0.0, 1, 0, CONTINUING), (1, 0, 1.0, 2, 0, TERMINATED)]
    q = train_learner(learner_type(0.1, lam=1.0), OneHot(size), steps, Horizon(0.9, 10)).weights
    np.testing.assert_allclose(q[:3, 0], [0.09, 0.1, 0], rtol=1e-6)

    steps = [(0, 0, 0.0, 1, 0, TRUNCATED), (2, 0, 1.0, 3, 0, CONTINUING)]
    q = train_learner(learner_type(0.1, lam=1.0), OneHot(size), steps, Horizon(0.9, 10)).weights
    assert np.argwhere(q).tolist() == [[2, 0]]


@parametrize_table_size
@pytest.mark.parametrize(("second_action", "expected"), [(0, 0.5), (1, 0)])
def test_watkins_cuts_trace_after_non_greedy_action(size, second_action, expected):
    steps = [(0, 0, 0.0, 1, 0, CONTINUING), (1, second_action, 1.0, 2, 0, TERMINATED)]

    def edit_initial_q(q):
        return q.add(OneHot(size)(1), -1.0, 1)

    q = train_learner(
        QLearning(0.5, lam=1.0), OneHot(size), steps, Horizon(1, 10), edit_initial_q=edit_initial_q
    ).weights
    assert q[0, 0] == expected


@parametrize_table_size
@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        (TrueOnlineSarsa(0.5, lam=1.0), 1.375),
        (Sarsa(0.5, lam=1.0), 0.75),
        (Sarsa(0.5, lam=1.0, trace="replacing"), 1.0),
    ],
)
def test_trace_types_on_a_repeated_feature(learner, expected, size):
    steps = [(0, 0, 1.0, 0, 0, ending) for ending in (CONTINUING, CONTINUING, TERMINATED)]
    assert train_learner(learner, OneHot(size), steps, Horizon(1, 10)).weights[0, 0] == expected


def compute_feature_vectors(features, points):
    """Return the dense feature vector of each point, for one action."""
    if isinstance(features, tdx.features.Concatenation):
        return np.hstack([compute_feature_vectors(part, points) for part in features.maps])
    point_features = jax.vmap(features)(points)
    if hasattr(point_features, "vector"):
        return np.asarray(point_features.vector, float)
    rows = np.asarray(jax.vmap(lambda point: features(point).as_active().rows)(points))
    return np.array([np.bincount(row, minlength=features.size) for row in rows], float)


def train_with_dense_traces(trace_type, steps, phis, alpha, gamma, lam):
    """Return Q and C (with β = 0.5) at each point, learned with dense traces in float64."""
    q, c, e = np.zeros((3, 3, phis.shape[1]))
    old_value = 0
    for t, (_, action, reward, _, next_action, ending) in enumerate(steps):
        phi = np.outer(np.eye(3)[action], phis[t])
        discount = gamma * (ending != TERMINATED)
        value = np.sum(q * phi)
        next_values = q @ phis[t + 1]
        next_value = next_values.max() if trace_type == "watkins" else next_values[next_action]
        delta = reward + discount * next_value - value
        if trace_type == "watkins" and value < (q @ phis[t]).max() - 1e-12:
            e = 0 * e
        if trace_type == "true online":
            e = e + (1 - alpha * np.sum(e * phi)) * phi
            q = q + alpha * (delta + value - old_value) * e - alpha * (value - old_value) * phi
            old_value = next_value
        else:
            e = (np.where(phi == 0, e, 0) if trace_type == "replacing" else e) + phi
            q = q + alpha * delta * e
            c = c + 0.5 * alpha * (-abs(delta) - np.sum(c * phi)) * e
        e = 0 * e if ending else gamma * lam * e
        old_value = 0 if ending else old_value
    return phis @ q.T, phis @ c.T


BONUS = Controllability(beta=0.5, traces=True)
LEARNERS = {
    "accumulating": Sarsa(0, bonus=BONUS),
    "replacing": Sarsa(0, bonus=BONUS, trace="replacing"),
    "watkins": QLearning(0, bonus=BONUS),
    "true online": TrueOnlineSarsa(0),
}


@pytest.mark.parametrize("trace_type", LEARNERS)
@pytest.mark.parametrize(
    "name", ["nearest", "tiles", "hashed", "summed", "radial", "concatenation"]
)
def test_every_representation_matches_dense_traces(name, trace_type):
    rng = np.random.default_rng(1)
    features = POINT_MAPS[name]
    step_count = 600
    points = np.sin(np.cumsum(rng.normal(0, 0.2, (step_count + 1, 2)), axis=0)).astype(np.float32)
    actions = rng.choice(3, step_count + 1, p=[0.8, 0.1, 0.1])
    # Rewarding the most frequent action keeps it greedy, so Watkins's traces are rarely cut.
    # Most episodes are longer than a trace's span.
    rewards = rng.normal(actions[:-1] == 0, 0.5)
    endings = rng.choice(3, step_count, p=[0.99, 0.005, 0.005])
    steps = list(zip(points, actions, rewards, points[1:], actions[1:], endings, strict=False))
    alpha = 0.05 / features.active

    learner = LEARNERS[trace_type].replace(alpha=alpha, lam=0.8)
    state = train_learner(learner, features, steps, Horizon(0.95, np.inf), num_actions=3)
    expected = train_with_dense_traces(
        trace_type, steps, compute_feature_vectors(features, points), alpha, 0.95, 0.8
    )
    for weights, values in zip((state.weights, state.bonus), expected, strict=True):
        if weights is not None:
            actual = jax.vmap(lambda point, w=weights: features(point).value(w))(points)
            np.testing.assert_allclose(actual, values, rtol=0, atol=1e-4)
            assert abs(values).max() > 0.1


@pytest.mark.parametrize("name", ["tiles", "summed"])
def test_a_trial_does_not_depend_on_the_longest_trace_in_its_sweep(name):
    record = tdx.Record(final_state=True)
    experiment = tdx.Experiment(
        Drift(), Sarsa(0.005), steps=500, features=POINT_MAPS[name], record=record
    )
    short_only, short_and_long = (
        sweep(experiment, {"lam": lams}, seeds=2) for lams in ([0.2], [0.2, 0.95])
    )
    xr.testing.assert_equal(short_and_long.sel(lam=[0.2]), short_only)


def test_trace_with_lambda_zero_matches_no_trace():
    experiment = GRID_EXPERIMENT.replace(env=tdx.envs.SlipperyGrid(), episodes=10)
    traced = sweep(experiment, {"lam": [0, 0.5]}, seeds=4).sel(lam=0, drop=True)
    xr.testing.assert_equal(traced, sweep(experiment, seeds=4))
