"""The stages of a block of trials, as functions of flat lists of arrays.

A flat state can be saved in a checkpoint, and a flat program can be sent to a machine that has
none of the user's code.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tdx._compiler.cpu import xla
from tdx._compiler.cpu.scalarized_array import is_key
from tdx._engine.batch import loops, single_trial
from tdx._engine.batch.loops import BlockState
from tdx._engine.batch.stages import (
    Functions,
    Program,
    Stages,
    add_batch_axis,
    get_block_value_shapes,
    get_cached_program,
)
from tdx._engine.definition.signature import ProgramSignature
from tdx._engine.trial import validation
from tdx._engine.trial.divergence import has_nonfinite_values
from tdx._engine.trial.fingerprints import ABSTRACT_SEED
from tdx._engine.trial.state import Trial, has_stopped

_RESULT_FIELDS = (
    "observation_moments",
    "status",
    "steps",
    "episodes",
    "observation",
    "action",
    "action_mask",
    "step_discount",
)


class CompilerChoice(NamedTuple):
    """The compiler of an accelerator plan's step loop, and why `"auto"` fell back, if it did."""

    name: str
    fallback_reason: str = ""


class Loop(enum.Enum):
    """What the `segment` stage runs."""

    ADAPTIVE = enum.auto()
    """The CPU's loop, with tdx's compiler passes."""
    PLAIN = enum.auto()
    """The same loop with `jax.vmap` alone."""
    FIXED = enum.auto()
    """An accelerator's XLA loop."""
    SHORT = enum.auto()
    """The first iterations of that loop, against which a generated kernel is verified."""
    BOUNDARIES = enum.auto()
    """The records and episode ends that follow a kernel that runs steps only."""
    REPORT = enum.auto()
    """Only the progress report, which follows a kernel that runs everything else."""


class FlatLayout(NamedTuple):
    """The flat form of a state, in which PRNG keys are replaced by their uint32 data.

    Attributes:
        unflatten: The inverse of `flatten_block`.
        shapes: The shapes of one trial's flat state.
    """

    unflatten: Callable[[Any], BlockState]
    shapes: list[jax.ShapeDtypeStruct]


def get_cpu_program(signature: ProgramSignature, width: int, loop: Loop) -> Program:
    return get_cached_program("cpu", build_functions, signature, width, loop)


def build_functions(signature: ProgramSignature, width: int, loop: Loop) -> Functions:
    """Return the stages of a block of `width` trials whose segments run `loop`."""
    unflatten, trial_shapes = get_flat_layout(signature)
    plain = loop is Loop.PLAIN

    def start(values: Any, seeds: Array) -> list[Array]:
        return flatten_block(loops.create_block(signature, values, seeds))

    def segment(values: Any, state: Any, iterations: Array) -> tuple[list[Array], Array]:
        block = run_segment(signature, loop, values, unflatten(state), iterations)
        return flatten_block(block), _compute_report(signature, block[0])

    def finish(state: Any) -> list[Array]:
        return flatten_block(_finish_block(signature, unflatten(state), plain=plain))

    values = get_block_value_shapes(signature.leaves, width)
    state = add_batch_axis(trial_shapes, width)
    return Functions(
        Stages(start, xla.tag_as_kernel(segment) if loop is Loop.ADAPTIVE else segment, finish),
        Stages(
            start=(values, add_batch_axis(ABSTRACT_SEED, width)),
            segment=(values, state, jax.ShapeDtypeStruct((), np.int32)),
            finish=(state,),
        ),
        signature.x64,
        uses_loop_options=not plain,
        is_sequential=signature.abstract_experiment.learner.has_batch_work,
        is_scalar=loop is Loop.ADAPTIVE and single_trial.should_specialize(signature, width),
    )


