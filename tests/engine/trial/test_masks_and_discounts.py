"""Action masks, per-step discounts and dict observations in whole trials."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from cuda_helpers import KERNEL_COMPILER
from fixtures import sweep

import tdx
from tdx.exploration import EpsilonGreedy
from tdx.features import OneHot
from tdx.value_functions import materialize_state

# The terminal state, 3, has no action. Each unavailable action would pay 100.
MASKS = np.array([[0, 1, 1], [1, 0, 1], [1, 0, 0], [0, 0, 0]], bool)
REWARDS = np.array([[100, -1, -2], [-4, 100, -2], [-8, 100, 100]], float)
DISCOUNTS = np.array([0.5, 0.25, 1.0])


class Stages(tdx.Environment):
    """Every action advances by one state. Its fields can introduce errors."""

    discount_scale: float = 1.0
    blocked_state: int = -1
    num_actions = 3
    gamma = 0.5

    def default_features(self):
        return OneHot({"is_odd": 2, "half": 2})

    def reset(self, key):
        return 0, {"is_odd": False, "half": 0}

    def get_action_mask(self, state):
        return jnp.asarray(MASKS)[state] & (state != self.blocked_state)

    def step(self, state, action, key):
        next_state = state + 1
        return next_state, tdx.TimeStep(
            {"is_odd": next_state % 2 == 1, "half": next_state // 2},
            jnp.asarray(REWARDS)[state, action],
            next_state == 3,
            discount=self.discount_scale * jnp.asarray(DISCOUNTS)[state],
        )


class RandomMasks(Stages):
    """After the first state, `step` makes one random action available."""

    def step(self, state, action, key):
        state, timestep = super().step(state, action, key)
        action_mask = jnp.arange(3) == jax.random.randint(key, (), 0, 3)
        return state, timestep._replace(action_mask=action_mask, events={"mask": action_mask})


class FaultyLearner(tdx.control.QLearning):
    """Selects action 0 if the policy's ε equals `faulty_epsilon`."""

    faulty_epsilon: float = -1.0
    supports_action_masks = True

    def act(self, state, features, key, action_mask=None):
        action = super().act(state, features, key, action_mask)
        return jnp.where(self.policy.epsilon == self.faulty_epsilon, 0, action)


EXPERIMENT = tdx.Experiment(
    Stages(),
    FaultyLearner(1.0, EpsilonGreedy(0.5)),
    episodes=100,
    record=tdx.Record(final_state=True),
    evaluation=tdx.Evaluation(episodes=3),
)


@pytest.fixture(scope="module")
def results():
    return sweep(EXPERIMENT, seeds=4)


def test_q_learning_reaches_the_hand_calculated_values(results):
    # V(2) = −8, V(1) = −2 + 0.5 × 0.25 × −8 = −3, and Q(0, a) = r + 0.5 × 0.5 × −3.
    expected = [[0, -1.75, -2.75], [-5, 0, -3], [-8, 0, 0], [0, 0, 0]]
    np.testing.assert_array_equal(results["final_weights"], [expected] * 4)
    assert not results["diverged"].any()


def test_evaluation_uses_available_actions_and_is_not_discounted(results):
    np.testing.assert_array_equal(results["eval_return"].isel(episode=-1), -1 - 2 - 8)


@pytest.mark.gpu_stack
def test_generated_kernel_matches_the_cpu_plan(results):
    plan = tdx.AcceleratorPlan(compiler=KERNEL_COMPILER)
    xr.testing.assert_equal(sweep(EXPERIMENT, seeds=4, plan=plan), results)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"blocked_state": 0}, "no available action.*at step 0 "),
        ({"blocked_state": 2}, "no available action.*at step 2 "),
        ({"faulty_epsilon": 0.5}, r"action 0, but the available actions are \[1, 2\].*at step 0 "),
        ({"faulty_epsilon": 0.0}, r"action 0, but the available actions are \[1, 2\].*step 300 "),
        ({"discount_scale": 3.0}, "discount=1.5, but .* from 0 to 1.*at step 1 "),
    ],
    ids=["first state", "later state", "training", "evaluation", "discount"],
)
def test_invalid_step_is_reported(changes, message):
    with pytest.raises(ValueError, match=message):
        sweep(EXPERIMENT.set(**changes), seeds=4)


