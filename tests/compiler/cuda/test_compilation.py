"""What can be checked of a GPU program without a GPU: NVRTC's output, and the lowered call."""

import re

import jax
import pytest

import tdx
from tdx._compiler.cuda import nvrtc
from tdx._compiler.cuda.errors import KernelError
from tdx._compiler.cuda.kernel import generate_kernel
from tdx._engine.batch import programs
from tdx._engine.batch.kernels import generate_trial_kernel
from tdx._engine.definition.signature import apply_defaults, build_signature
from tdx.experiments.benchmarks import grid, helicopter
from tdx.experiments.benchmarks.families import BenchmarkCase
from tdx.experiments.helicopter.agent import build_paper_experiment

# Each with the element count of its smallest table.
HEADLINE_EXPERIMENTS = {
    "grid": (grid.build_experiment, 18 * 18 * 4),
    "helicopter": (helicopter.build_experiment, 12 * 37 * 256),
    "helicopter with traces": (lambda: build_paper_experiment(omega=1.0), 12 * 37 * 256),
}


def get_signature(experiment):
    return build_signature(apply_defaults(experiment), {})[0]


@pytest.mark.parametrize("name", HEADLINE_EXPERIMENTS)
def test_headline_kernels_copy_no_table_and_spill_no_register(name):
    build_experiment, table_size = HEADLINE_EXPERIMENTS[name]
    trial_kernel = generate_trial_kernel(get_signature(build_experiment()))
    assert trial_kernel.following_loop is programs.Loop.REPORT
    assert trial_kernel.kernel.max_store_size < table_size
    for architecture in (80, 90):
        usage = nvrtc.measure_resource_usage(trial_kernel.kernel.source, architecture)
        assert usage.spill_bytes == 0, architecture


def test_a_table_copy_and_a_spill_are_detected():
    class ReversingSarsa(tdx.control.Sarsa):
        def end_episode(self, state):
            return jax.tree.map(lambda table: table[::-1], state)

    kernel = generate_trial_kernel(
        get_signature(grid.build_experiment().replace(learner=ReversingSarsa(0.1)))
    )
    assert kernel.kernel.max_store_size == 18 * 18 * 4
    source = generate_trial_kernel(get_signature(helicopter.build_experiment())).kernel.source
    limited = re.sub(r"__launch_bounds__\(.*?\)", "__launch_bounds__(1024, 1)", source)
    assert nvrtc.measure_resource_usage(limited, 90).spill_bytes > 0


@pytest.mark.parametrize(
    ("family", "stage", "group_sizes"),
    [
        ("TDC", "8 features", {1}),
        ("TDC", "128 features", {8, 16, 32}),
        ("Recursive LSTD", "64 features", {128, 256}),
    ],
)
def test_the_group_size_follows_the_array_work(family, stage, group_sizes, float64):
    kernel = generate_trial_kernel(
        get_signature(BenchmarkCase.from_names(family, stage).build_experiment(100))
    ).kernel
    assert kernel.group_size in group_sizes
    assert nvrtc.measure_resource_usage(kernel.source, 80).spill_bytes == 0


@pytest.mark.gpu_stack
def test_the_launch_lowers_to_one_call_that_updates_the_state_in_place():
    signature = get_signature(grid.build_experiment())
    kernel = generate_trial_kernel(signature)
    values, state, _ = programs.build_functions(
        signature, 100, kernel.following_loop
    ).arguments.segment
    launch = jax.jit(lambda values, state: kernel.launch(values, state, 10, 90))
    text = launch.trace(values, state).lower(lowering_platforms=("cuda",)).as_text()
    (call,) = [line for line in text.splitlines() if "custom_call" in line]
    assert call.count("output_operand_alias<") == len(state)
    # XLA reads these attributes, and passes a pointer for each operand and then for each result.
    for attribute in ('kernel_type = "ptx"', 'name = "run_trials"', "grid_x = 4 ", "block_x = 32 "):
        assert attribute in call
    tensor_count = call.rpartition("} : ")[2].count("tensor<")
    ptx = nvrtc.compile_to_ptx(kernel.kernel.source, 90)
    assert len(re.findall(r"^\s*\.param \.u64", ptx, re.MULTILINE)) == tensor_count
    assert ".version 9.0\n" in ptx


def test_a_compile_error_has_the_log():
    with pytest.raises(KernelError, match="undeclared_name"):
        nvrtc.compile_to_ptx("__global__ void kernel() { undeclared_name; }", 90)


@pytest.mark.parametrize("group_size", [8, 64])
def test_a_load_stays_after_the_barrier_that_follows_a_store_by_another_lane(group_size):
    def scale_by_count(inputs, state):
        counts, weights = state
        counts = counts.at[inputs[0]].set(counts[inputs[0]] + 1)
        return [counts, weights * counts[inputs[0]]]

    index = jax.ShapeDtypeStruct((), "int32")
    state = [jax.ShapeDtypeStruct((size,), "float32") for size in (100_000, 64)]
    source = generate_kernel(scale_by_count, [index], [0], state, group_size).source

    def count_loads_after_store(source):
        after_store = nvrtc.compile_to_ptx(source, 90).partition("st.global.f32")[2]
        return after_store.partition("bar.")[2].count("ld.global.f32")

    assert count_loads_after_store(source) > 0
    assert count_loads_after_store(source.replace("* state", "* __restrict__ state")) == 0
