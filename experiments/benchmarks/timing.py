"""Times each workload in its own process, because XLA reads the core count only at startup."""

import json
import platform
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import psutil

import tdx

from .tables import COST_FORMATS, Row
from .workload import Workload


def get_processor_name() -> str:
    # On Linux, `platform.processor` returns only the architecture.
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text(encoding="utf-8") if cpuinfo.exists() else ""
    match = re.search(r"^model name\s*: (.+)", text, re.MULTILINE)
    return match[1].strip() if match else platform.processor() or platform.machine()


def describe_environment() -> dict[str, Any]:
    return {
        "tdx": tdx.__version__,
        "jax": jax.__version__,
        "python": platform.python_version(),
        "processor": get_processor_name(),
    }


def run_module(name: str, *arguments: str, core_count: int | None = None) -> Any:
    """Run `python -m name` on `core_count` cores, or all. Return its last line, parsed as JSON."""
    process = psutil.Process()
    original_cores = process.cpu_affinity()
    process.cpu_affinity(original_cores[:core_count])  # The child's threads inherit it.
    try:
        output = subprocess.check_output([sys.executable, "-m", name, *arguments], text=True)
    finally:
        process.cpu_affinity(original_cores)
    return json.loads(output.splitlines()[-1])


def measure_in_subprocess(workload: Workload) -> Row:
    def measure_runners(*names: str) -> Row:
        return run_module(__name__, workload.label, *names, core_count=workload.core_count)

    if not workload.isolates_runners:
        return measure_runners() if workload.core_count == 1 else measure_runners("tdx")
    rows = {name: measure_runners(name) for name in workload.create_runners(workload.trial_count)}
    row: Row = rows.pop("tdx") | {"baseline_costs": {}}
    for name, baseline_row in rows.items():
        row["nanoseconds"] |= baseline_row["nanoseconds"]
        row["baseline_costs"][name] = {field: baseline_row[field] for field in COST_FORMATS}
    return row


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Return the call's duration in seconds, and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def get_peak_megabytes() -> float:
    """Return the larger of this process's peak and its children's."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(usage.ru_maxrss for usage in usages) * 1024 / 1e6  # Linux reports KiB.


def measure_workload(workload: Workload, runner_names: Sequence[str] = ()) -> Row:
    """Time the named runners, or all, in interleaved rounds, and return the medians.

    Compilation and memory are those of the first runner.
    """
    runners = workload.create_runners(workload.trial_count)
    runners = {name: runners[name] for name in runner_names or runners}
    first_name = next(iter(runners))
    first_call_seconds, _ = time_call(runners[first_name])
    peak_megabytes = get_peak_megabytes()
    for run_baseline in list(runners.values())[1:]:
        run_baseline()
    timings: dict[str, list[tuple[float, int]]] = {name: [] for name in runners}
    for _ in range(workload.round_count):
        for name, runner in runners.items():
            timings[name].append(time_call(runner))
    warm_seconds = statistics.median(seconds for seconds, _ in timings[first_name])
    return {
        "workload": workload.name,
        "label": workload.label,
        "trials": workload.trial_count,
        "cores": workload.core_count,
        "jax": jax.__version__,
        "steps": timings[first_name][0][1],
        "target": workload.target,
        "nanoseconds": {
            name: statistics.median(1e9 * seconds / step_count for seconds, step_count in rounds)
            for name, rounds in timings.items()
        },
        "first_result_seconds": first_call_seconds,
        "compile_seconds": first_call_seconds - warm_seconds,
        "peak_megabytes": peak_megabytes,
    }


def main(label: str, *runner_names: str) -> None:
    from .suites import WORKLOADS_BY_LABEL

    jax.config.update("jax_enable_compilation_cache", False)  # A row reports compilation time.
    row = measure_workload(WORKLOADS_BY_LABEL[label], runner_names)
    print(json.dumps(row))


if __name__ == "__main__":
    main(*sys.argv[1:])