def test_mask_of_a_time_step_takes_precedence():
    metrics = {
        "action": tdx.Metric(lambda step: step.action, "last"),
        "next_available": tdx.Metric(lambda step: step.events["mask"].argmax(), "last"),
    }
    record = tdx.Record(every=1, metrics=metrics, built_in=())
    experiment = tdx.Experiment(RandomMasks(), tdx.control.Sarsa(0.1), steps=90, record=record)
    results = sweep(experiment, seeds=1)
    actions, next_available = (results[name].values.reshape(30, 3) for name in metrics)
    assert set(actions[:, 0]) <= {1, 2}
    assert set(actions[:, 2]) == {0, 1, 2}
    np.testing.assert_array_equal(actions[:, 1:], next_available[:, :2])


class NoInitialMask(RandomMasks):
    def get_action_mask(self, state):
        return None


class ScoreMask(Stages):
    def get_action_mask(self, state):
        return jnp.array([-jnp.inf, 0, 0])


class ConstantLearner(tdx.ControlLearner):
    def init(self, task, key):
        return task.weights(key)

    def act(self, state, features, key):
        return 0

    def update(self, state, t):
        return state, {}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"env": NoInitialMask()}, TypeError, "first state of an episode has no mask"),
        ({"env": ScoreMask()}, TypeError, r"action_mask of bool\[3\].*not float32\[3\]"),
        ({"learner": ConstantLearner()}, ValueError, "does not set supports_action_masks"),
    ],
)
def test_protocol_violation_is_reported_before_compiling(changes, error, message):
    with pytest.raises(error, match=message):
        sweep(EXPERIMENT.replace(evaluation=None, **changes), seeds=1)


def compute_returns(rewards, discounts, step_count):
    """Return the sum of up to `step_count` discounted rewards from each step."""
    products = [np.cumprod([1, *discounts[start:-1]]) for start in range(len(rewards))]
    return [(rewards[start:] * each)[:step_count].sum() for start, each in enumerate(products)]


@pytest.mark.parametrize(
    ("learner", "features", "step_count"),
    [
        (tdx.prediction.TD(1.0, 1.0), OneHot(100), None),
        (tdx.prediction.TD(1.0, 1.0), OneHot(5000), None),
        (tdx.prediction.TD(1.0, 1.0), tdx.features.IndependentTiles(-0.5, 99.5, 1, 100), None),
        (tdx.prediction.NStepTD(1.0, 3), OneHot(100), 3),
        (tdx.prediction.FirstVisitMC(), OneHot(100), None),
    ],
    ids=["scaled trace", "lazy trace", "summed trace", "n-step", "Monte Carlo"],
)
def test_first_episode_gives_the_discounted_returns(learner, features, step_count):
    """No state repeats, so each target bootstraps on 0. The episode outlasts the trace's buffer."""
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=99)
    discounts = rng.choice([0.0, 0.5, 1.0], 99, p=[0.05, 0.25, 0.7])
    learner = learner.prepare().prepare_for(tdx.Horizon(0.6, np.inf))

    def build_transition(index):
        reward, discount = jnp.asarray(rewards)[index], jnp.asarray(discounts)[index]
        timestep = tdx.TimeStep(index + 1, reward, index == 98, discount=discount)
        return tdx.Transition.of(timestep, features(index), features(index + 1), gamma=0.6)

    @jax.jit
    def compute_values():
        indices = jnp.arange(99, dtype=jnp.int32)
        task = tdx.Task(features, None, 0.0, example=build_transition(indices[0]))
        state, _ = jax.lax.scan(
            lambda state, index: learner.update(state, build_transition(index)),
            learner.init(task, jax.random.key(0)),
            indices,
        )
        weights = materialize_state(learner.end_episode(state)).weights
        return jax.vmap(lambda index: features(index).value(weights))(indices)

    expected = compute_returns(rewards, 0.6 * discounts, step_count)
    np.testing.assert_allclose(compute_values(), expected, atol=2e-5)
