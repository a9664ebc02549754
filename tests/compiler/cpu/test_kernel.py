"""The structure of the compiled step loop, on which its speed depends."""

import math
import re

import jax
import pytest
from fixtures import GRID_EXPERIMENT, SARSA, TD, Coin, sweep

import tdx
from tdx._compiler.cpu import xla
from tdx._engine.batch import programs, single_trial
from tdx._engine.definition.signature import apply_defaults, build_signature
from tdx.experiments import hover
from tdx.experiments.benchmarks.problems import build_ring_problem
from tdx.experiments.benchmarks.user_envs import UserGrid

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="These are CPU kernels")

GRID = tdx.Experiment(tdx.envs.SlipperyGrid(), SARSA, episodes=2400)
TABLE_SIZE = 18 * 18 * 4
TRACED_BONUS = tdx.exploration.Controllability(traces=True)
CASES = {
    "built-in": GRID,
    "user-defined": GRID.replace(env=UserGrid()),
    "q-learning with a metric": GRID.replace(
        learner=tdx.control.QLearning(0.1),
        record=tdx.Record(metrics={"slips": tdx.Metric(lambda step: step.events["slipped"])}),
    ),
    "traces": GRID.replace(learner=SARSA.replace(lam=0.5, bonus=TRACED_BONUS)),
    "tiles with traces": tdx.Experiment(
        tdx.envs.MountainCar(time_limit=1000),
        tdx.control.TrueOnlineSarsa(0.01, lam=0.5),
        steps=1000,
        features=tdx.features.Tiles([-1.2, -0.07], [0.5, 0.07], tilings=8, tiles=9),
    ),
}
LONG_WALK = tdx.Experiment(
    build_ring_problem(TABLE_SIZE, time_limit=50).env,
    tdx.prediction.FirstVisitMC(0.1),
    steps=1000,
    record=tdx.Record(built_in=()),
)
WIDTH_8_CASES = {
    "n steps": GRID.replace(learner=tdx.control.NStepSarsa(0.1, n=3)),
    "nested while loops": GRID.replace(learner=tdx.control.PrioritizedSweeping(1.0)),
    "16 tilings": CASES["tiles with traces"].replace(
        learner=tdx.control.Sarsa(0.01),
        features=tdx.features.Tiles([-1.2, -0.07], [0.5, 0.07], tilings=16, tiles=9),
    ),
    "monte carlo": LONG_WALK,
    "replay of vectors": LONG_WALK.replace(
        learner=tdx.prediction.Replay(tdx.prediction.TD(0.1), replays=1),
        features=build_ring_problem(TABLE_SIZE, 32).features,
    ),
    "tidbd": LONG_WALK.replace(learner=tdx.prediction.TIDBD(0.1)),
    "lstd": LONG_WALK.replace(learner=tdx.prediction.LSTD()),
    "off-policy traces": LONG_WALK.replace(
        env=build_ring_problem(TABLE_SIZE, off_policy=True, time_limit=50).env,
        learner=tdx.prediction.TD(0.1, 0.9),
    ),
    "shared scales": LONG_WALK.replace(learner=tdx.prediction.TDRC(0.1, lam=0.9)),
    "step sizes with traces": LONG_WALK.replace(learner=tdx.prediction.Autostep(lam=0.9)),
    "working set": LONG_WALK.replace(learner=tdx.prediction.SwiftTD(lam=0.9)),
}
HELICOPTER = tdx.Experiment(tdx.envs.Helicopter(), SARSA.replace(lam=0.5), steps=1000)


def get_signature(experiment):
    return build_signature(apply_defaults(experiment), {})[0]


