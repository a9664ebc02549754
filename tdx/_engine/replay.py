"""`tdx.replay`, which returns every step of one trial."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from tdx._core.memory import require_memory
from tdx._engine.batch import programs
from tdx._engine.batch.loops import BlockState
from tdx._engine.batch.plans import resolve_plan
from tdx._engine.batch.stages import SegmentLengthController
from tdx._engine.batch.widths import count_trial_bytes
from tdx._engine.definition.experiment import Experiment
from tdx._engine.definition.signature import ProgramSignature, apply_defaults
from tdx._engine.execution import jobs
from tdx._engine.grid.design import make_design
from tdx._engine.metrics.inputs import Step
from tdx._engine.metrics.recording import Metric, Record, Snapshot
from tdx._engine.results.schema import name_dimensions
from tdx._engine.trial import iteration
from tdx._engine.trial.outcome import format_leaf_path
from tdx._engine.trial.state import Trial
from tdx._engine.trial.validation import check_signature

if TYPE_CHECKING:
    import xarray as xr

_STEP_FIELDS = "observation", "action", "reward", "next_observation", "terminated", "truncated"


def replay(experiment: Experiment, seed: int) -> "xr.Dataset":
    """Return every step of the trial that a sweep runs for `seed`.

    It runs the trial twice: once to count the steps, and once to record them. A trial that failed
    is returned up to the step that failed. Evaluation episodes are omitted.

    Args:
        experiment: The definition of the trial. Select a cell of a sweep with `Experiment.set`.
        seed: The seed, from 0 to 2³² − 1.

    Returns:
        A dataset along `step`, with the coordinate `episode`; both count from 1. Its variables are
        `observation`, `action` if there are actions, `reward`, `next_observation`, `terminated`,
        `truncated`, the environment's events, the learner's errors, and each step's unreduced
        value of each of the experiment's custom metrics.

    Raises:
        TypeError: If `experiment` is not a `tdx.Experiment`, or a component violates its protocol.
        ValueError: If a setting or `seed` is invalid.
        MemoryError: If the steps would not fit in memory.

    >>> import tdx
    >>> experiment = tdx.Experiment(tdx.envs.SlipperyGrid(), tdx.control.Sarsa(0.1), steps=5)
    >>> tdx.replay(experiment.set(alpha=0.5), seed=7)["td_error"].sizes["step"]
    5
    """
    import xarray as xr

    experiment = apply_defaults(experiment).replace(evaluation=None)
    unrecorded = experiment.replace(record=Record(every=2**31, built_in=()))
    signature, (trial, _) = _run_trial(unrecorded, seed)
    step_count = int(trial.steps[0])

    metrics: dict[str, Metric | Snapshot] = {
        name: _create_step_metric(name) for name in _list_step_variables(signature)
    }
    for name, metric in experiment.record.metrics.items():
        metrics[name] = Metric(metric.function, "last") if isinstance(metric, Metric) else metric
    record = Record(every=1, by="step", metrics=metrics, built_in=())
    recorded = experiment.replace(steps=max(step_count, 1), record=record)
    signature, (_, log) = _run_trial(recorded, seed)

    variables = {}
    for name in metrics:
        values = log.records[name].value[0, :step_count]
        value_dims = name_dimensions(signature, name, values.shape[1:], metrics)
        variables[name] = ("step", *value_dims), np.array(values)
    is_last = variables["terminated"][1] | variables["truncated"][1]
    episodes = 1 + np.cumsum(is_last) - is_last
    coordinates = {"step": np.arange(1, step_count + 1), "episode": ("step", episodes)}
    return xr.Dataset(variables, coordinates)


def _run_trial(experiment: Experiment, seed: int) -> tuple[ProgramSignature, BlockState]:
    (arm,) = make_design(experiment, None, [seed]).arms
    signature = arm.signature
    plan = resolve_plan(None)
    require_memory(count_trial_bytes(signature), "The trial")
    program = plan.program(signature, 1)
    job = jobs.make_job(arm, np.arange(1), 1)
    result = jobs.run_job(program, job, plan.devices[0], SegmentLengthController())
    return signature, programs.unflatten_finished_block(signature, result.to_host().leaves)


def _flatten_step(step: Step) -> dict[str, Any]:
    """Return the arrays of `step`, by variable name."""
    tree = {**step.events, **step.errors, **{name: getattr(step, name) for name in _STEP_FIELDS}}
    return {format_leaf_path(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _create_step_metric(name: str) -> Metric:
    return Metric(lambda step: _flatten_step(step)[name], "last")


def _list_step_variables(signature: ProgramSignature) -> list[str]:
    def run_step(values: Any, trial: Trial) -> dict[str, Any]:
        _, step = iteration.step_trial(signature.build_experiment(values), trial)
        return _flatten_step(step)

    return list(jax.eval_shape(run_step, signature.leaves, check_signature(signature)[0]))
