"""Formats benchmark results as Markdown and as a chart."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tdx

from .dqn import format_test_returns

type Row = dict[str, Any]
"""The measurements of one workload, from `timing.measure_workload`."""

type Results = dict[str, Any]
"""A `--json` file: "rows", and optionally "around", "dqn_returns" and the environment's fields."""

_COLUMNS = "Workload", "tdx", "Baseline", "Speed-up", "Compiles", "First result", "Memory"
_ENVIRONMENT_FORMATS = {"tdx": "tdx {}", "jax": "JAX {}", "python": "Python {}", "processor": "{}"}
_MAX_ROWS_PER_PANEL = 60
COST_FORMATS: dict[str, Callable[[float], str]] = {
    "compile_seconds": "{:.1f} s".format,
    "first_result_seconds": "{:.1f} s".format,
    "peak_megabytes": lambda megabytes: f"{megabytes / 1000:.1f} GB",
}


def compute_speedups(row: Row) -> dict[str, float]:
    times = row["nanoseconds"]
    return {name: time / times["tdx"] for name, time in times.items() if name != "tdx"}


def rank_rows(rows: list[Row]) -> list[tuple[Row, float]]:
    """Pair rows with their speed-up over the first baseline, sorted by speed-up ÷ target."""
    pairs = [
        (row, next(iter(speedups.values()))) for row in rows if (speedups := compute_speedups(row))
    ]
    return sorted(pairs, key=lambda pair: pair[1] / pair[0]["target"])


def format_number(number: float, digit_count: int = 3) -> str:
    """Round to `digit_count` significant digits, and use no exponent."""
    rounded = float(f"{number:.{digit_count}g}")
    return f"{rounded:,.0f}" if rounded >= 100 else np.format_float_positional(rounded, trim="-")


def format_header(results: Results) -> str:
    """Return the versions and processor that `results` records, and the table's heading."""
    environment = ", ".join(
        template.format(results[field])
        for field, template in _ENVIRONMENT_FORMATS.items()
        if field in results
    )
    return f"{environment}\n\n| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|"


def format_row(row: Row) -> str:
    times = row["nanoseconds"]
    speedups = compute_speedups(row)
    baselines = (f"{name} {format_number(times[name])}".removeprefix("Numba ") for name in speedups)
    cells = [
        row["label"],
        format_number(times["tdx"]),
        "; ".join(baselines),
        "; ".join(f"{format_number(speedup, 2)}×" for speedup in speedups.values()),
    ]
    costs = row, *row.get("baseline_costs", {}).values()
    for field, format_cost in COST_FORMATS.items():
        cells.append("; ".join(format_cost(each[field]) for each in costs))
    return f"| {' | '.join(cells)} |"


def select_missed_targets(rows: list[Row]) -> list[tuple[Row, float]]:
    return [(row, speedup) for row, speedup in rank_rows(rows) if speedup < row["target"]]


def format_missed_target(row: Row, speedup: float) -> str:
    """Return a list item, with the categories that take a tenth or more of a profiled row."""
    fractions = sorted(row.get("profile", {}).items(), key=lambda item: -item[1])
    profile = ", ".join(f"{name} {fraction:.0%}" for name, fraction in fractions if fraction >= 0.1)
    line = f"- {row['label']}: {speedup:.2g}× for {row['target']:g}×"
    return f"{line} ({profile})" if profile else line


def format_footer(results: Results) -> str:
    """Return the list of missed targets and the tables of overheads and returns, if any."""
    lines = [format_missed_target(*pair) for pair in select_missed_targets(results["rows"])]
    if lines:
        lines = ["", "Below their targets, the furthest first:", *lines]
    if "around" in results:
        lines += ["", "| Overhead | Seconds |", "|---|---|"]
        lines += [f"| {name} | {seconds:.2g} |" for name, seconds in results["around"].items()]
    if "dqn_returns" in results:
        lines += ["", *format_test_returns(results["dqn_returns"])]
    return "".join(f"{line}\n" for line in lines)


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    ranked = rank_rows(rows)
    panel_count = max(1, math.ceil(len(ranked) / _MAX_ROWS_PER_PANEL))
    rows_per_panel = max(1, math.ceil(len(ranked) / panel_count))
    figure = Figure((6.5 * panel_count, 1.2 + 0.16 * rows_per_panel), layout="constrained")
    for index, ax in enumerate(figure.subplots(1, panel_count, sharex=True, squeeze=False)[0]):
        pairs = ranked[index * rows_per_panel : (index + 1) * rows_per_panel]
        positions = np.arange(len(pairs))
        speedups = np.array([speedup for _, speedup in pairs])
        colors = [tdx.plot.PALETTE[int(speedup < 1)] for speedup in speedups]
        ax.barh(positions, speedups - 1, left=1, color=colors)
        ax.plot([row["target"] for row, _ in pairs], positions, "k|", label="Target")
        ax.set_yticks(positions, [row["label"].replace("`", "") for row, _ in pairs], fontsize=7)
        ax.set(xscale="log", ylim=(rows_per_panel - 0.5, -0.5), xlabel="Speed-up over the baseline")
        ax.xaxis.set_major_formatter("{x:g}×")
        ax.grid(axis="x", alpha=0.3)
    figure.axes[0].legend(loc="lower left")
    figure.savefig(path, dpi=110)