def compile_computations(experiment, width):
    """Return the optimized HLO of the step loop, as the text of each computation by name."""
    program = tdx.CpuPlan().program(get_signature(experiment), width)
    text = program.compile_for(jax.devices()[0]).segment.as_text()
    matches = re.findall(r"^(ENTRY )?%?(\S+) \(.*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
    return {"ENTRY" if entry else name: body for entry, name, body in matches}


def count_dispatched_loops(program, name="ENTRY"):
    """Count the loops whose operations XLA's runtime dispatches one at a time."""
    loop_count = 0
    for line in program[name].splitlines():
        loop_count += " while(" in line
        if " call(" in line and 'xla_cpu_small_call="true"' not in line:
            callee = re.search(r"to_apply=%?([\w.-]+)", line)[1]
            loop_count += count_dispatched_loops(program, callee)
    return loop_count


def iterate_loop_instructions(program):
    pending = [name for body in program.values() for name in re.findall(r"body=%?([\w.-]+)", body)]
    visited = set(pending)
    while pending:
        body = program[pending.pop()]
        yield from body.splitlines()
        pending += set(re.findall(r"to_apply=%?([\w.-]+)", body)) - visited
        visited.update(pending)


def find_root_instruction(fusion):
    """Return the instruction that computes the result of `fusion`, skipping bitcasts."""
    line = fusion.split("ROOT")[1]
    while source := re.search(r" bitcast\((%?[\w.-]+)\)", line):
        line = re.search(rf"{re.escape(source[1])} = .*", fusion)[0]
    return line


def find_table_copies(program, size):
    """Return the instructions in loops that write a new array of at least `size` elements."""
    in_place = "parameter|get-tuple-element|bitcast|opt-barrier|constant|while|call"
    copies = []
    for line in iterate_loop_instructions(program):
        result = re.search(rf"= \w+\[([\d,]+)\]\S* (?!(?:{in_place})\()", line)
        if result and math.prod(map(int, result[1].split(","))) >= size:
            callee = re.search(r"calls=%?([\w.-]+)", line)
            root = find_root_instruction(program[callee[1]]) if callee else line
            if not re.search(r" (scatter|dynamic-update-slice)\(", root):
                copies.append(line)
    return copies


@pytest.mark.parametrize(
    ("case", "width"),
    [*((c, width) for c in CASES for width in (1, 32)), *((c, 8) for c in WIDTH_8_CASES)],
)
def test_the_step_loop_is_one_kernel_that_copies_no_table(case, width):
    program = compile_computations((CASES | WIDTH_8_CASES)[case], width)
    assert any(iterate_loop_instructions(program))
    assert count_dispatched_loops(program) == 0
    assert find_table_copies(program, width * TABLE_SIZE) == []


@pytest.mark.skipif(not xla.SUPPORTS_KERNEL_TAG, reason="The loop needs the kernel tag")
@pytest.mark.parametrize("case", ["built-in", "tidbd"])
def test_single_trial_loop_is_one_kernel_that_copies_no_table(case):
    experiment = (CASES | WIDTH_8_CASES)[case].replace(steps=100_000, episodes=None)
    assert single_trial.should_specialize(get_signature(experiment), 1)
    program = compile_computations(experiment, 1)
    assert count_dispatched_loops(program) == 0
    assert find_table_copies(program, TABLE_SIZE) == []


def test_the_helicopter_has_batch_size_1_and_copies_no_table():
    assert tdx.CpuPlan(threads=2).width(get_signature(HELICOPTER), 150) == 1
    program = compile_computations(HELICOPTER, 1)
    assert count_dispatched_loops(program) == 0
    assert find_table_copies(program, 12 * 32 * 256) == []


def test_compensated_factored_tiles_copy_no_table():
    assert find_table_copies(compile_computations(hover.agent(), 1), 800) == []


def test_a_dispatched_loop_and_a_table_copy_are_detected():
    class SortingTD(TD):
        def update(self, weights, transition):
            return jax.numpy.sort(weights), {}

    class LargeCoin(Coin):
        num_states = TABLE_SIZE

    program = compile_computations(tdx.Experiment(LargeCoin(), SortingTD(), steps=10), 8)
    assert count_dispatched_loops(program) > 0
    assert find_table_copies(program, 8 * TABLE_SIZE)


def test_tile_and_indexed_subtraction_stay_in_one_kernel():
    class SubtractingTD(TD):
        def update(self, weights, transition):
            amounts = jax.numpy.tile(transition.reward[None], 20).cumsum()
            return weights.at[amounts.astype(int)].subtract(amounts), {}

    class LargeCoin(Coin):
        num_states = TABLE_SIZE

    program = compile_computations(tdx.Experiment(LargeCoin(), SubtractingTD(), steps=10), 8)
    assert count_dispatched_loops(program) == 0


def test_results_do_not_depend_on_the_kernel_tag(monkeypatch):
    expected = sweep(GRID_EXPERIMENT, seeds=8)
    monkeypatch.setattr(xla, "_KERNEL_PRIMITIVES", frozenset())
    monkeypatch.setattr(programs, "get_cached_program", programs.get_cached_program.__wrapped__)
    assert sweep(GRID_EXPERIMENT, seeds=8).equals(expected)
