"""The default CPU plan, the plain XLA plan and the accelerator plan compute the same trials."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import xarray as xr
from fixtures import GRID_EXPERIMENT, SARSA, sweep

import tdx
from tdx._compiler.cpu import batching
from tdx._engine.batch import loops
from tdx._engine.batch.widths import choose_cpu_width
from tdx._engine.definition.signature import apply_defaults, build_signature

PLAIN_PLAN = tdx.CpuPlan(block=8, compiler="xla")
AXES = {"alpha": [0.1, 0.3]}
EXPERIMENT = GRID_EXPERIMENT.replace(evaluation=tdx.Evaluation())
# Plain XLA fuses multiply-adds, which tdx's passes prevent.
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.mark.gpu_stack
@pytest.mark.parametrize(
    "plan",
    [tdx.CpuPlan(), tdx.AcceleratorPlan(), tdx.CpuPlan(block=1, compiler="xla")],
    ids=["default", "accelerator", "plain-single-trial"],
)
def test_plans_agree_with_plain_xla_on_the_grid(plan):
    expected = sweep(EXPERIMENT, AXES, seeds=9, plan=PLAIN_PLAN)
    assert (expected["episodes"] == EXPERIMENT.episodes).all()
    xr.testing.assert_allclose(sweep(EXPERIMENT, AXES, seeds=9, plan=plan), expected, **TOLERANCE)


@pytest.mark.gpu_stack
def test_accelerator_plan_equals_the_default_cpu_plan_on_the_grid():
    results = sweep(EXPERIMENT, AXES, seeds=9, plan=tdx.AcceleratorPlan())
    xr.testing.assert_equal(results, sweep(EXPERIMENT, AXES, seeds=9, plan=tdx.CpuPlan()))


@pytest.mark.gpu_stack
def test_plain_xla_on_an_executor_equals_a_local_sweep():
    with ThreadPoolExecutor(1) as executor:
        results = sweep(EXPERIMENT, AXES, seeds=9, plan=PLAIN_PLAN, executor=executor)
    xr.testing.assert_identical(results, sweep(EXPERIMENT, AXES, seeds=9, plan=PLAIN_PLAN))


@pytest.mark.parametrize(
    "experiment",
    [
        GRID_EXPERIMENT.replace(learner=SARSA.replace(lam=0.5)),
        tdx.Experiment(tdx.envs.RandomWalk(5), tdx.prediction.FirstVisitMC(0.1), episodes=20),
        tdx.Experiment(tdx.envs.BoyanChain(), tdx.prediction.TDC(0.01), steps=200),
    ],
    ids=["traces", "episode-end-update", "dense-features"],
)
def test_plain_xla_agrees_with_the_default_plan_up_to_rounding(experiment):
    results = sweep(experiment, seeds=8, plan=PLAIN_PLAN)
    xr.testing.assert_allclose(results, sweep(experiment, seeds=8), **TOLERANCE)


def test_plain_xla_uses_no_compiler_pass_or_kernel_tag(monkeypatch):
    # A distinct budget avoids programs that other tests have cached.
    signature, _ = build_signature(apply_defaults(EXPERIMENT.replace(episodes=31)), {})

    def lower_segment(plan):
        return plan.program(signature, 8).traced.segment.lower().as_text()

    assert "xla_cpu_small_call" in lower_segment(tdx.CpuPlan())
    monkeypatch.delattr(batching, "ScalarizedBatcher")
    monkeypatch.delattr(loops, "control_fusion")
    assert "xla_cpu_small_call" not in lower_segment(PLAIN_PLAN)


@pytest.mark.parametrize("compiler", ["cuda", "XLA", None, 1])
def test_cpu_plan_rejects_an_unknown_compiler(compiler):
    with pytest.raises(ValueError, match=f"compiler must be 'auto' or 'xla', not {compiler!r}"):
        tdx.CpuPlan(compiler=compiler)


@pytest.mark.gpu_stack
def test_run_under_vmap_equals_a_sweep():
    keys = jax.vmap(jax.random.key)(np.arange(9))
    results = jax.jit(jax.vmap(lambda key: tdx.run(EXPERIMENT, key)))(keys)
    expected = sweep(EXPERIMENT, {"alpha": [SARSA.alpha]}, seeds=9)
    np.testing.assert_array_equal(results["episode_return"], expected["episode_return"][0])


@pytest.mark.gpu_stack
def test_fit_averages_the_rewards_of_one_step_episodes():
    states = np.array([0, 1, 0])
    log = tdx.Transition(
        features=states,
        reward=np.array([1.0, 4.0, 3.0]),
        discount=np.zeros(3),
        next_features=states,
        last=np.ones(3, bool),
    )
    fitted = tdx.fit(tdx.prediction.TD(0.5), log, features=tdx.features.OneHot(2))
    np.testing.assert_allclose(fitted.predict(np.arange(2)), [1.75, 2.0])


@pytest.mark.parametrize(
    "experiment",
    [
        GRID_EXPERIMENT.replace(evaluation=tdx.Evaluation()),
        tdx.Experiment(tdx.envs.Collision(), tdx.prediction.LSTD(), steps=10),
    ],
)
@pytest.mark.gpu_stack
def test_the_accelerator_plan_lowers_for_cuda(experiment):
    signature, _ = build_signature(apply_defaults(experiment), {})
    exported = tdx.AcceleratorPlan().portable(signature, 4096).functions
    assert len(exported) == 2
    for stage in (stage for functions in exported.values() for stage in functions.stages):
        assert "cuda" in jax.export.deserialize(bytearray(stage)).platforms


def test_the_accelerator_plan_sizes_its_blocks_to_the_smallest_device(monkeypatch):
    class FakeDevice:
        def __init__(self, gigabytes):
            self.memory_stats = lambda: {"bytes_limit": gigabytes * 2**30}

    experiment = tdx.Experiment(tdx.envs.SlipperyGrid(), GRID_EXPERIMENT.learner, episodes=2400)
    signature, _ = build_signature(apply_defaults(experiment), {})
    monkeypatch.setattr(jax, "local_devices", lambda: [FakeDevice(16), FakeDevice(4)])
    # A trial holds two tables and two curves: 29.6 kB, of which 36,000 fit in a quarter of 4 GiB.
    assert tdx.AcceleratorPlan().width(signature, 70_000) == 35_000
    assert tdx.AcceleratorPlan().width(signature, 80_000) == 20_000


@pytest.mark.parametrize(
    ("state_bytes", "step_count", "worker_count", "expected_width"),
    [
        (400, 10, 1, 64),
        (1_600_000, 1000, 1, 8),
        (1_600_000, 1_000_000, 1, 32),
        (1_600_000, 1_000_000, 8, 16),  # 8 blocks of 32 would take 410 MB.
        (100_000_000, 10**9, 1, 1),
    ],
)
def test_block_exceeds_cache_only_for_long_trials(
    state_bytes, step_count, worker_count, expected_width
):
    width = choose_cpu_width(1000, worker_count, state_bytes, step_count=step_count)
    assert width == expected_width
