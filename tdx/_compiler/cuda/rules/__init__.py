"""One rule or expansion for each supported primitive. Importing a module registers its rules."""

from tdx._compiler.cuda.rules import (
    control_flow,
    elementwise,
    expansions,
    gather,
    random,
    reductions,
    scatter,
    shapes,
)

__all__ = [
    "control_flow",
    "elementwise",
    "expansions",
    "gather",
    "random",
    "reductions",
    "scatter",
    "shapes",
]
