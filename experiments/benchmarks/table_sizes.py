"""`python -m tdx.experiments.benchmarks.table_sizes`: time per step on a small and a large table.

It covers every learner whose step should cost only the active features.
"""

import functools
from collections.abc import Sequence
from unittest import mock

import numpy as np

import tdx
from tdx import control, prediction
from tdx._engine.batch.stages import SegmentLengthController

from .problems import build_grid_problem, build_ring_problem
from .timing import time_call

TRIAL_COUNT = 32
STEP_COUNT = 100_000
STATE_COUNTS = 100, 100_000
_ROUND_COUNT = 3
_ALPHA = 0.01
_LAM = 0.9
_TIME_LIMIT = 100

# A trace adds tables to the one-step rule, so these run with one.
_TRACE_LEARNER_TYPES = (
    *(prediction.TD, prediction.TrueOnlineTD, prediction.OfflineLambdaReturn, prediction.TDC),
    *(prediction.TDRC, prediction.HTD, prediction.EmphaticTD, prediction.TreeBackup),
    *(prediction.VTrace, prediction.TIDBD, prediction.Autostep, prediction.SwiftTD, prediction.GQ),
    *(control.Sarsa, control.TrueOnlineSarsa, control.QLearning),
)
_ONE_STEP_LEARNER_TYPES = (
    *(prediction.TD, prediction.GradientMC, prediction.FirstVisitMC, prediction.EveryVisitMC),
    *(prediction.LMS, prediction.TDC, prediction.TDRC, prediction.GTD, prediction.GTD2),
    *(prediction.ResidualGradient, prediction.TIDBD, prediction.Autostep, prediction.NStepTD),
    *(prediction.DifferentialTD, control.Sarsa, control.ExpectedSarsa, control.NStepSarsa),
    *(control.QLearning, control.DoubleQLearning, control.GreedyGQ, control.QRC, control.DynaQ),
    *(control.DynaQPlus, control.PrioritizedSweeping, control.DifferentialSarsa),
    *(control.DifferentialQLearning, control.Reinforce, control.SequentialReinforce),
)
LEARNERS: dict[str, tdx.Learner] = {
    **{cls.__name__: cls(_ALPHA) for cls in _ONE_STEP_LEARNER_TYPES},
    **{f"{cls.__name__}({_LAM})": cls(_ALPHA, lam=_LAM) for cls in _TRACE_LEARNER_TYPES},
    f"ActorCritic({_LAM})": control.ActorCritic(_ALPHA, _ALPHA, _LAM),
    "RunningMean": prediction.RunningMean(),
    "Replay": prediction.Replay(prediction.TD(_ALPHA)),
    "Horde": prediction.Horde(prediction.TD(_ALPHA), [prediction.Question()] * 2),
}


@functools.cache
def _build_env(is_control: bool, state_count: int) -> tdx.Environment:
    if is_control:
        return build_grid_problem(round(state_count**0.5)).env
    return build_ring_problem(state_count, time_limit=_TIME_LIMIT).env


def measure_step_nanoseconds(learner: tdx.Learner, state_counts: Sequence[int]) -> np.ndarray:
    """Return a row for each size: the least time per step of the loop, and of the whole sweep.

    The whole sweep also creates and checks each table once, at a cost that grows with its size.
    """
    record = tdx.Record(STEP_COUNT, built_in=())
    plan = tdx.CpuPlan(threads=1)

    def time_sweep(state_count: int) -> np.ndarray:
        env = _build_env(isinstance(learner, tdx.ControlLearner), state_count)
        experiment = tdx.Experiment(env, learner, steps=STEP_COUNT, record=record)
        spy.reset_mock()
        call_seconds, results = time_call(
            lambda: tdx.sweep(experiment, seeds=TRIAL_COUNT, plan=plan, progress=False)
        )
        loop_seconds = sum(call.args[2] for call in spy.call_args_list)
        return 1e9 * np.array([loop_seconds, call_seconds]) / int(results["steps"].sum())

    # The controller receives the duration of each segment of the loop. One patch covers all
    # rounds, because a sweep traces its components again after any class attribute is rebound.
    update_length = SegmentLengthController.update_length
    with mock.patch.object(
        SegmentLengthController, "update_length", autospec=True, side_effect=update_length
    ) as spy:
        rounds = [list(map(time_sweep, state_counts)) for _ in range(_ROUND_COUNT)]
    return np.min(rounds, axis=0)  # The first round also compiles.


def main() -> None:
    print("| Nanoseconds per step | 100 states | 100,000 states | Ratio | Ratio of whole calls |")
    print("|---|---|---|---|---|")
    for name, learner in LEARNERS.items():
        small, large = measure_step_nanoseconds(learner, STATE_COUNTS)
        ratios = " | ".join(f"{ratio:.1f}×" for ratio in large / small)
        print(f"| {name} | {small[0]:.0f} | {large[0]:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
