"""Correctness checks of the generated kernels. `python -m` this module runs one by its name."""

import dataclasses
import sys

import jax
import numpy as np
import xarray as xr

import tdx

from ..families import FAMILIES, BenchmarkCase
from .measurements import GRID, WORKLOADS
from .runners import get_kernel_plan

FAMILY = "family"
SANITIZED = "sanitized"

SANITIZED_WORKLOADS = (
    GRID,
    "TDC, 128 features",
    "Sarsa(0.9), tiles",
    "TDC, 1,024 features",
    "Helicopter",
)
"""Between them, these have one thread, part of a warp, and several warps for each trial."""

_STEP_COUNT = 200
_TRIAL_COUNT = 64
# A trial in which rounding changes one greedy action differs from then on.
_MIN_AGREEING_FRACTION = 0.9


def check_family(name: str) -> None:
    """Compare the kernel with the XLA loop, and one seed alone with that seed in a batch."""
    problem = (
        "car, tiles"
        if isinstance(FAMILIES[name].build_learner(0.1), tdx.ControlLearner)
        else "64 features"
    )
    experiment = BenchmarkCase.from_names(name, problem).build_experiment(_STEP_COUNT)
    evaluation = experiment.evaluation and dataclasses.replace(experiment.evaluation, every=None)
    record = tdx.Record(built_in=(), final_state=True)
    experiment = experiment.replace(record=record, evaluation=evaluation)

    def run_sweep(seeds: int | list[int], plan: tdx.AcceleratorPlan) -> xr.Dataset:
        return tdx.sweep(experiment, seeds=seeds, plan=plan, progress=False)

    batch = run_sweep(_TRIAL_COUNT, get_kernel_plan())
    if reason := batch.attrs.get("tdx_fallback_reason"):
        raise RuntimeError(reason)
    reference = run_sweep(_TRIAL_COUNT, tdx.AcceleratorPlan(compiler="xla"))
    single_trial = run_sweep([7], get_kernel_plan())
    for variable, expected in reference.astype(float).items():
        tolerance = 1e-3 * float(abs(expected).fillna(0).max())
        is_close = np.isclose(batch[variable], expected, rtol=0, atol=tolerance, equal_nan=True)
        if (fraction := is_close.reshape(_TRIAL_COUNT, -1).all(1).mean()) < _MIN_AGREEING_FRACTION:
            raise RuntimeError(f"{variable} agrees with the XLA loop in {fraction:.0%} of trials.")
        # LSTD's weights come from a batched solver, whose rounding depends on batch size.
        tolerance *= name == "LSTD"
        in_batch = batch[variable].sel(seed=[7]).astype(float)
        np.testing.assert_allclose(
            single_trial[variable], in_batch, rtol=0, atol=tolerance, err_msg=variable
        )


def run_short_sweep(workload: str) -> xr.Dataset:
    """Launch one workload's kernel, for `compute-sanitizer` to observe."""
    experiment = WORKLOADS[workload]().replace(episodes=None, steps=30, record=tdx.Record(every=10))
    plan = tdx.AcceleratorPlan(compiler="cuda" if jax.default_backend() == "gpu" else "emulator")
    return tdx.sweep(experiment, seeds=5, plan=plan, progress=False)


def main(kind: str, name: str) -> None:
    if kind == FAMILY:
        check_family(name)
    else:
        run_short_sweep(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