def run_segment(
    signature: ProgramSignature, loop: Loop, values: Any, block: BlockState, iterations: Array
) -> BlockState:
    match loop:
        case Loop.ADAPTIVE | Loop.PLAIN:
            plain = loop is Loop.PLAIN
            return loops.run_adaptive_loop(signature, values, block, iterations, plain=plain)
        case Loop.FIXED:
            return loops.run_fixed_loop(signature, values, block, loops.FIXED_SEGMENT_LENGTH)
        case Loop.SHORT:
            # A kernel's products have full precision, which a GPU's default for `@` does not.
            with jax.default_matmul_precision("highest"):
                block = loops.run_fixed_loop(signature, values, block, loops.SHORT_SEGMENT_LENGTH)
                return loops.process_pending_records(signature, values, block)
        case Loop.BOUNDARIES:
            return loops.process_boundaries(signature, values, block, iterations)
        case Loop.REPORT:
            return block


def _unwrap_keys(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def flatten_block(block: BlockState) -> list[Array]:
    return jax.tree.leaves(_unwrap_keys(block))


@functools.lru_cache(maxsize=64)
def get_flat_layout(signature: ProgramSignature) -> FlatLayout:
    shapes, structure = jax.tree.flatten(validation.check_signature(signature))
    key_impls: list[Any] = []

    def record_key_impls(leaves: Any) -> Any:
        key_impls[:] = [jax.random.key_impl(leaf) if is_key(leaf) else None for leaf in leaves]
        return _unwrap_keys(leaves)

    def unflatten(state: Any) -> BlockState:
        leaves = [
            leaf if impl is None else jax.random.wrap_key_data(leaf, impl=impl)
            for leaf, impl in zip(state, key_impls, strict=True)
        ]
        return jax.tree.unflatten(structure, leaves)

    return FlatLayout(unflatten, jax.eval_shape(record_key_impls, shapes))


def _finish_block(
    signature: ProgramSignature, block: BlockState, *, plain: bool = False
) -> BlockState:
    """Replace the fields that results do not need by None, so that they are not transferred."""
    trial, log = loops.materialize_block(block, plain=plain)
    learner_state = trial.learner_state
    if not signature.abstract_experiment.record.final_state:
        # One float for each trial, from which `compute_outcome` still detects an overflow.
        is_nonfinite = has_nonfinite_values(learner_state, jnp)
        learner_state = jnp.where(is_nonfinite, jnp.nan, jnp.zeros(len(trial.status), jnp.float32))
    fields: dict[str, Any] = dict.fromkeys(Trial._fields)
    fields |= {name: getattr(trial, name) for name in _RESULT_FIELDS}
    trial = Trial(**fields)._replace(learner_state=learner_state)
    return _unwrap_keys((trial, log._replace(basis=None)))


@functools.lru_cache(maxsize=64)
def get_finished_shapes(signature: ProgramSignature) -> BlockState:
    """Return the shapes of the `finish` stage's outputs, as a block of one trial."""
    trial_shapes = validation.check_signature(signature)
    block = jax.tree.map(lambda leaf: leaf.update(shape=(1, *leaf.shape)), trial_shapes)
    return jax.eval_shape(functools.partial(_finish_block, signature), block)


def unflatten_finished_block(signature: ProgramSignature, leaves: list[np.ndarray]) -> BlockState:
    return jax.tree.unflatten(jax.tree.structure(get_finished_shapes(signature)), leaves)


def _compute_report(signature: ProgramSignature, trial: Trial) -> Array:
    """Return the mean completed fraction of the budget, and whether every trial has stopped."""
    experiment = signature.abstract_experiment
    fractions = has_stopped(trial).astype(jnp.float32)
    for count, budget in ((trial.steps, experiment.steps), (trial.episodes, experiment.episodes)):
        if budget is not None:
            fractions = jnp.maximum(fractions, count.astype(jnp.float32) / float(budget))
    return jnp.stack([fractions.mean(), has_stopped(trial).all().astype(jnp.float32)])
