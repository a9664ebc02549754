"""A `Matrix` with long rows, which a trial reads again instead of storing them."""

import numpy as np
import pytest
from fixtures import sweep

import tdx
from tdx import prediction as p
from tdx._engine.definition.signature import apply_defaults, build_signature
from tdx.features import Matrix, RandomMatrix

STATE_COUNT = 7
ROWS = np.random.default_rng(0).normal(size=(STATE_COUNT, 130)).astype(np.float32) / 12


class StoredMatrix(Matrix):
    """A subclass may compute its rows, so they are stored like any other features."""


def build_experiment(learner, features):
    env = tdx.envs.RandomMDP(STATE_COUNT, ending=0.2)
    record = tdx.Record(built_in=(), final_state=True)
    return tdx.Experiment(env, learner, steps=200, features=features, record=record)


def get_signature(learner, features):
    return build_signature(apply_defaults(build_experiment(learner, features)), {})[0]


@pytest.mark.parametrize("learner", [p.NStepTD(0.1, 3), p.Replay(p.TD(0.1), 20, 2)], ids=repr)
def test_a_trial_is_the_same_as_with_stored_rows_in_a_block(learner):
    actual = sweep(build_experiment(learner, Matrix(ROWS)), seeds=2, plan=tdx.CpuPlan(block=1))
    stored = build_experiment(learner, StoredMatrix(ROWS))
    expected = sweep(stored, seeds=2, plan=tdx.CpuPlan(block=8))
    assert np.abs(expected["final_weights"]).max() > 0.01
    np.testing.assert_array_equal(actual["final_weights"], expected["final_weights"])


def test_trials_with_long_rows_run_one_at_a_time():
    plan = tdx.CpuPlan(threads=1)
    assert plan.width(get_signature(p.TD(0.1), RandomMatrix(STATE_COUNT, 128)), 32) == 1
    assert plan.width(get_signature(p.TD(0.1), Matrix(ROWS[:, :64])), 32) > 1


def test_component_checks_accept_long_rows():
    tdx.testing.check_experiment(build_experiment(p.TD(0.1), Matrix(ROWS)))
