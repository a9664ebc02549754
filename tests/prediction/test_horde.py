"""Horde against hand calculations, separate learners and exact values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fixtures import Coin, sweep, train_on_log

import tdx
from tdx import prediction as p
from tdx._engine.trial.transfer import create_learner_state
from tdx.features import OneHot
from tdx.prediction import Horde, Question
from tdx.prediction.horde import InterleavedStates

TABLE = OneHot(2)
WALK = tdx.envs.RandomWalk(3)


def add_observations(log):
    return log._replace(observation=log.features, next_observation=log.next_features)


def test_questions_match_hand_calculation():
    questions = [
        Question(),
        Question(lambda t: jnp.array([1, 2]) * t.next_observation, gamma=0.25),
        Question(continuation=lambda t: t.next_observation != 1),
        Question(policy=lambda state: jnp.array([0.25, 0.75])),
    ]
    learner = Horde(p.TD(0.5), questions)
    log = tdx.Transition([0], 2.0, 0.5, [1], action=1, target_probability=0.5)
    state = train_on_log(learner, add_observations(log), TABLE, start=np.tile([0.0, 8.0], (5, 1)))
    # δ is 2 + 4, 1 + 2, 2 + 2, 2 + 0, and 2 + 4 with ρ = 1.5.
    assert learner.predict_values(state, TABLE(0)).tolist() == [3, 1.5, 2, 1, 4.5]


@pytest.mark.parametrize(
    "learner",
    [p.TD(0.1, 0.9), p.GQ(0.1), p.NStepTD(0.1, 3), p.GradientMC(0.1), p.Replay(p.TD(0.1), 1, 1)],
    ids=lambda learner: type(learner).__name__,
)
def test_question_equals_a_separate_learner(learner):
    rng = np.random.default_rng(0)
    states = rng.integers(5, size=201)
    actions = rng.integers(2, size=200)
    target = rng.dirichlet([9, 9], 5)
    features = OneHot(80)
    terminated = np.arange(200) % 100 == 99
    log = tdx.Transition(
        states[:-1],
        rng.normal(size=200),
        0.1 * ~terminated,
        states[1:],
        terminated=terminated,
        action=actions,
        next_policy=np.full((200, 2), 0.5),
        target_probability=0.5,
    )
    question = Question(lambda t: t.reward**2, 0.8, policy=lambda s: jnp.asarray(target)[s])
    actual = train_on_log(Horde(learner, [Question(), question]), add_observations(log), features)
    question_log = log._replace(
        reward=log.reward**2,
        discount=0.8 * ~terminated,
        ratio=target[states[:-1], actions] / 0.5,
        next_policy=target[states[1:]],
    )
    expected = train_on_log(learner, question_log, features)
    np.testing.assert_allclose(actual.weights[1], expected.weights, rtol=1e-4, atol=1e-5)


def test_questions_converge_to_exact_values_on_an_off_policy_stream():
    env = tdx.envs.RandomMDP(4, off_policy=True)
    uniform = np.full((4, 2), 0.5)
    questions = [
        Question(),
        Question(gamma=0.5, policy=lambda state: uniform[0]),
        Question(lambda t: 1, gamma=0.75),
    ]
    learner = Horde(p.TD(tdx.schedules.InverseTime(0.05, 2000.0)), questions)
    record = tdx.Record(every=500_000, final_state=True)
    results = sweep(tdx.Experiment(env, learner, steps=500_000, record=record), seeds=1)
    expected = [
        tdx.exact.true_values(env),
        tdx.exact.true_values(env, 0.5, policy=uniform),
        [4] * 4,
    ]
    np.testing.assert_allclose(results["final_weights"][0], expected, atol=0.1)
    assert "rms_error" not in results


def test_transfer_restores_each_question():
    # Monte Carlo values have no `starting_at`, so they must come from `Task.start`.
    learner = Horde(p.GradientMC(0.1), [Question(), Question(gamma=0.5)])
    experiment = tdx.Experiment(WALK, learner, steps=1, features=OneHot(3))
    weights = jnp.arange(6.0).reshape(2, 3)
    state = jax.jit(
        lambda: create_learner_state(
            experiment, None, jnp.zeros(2, jnp.uint32), {"final_weights": weights}
        ).settled()
    )()
    np.testing.assert_array_equal(state.weights, weights)


def test_each_question_gets_its_own_key_and_the_events():
    class RandomLearner(tdx.Learner):
        uses_key = True

        def init(self, task, key):
            return jnp.zeros(2)

        def update(self, state, t):
            return jnp.stack([t.reward, jax.random.uniform(t.key)]), {}

    learner = Horde(RandomLearner(), [Question(lambda t: t.events["scores"])])
    key = jax.random.key(0)
    t = tdx.Transition(TABLE(0), 0.0, 1.0, TABLE(1), key=key, events={"scores": np.array([3, 4])})
    state, _ = learner.update(learner.init(tdx.Task(TABLE, None, 0.0, example=t), key), t)
    rewards, draws = state.settled().T.tolist()
    assert learner.uses_key
    assert rewards == [3, 4]
    assert draws[0] != draws[1]


@pytest.mark.parametrize(
    ("env", "learner", "questions", "message"),
    [
        (WALK, p.TD(0.1), [], "one or more Questions"),
        (WALK, p.Expected(p.TD(0.1)), [Question()], "other than Expected"),
        (WALK, p.DifferentialTD(0.1), [Question(gamma=0.5)], "does not discount"),
        (WALK, p.TD(0.1), [Question(cumulant=1.0)], "cumulant must be a function"),
        (WALK, p.TD(0.1), [Question(gamma=1.5)], "questions.0.gamma must be"),
        (WALK, p.TD(0.1), [Question(lambda t: jnp.eye(2))], "vectors of one length"),
        (WALK, p.TD(0.1), [Question(policy=lambda s: [1.0])], "one probability for each action"),
        (WALK, p.TrueOnlineTD(0.1), [Question(policy=lambda s: [1, 0])], "is on-policy"),
        (Coin(), p.TD(0.1), [Question(policy=lambda s: [1, 0])], "behaviour policy's probability"),
    ],
)
def test_invalid_settings_are_rejected(env, learner, questions, message):
    with pytest.raises(ValueError, match=message):
        sweep(tdx.Experiment(env, Horde(learner, questions), steps=1), seeds=1)


def test_interleaved_states_match_numpy():
    rng = np.random.default_rng(0)
    rows = rng.integers(6, size=(41, 3))  # A step can have a repeated index.
    features = tdx.features.Active(jnp.asarray(rows, jnp.int32), distinct=False)
    rewards = rng.normal(size=40)
    gammas = np.array([0.0, 0.5, 0.9])
    transitions = [
        tdx.Transition(
            features.replace(rows=features.rows[step]),
            reward,
            1.0,
            features.replace(rows=features.rows[step + 1]),
        )
        for step, reward in enumerate(rewards)
    ]
    horde = Horde(p.TD(0.05), [Question(gamma=gamma) for gamma in gammas])
    horde = horde.prepare_for(tdx.Horizon(1.0, np.inf))
    task = tdx.Task(OneHot(6), None, 0.0, example=transitions[0])
    state = horde.init(task, jax.random.key(0))
    assert isinstance(state.recorded, InterleavedStates)

    update = jax.jit(horde.update)
    phi = np.eye(6)[rows].sum(axis=1)
    expected = np.zeros((3, 6))
    for step, transition in enumerate(transitions):
        state, errors = update(state, transition)
        delta = rewards[step] + gammas * (expected @ phi[step + 1]) - expected @ phi[step]
        expected += 0.05 * np.outer(delta, phi[step])
        np.testing.assert_allclose(errors["td_error"], delta, atol=1e-5)
    np.testing.assert_allclose(state.settled().weights, expected, atol=1e-5)
