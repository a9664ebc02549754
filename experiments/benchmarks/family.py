"""A learning rule in tdx and in Numba."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import tdx

from .loops import rules
from .loops.features import Encoder
from .problems import Problem


def estimate_update_cost(encoder: Encoder, update_count: float = 1) -> float:
    return update_count * (5 + encoder.active_count * (0.2 if encoder.is_dense else 2))


class Family(NamedTuple):
    """A learning rule in tdx and in Numba.

    Attributes:
        build_learner: Takes the step size.
        build_rule: Takes the problem and the step size.
        estimate_cost: Returns approximate nanoseconds per step and action, which set the budget.
        problem_options: The keyword arguments with which the problem is built.
        evaluation: The evaluation episodes of both implementations, with `every` in steps.
    """

    build_learner: Callable[[float], tdx.Learner]
    build_rule: Callable[[Problem, Any], rules.Rule]
    estimate_cost: Callable[[Encoder], float] = estimate_update_cost
    problem_options: Mapping[str, Any] = MappingProxyType({})
    evaluation: tdx.Evaluation | None = None
