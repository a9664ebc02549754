"""`python -m tdx.experiments.benchmarks.profiles ROWS.json`

It requires Linux on x86-64, with `perf` and `objdump`.
"""

import gc
import json
import shutil
from pathlib import Path
from typing import Annotated

import jax
import psutil
import typer

from tdx._core.files import open_atomic

from . import command_line, tables
from .sampling import profile_call
from .suites import WORKLOADS_BY_LABEL


def main(path: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Add a profile to each row of a --json file that misses its target and has none."""
    if missing_programs := [name for name in ("perf", "objdump") if not shutil.which(name)]:
        raise typer.BadParameter(f"Profiling requires {' and '.join(missing_programs)} on PATH.")
    results = json.loads(path.read_bytes())
    for row, speedup in tables.select_missed_targets(results["rows"]):
        workload = WORKLOADS_BY_LABEL.get(row["label"])
        # The command's generated code is in another process, whose memory is not readable here.
        if "profile" not in row and workload and workload is not command_line.WORKLOAD:
            row["profile"] = profile_call(workload.create_runners(workload.trial_count)["tdx"])
            with open_atomic(path, path.parent) as file:  # An interruption must keep the timings.
                file.write(json.dumps(results, indent=1).encode())
            jax.clear_caches()
            gc.collect()
        print(tables.format_missed_target(row, speedup), flush=True)


if __name__ == "__main__":
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:1])  # As when the rows were timed.
    typer.run(main)
