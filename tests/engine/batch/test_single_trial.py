"""The loop for one trial computes the same bits as a block."""

import jax
import jax.numpy as jnp
import pytest
import xarray as xr
from fixtures import SARSA, SMALL_GRID, sweep

import tdx
from tdx._compiler.cpu import xla
from tdx._engine.batch import single_trial
from tdx._engine.definition.signature import apply_defaults, build_signature

pytestmark = pytest.mark.skipif(not xla.SUPPORTS_KERNEL_TAG, reason="The loop needs the kernel tag")

STEP_COUNT = 100_000


class ConstantReset(tdx.Environment):
    """Its literals would be folded into the features if a select did not separate them."""

    def reset(self, key):
        point = jnp.array([0.37])
        return point, point

    def step(self, state, action, key):
        point = jax.random.uniform(key, (1,)) * state + 0.1
        return point, tdx.TimeStep(point, point[0], point[0] < 0.15)


class ShiftedSines(tdx.features.Identity):
    def __call__(self, observation):
        sines = jnp.sin((observation + 0.7) / 0.03 * jnp.arange(1.0, 5.0))
        # A multiply-add of the reset's literal must be rounded as it is in a block.
        affine = observation * jnp.array([1.7, 0.31, 0.93, 1.13]) - jnp.array([0.63, 0.1, 0.3, 0.4])
        return super().__call__(jnp.concatenate([sines, affine]))

    def check(self, observation, env):
        pass


EXPERIMENTS = {
    "every step recorded": tdx.Experiment(
        SMALL_GRID, SARSA, steps=STEP_COUNT, record=tdx.Record(1, final_state=True)
    ),
    "literals and an episode budget": tdx.Experiment(
        ConstantReset(),
        tdx.prediction.TD(0.01),
        episodes=STEP_COUNT,
        features=ShiftedSines(8),
        record=tdx.Record(1000, final_state=True),
    ),
    "divergence": tdx.Experiment(
        tdx.envs.SevenStar(),
        tdx.prediction.TD(0.01),
        steps=STEP_COUNT,
    ),
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_single_trial_equals_trial_in_block(name):
    experiment = EXPERIMENTS[name]
    signature, _ = build_signature(apply_defaults(experiment), {})
    assert single_trial.should_specialize(signature, 1)
    expected = sweep(experiment, seeds=3, plan=tdx.CpuPlan(block=8))
    actual = sweep(experiment, seeds=3, plan=tdx.CpuPlan(block=1))
    xr.testing.assert_equal(actual, expected)
    assert actual["diverged"].all() == (name == "divergence")
