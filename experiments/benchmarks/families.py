"""One learner of each family, with the equivalent Numba rule."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

import tdx
from tdx.control import GreedyGQ, NStepSarsa, QLearning, Sarsa
from tdx.prediction import LSPE, LSTD, TD, TDC, TIDBD, GradientMC, NStepTD, RecursiveLSTD, Replay

from .family import Family, estimate_update_cost
from .loops import matrix_rules, policies, rules
from .loops.envs import NumbaEnv
from .loops.features import build_value_reader
from .loops.trial import TrialFunction, compile_trial
from .problems import NETWORK_PARAMETERS, PROBLEMS, Problem
from .sparse_families import SPARSE_FAMILIES
from .textbook_families import TEXTBOOK_CONTROL_FAMILIES, TEXTBOOK_PREDICTION_FAMILIES

_TEMPERATURE = 0.5


def _build_one_step_rule(problem: Problem, alpha: Any) -> rules.Rule:
    if isinstance(problem.features, tdx.features.Differentiable):
        return matrix_rules.build_network_rule(problem.encoder, alpha, NETWORK_PARAMETERS)
    return rules.build_one_step_rule(problem.encoder, alpha)


def _build_boltzmann_rule(problem: Problem, alpha: Any) -> rules.Rule:
    rule = _build_one_step_rule(problem, alpha)
    action_count = problem.numba_env.action_count
    select_action = policies.build_boltzmann(
        build_value_reader(problem.encoder), action_count, len(rule.initial_floats), _TEMPERATURE
    )
    initial_floats = np.pad(rule.initial_floats, (0, 2 * action_count))
    return rule._replace(initial_floats=initial_floats, select_action=select_action)


def _build_trace_family(learner_type: Callable[..., tdx.Learner], lam: float) -> Family:
    return Family(
        functools.partial(learner_type, lam=lam),
        lambda problem, alpha: rules.build_trace_rule(problem.encoder, alpha, lam),
        lambda encoder: estimate_update_cost(encoder, 1.5 if encoder.is_dense else 8),
    )


def _build_n_step_family(learner_type: Callable[..., tdx.Learner]) -> Family:
    def build_rule(problem: Problem, alpha: Any) -> rules.Rule:
        return rules.build_n_step_rule(problem.encoder, alpha, 8, problem.numba_env.gamma)

    estimate_cost = functools.partial(estimate_update_cost, update_count=2)
    return Family(functools.partial(learner_type, n=8), build_rule, estimate_cost)


def _build_gradient_family(learner_type: Callable[..., tdx.Learner]) -> Family:
    def build_rule(problem: Problem, alpha: Any) -> rules.Rule:
        return rules.build_tdc_rule(problem.encoder, alpha, problem.numba_env.action_count > 1)

    estimate_cost = functools.partial(estimate_update_cost, update_count=1.5)
    return Family(learner_type, build_rule, estimate_cost)


PREDICTION_FAMILIES = {
    "TD(0)": Family(TD, _build_one_step_rule),
    "TD(0.9)": _build_trace_family(TD, 0.9),
    "Off-policy TD(0.9)": _build_trace_family(TD, 0.9)._replace(
        problem_options={"off_policy": True, "time_limit": 100}
    ),
    "8-step TD": _build_n_step_family(NStepTD),
    "Monte Carlo": Family(
        GradientMC,
        lambda problem, alpha: rules.build_monte_carlo_rule(
            problem.encoder, alpha, problem.numba_env.gamma
        ),
        functools.partial(estimate_update_cost, update_count=5),
        {"time_limit": 100},
    ),
    "TDC": _build_gradient_family(TDC),
    "TIDBD": Family(
        TIDBD,
        lambda problem, alpha: rules.build_idbd_rule(problem.encoder, alpha, 0.01),
        functools.partial(estimate_update_cost, update_count=3),
    ),
    "Replay": Family(
        lambda alpha: Replay(TD(alpha)),
        lambda problem, alpha: rules.build_replay_rule(problem.encoder, alpha, 1000, 4),
        functools.partial(estimate_update_cost, update_count=5),
    ),
    "LSTD": Family(
        lambda alpha: LSTD(ridge=1.0),
        lambda problem, alpha: matrix_rules.build_lstd_rule(problem.encoder, 1.0),
        lambda encoder: 10 + encoder.active_count**2 * (0.2 if encoder.is_dense else 2),
    ),
    "Recursive LSTD": Family(
        lambda alpha: RecursiveLSTD(c0=1.0),
        lambda problem, alpha: matrix_rules.build_recursive_lstd_rule(problem.encoder, 1.0),
        lambda encoder: 50 + encoder.weight_count**2 / 3,
    ),
}
CONTROL_FAMILIES = {
    "Sarsa": Family(Sarsa, _build_one_step_rule),
    "Q-learning": Family(QLearning, _build_one_step_rule),
    "Sarsa(0.9)": _build_trace_family(Sarsa, 0.9),
    "8-step Sarsa": _build_n_step_family(NStepSarsa),
    "Greedy-GQ": _build_gradient_family(GreedyGQ),
}
FAMILIES = {
    **PREDICTION_FAMILIES,
    **CONTROL_FAMILIES,
    **TEXTBOOK_PREDICTION_FAMILIES,
    **TEXTBOOK_CONTROL_FAMILIES,
    **SPARSE_FAMILIES,
    "LSPE": Family(
        LSPE,
        lambda problem, alpha: matrix_rules.build_lspe_rule(problem.encoder, alpha, 1.0),
        lambda encoder: 50 + 2 * encoder.weight_count**2,
    ),
    "Sarsa with Boltzmann": Family(
        functools.partial(Sarsa, policy=tdx.exploration.Boltzmann(_TEMPERATURE)),
        _build_boltzmann_rule,
    ),
    "Sarsa with evaluation": Family(
        Sarsa, _build_one_step_rule, evaluation=tdx.Evaluation(20, every=1000, step_limit=200)
    ),
    "Sarsa(0.5)": _build_trace_family(Sarsa, 0.5),
    "Off-policy TD(0.9) with no time limit": _build_trace_family(TD, 0.9)._replace(
        problem_options={"off_policy": True},
    ),
}

_ERROR_METRICS = {"error": tdx.Metric(lambda step: next(iter(step.errors.values())), "last")}


class BenchmarkCase(NamedTuple):
    """A learner family on a problem."""

    family: Family
    problem: Problem

    @classmethod
    def from_names(cls, family_name: str, problem_name: str) -> Self:
        family = FAMILIES[family_name]
        return cls(family, PROBLEMS[problem_name](**family.problem_options))

    @property
    def alpha(self) -> float:
        return 0.05 / self.problem.squared_norm

    @property
    def estimated_step_nanoseconds(self) -> float:
        return self.family.estimate_cost(self.problem.encoder) * self.problem.numba_env.action_count

    def build_learner(self) -> tdx.Learner:
        return self.family.build_learner(self.alpha)

    def build_experiment(
        self, step_count: int, *, record_every_step: bool = False
    ) -> tdx.Experiment:
        evaluation = self.family.evaluation
        if record_every_step:
            record = tdx.Record(1, metrics=_ERROR_METRICS, built_in=())
        else:
            interval = evaluation.every if evaluation else step_count
            record = tdx.Record(interval, metrics={}, built_in=())
        return tdx.Experiment(
            self.problem.env,
            self.build_learner(),
            steps=step_count,
            features=self.problem.features,
            record=record,
            evaluation=evaluation,
        )

    def compile_baseline(
        self, *, record_every_step: bool = False, env: NumbaEnv | None = None
    ) -> TrialFunction:
        """Return the Numba loop, on `env` or by default on the problem's own environment."""
        learner = self.build_learner()
        return compile_trial(
            env or self.problem.numba_env,
            self.problem.encoder,
            self.family.build_rule(self.problem, np.float32(self.alpha)),
            greedy_target=isinstance(learner, tdx.ControlLearner) and not learner.chooses_first,
            record_every_step=record_every_step,
            evaluation=self.family.evaluation,
        )
