"""The workloads, by suite."""

import importlib.util
from collections.abc import Sequence

from . import command_line, dqn, grid, helicopter, libraries
from .combinations import CASE_NAMES, TEXTBOOK_CASE_NAMES, build_all_workloads, build_workload
from .sparse_families import SPARSE_FAMILIES
from .workload import Workload

SUITES: dict[str, Sequence[Workload]] = {
    "grid": grid.WORKLOADS,
    "helicopter": helicopter.WORKLOADS,
    "dense": [
        build_workload("TDC", "8 features", 64),
        build_workload("TDC", "128 features", target=1),
        build_workload("TDC", "1,024 features", target=1),
        build_workload("Recursive LSTD", "64 features"),
        build_workload("Recursive LSTD", "256 features", 8),
    ],
    "traces": [
        build_workload("Sarsa(0.5)", "paper's grid", 64),
        build_workload("Sarsa(0.9)", "paper's grid", 64),
        build_workload("Sarsa(0.5)", "car, tiles", 64),
        build_workload("Sarsa(0.9)", "car, fine tiles", 64),
        build_workload("Sarsa(0.9)", "car, 32 tilings", 64),
        *(
            build_workload(family, problem)
            for family in ("Off-policy TD(0.9) with no time limit", *SPARSE_FAMILIES)
            for problem in ("100 states", "100,000 states")
        ),
    ],
    "learners": [
        *(build_workload(*names) for names in CASE_NAMES),
        *(build_workload("TD(0)", problem) for problem in ("summed tiles", "9 Fourier", "network")),
        build_workload("Sarsa", "car, summed tiles"),
    ],
    "textbook": [build_workload(*names) for names in TEXTBOOK_CASE_NAMES],
    "interfaces": [
        *build_all_workloads("TD(0)", "8 features"),
        *build_all_workloads("Sarsa", "100 cells"),
        *(
            build_workload("TD(0)", problem, 1, "fit")
            for problem in ("100 states", "1,024 features", "tiles")
        ),
        build_workload("LSTD", "8 features", 1, "fit"),
        build_workload("Sarsa", "100,000 cells", 1),
        build_workload("Sarsa", "100,000 cells", 10_000),
        build_workload("Sarsa", "100,000 cells", 10_000, "run"),
        build_workload("TDC", "1,024 features", 1),
        build_workload("TDC", "1,024 features", 10_000, "run", target=1),
    ],
    "untuned": [
        build_workload("TD(0)", "3,000 states", 100),
        build_workload("TD(0.9)", "30 features", 50),
        build_workload("TDC", "300 features", 40),
        build_workload("LSPE", "30 features"),
        build_workload("Q-learning", "900 cells", 200),
        build_workload("Sarsa", "car, 5 tilings", 100),
        build_workload("Sarsa with Boltzmann", "100 cells"),
        build_workload("Sarsa with Boltzmann", "car, tiles"),
        build_workload("Sarsa with evaluation", "100 cells"),
        *(
            [build_workload("Sarsa", "gymnax's car, tiles")]
            if importlib.util.find_spec("gymnax")
            else []
        ),
        command_line.WORKLOAD,
    ],
    "dqn": dqn.WORKLOADS,
    "libraries": libraries.WORKLOADS,
    "everything": [workload for names in CASE_NAMES for workload in build_all_workloads(*names)],
}

WORKLOADS_BY_LABEL = {
    workload.label: workload for suite in reversed(SUITES.values()) for workload in suite
}
"""A workload that is in several suites has the target of the first."""
