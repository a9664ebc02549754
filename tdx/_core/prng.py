"""A PRNG implementation for `jax.random` whose operations take a few instructions.

JAX's threefry is a nested loop on the CPU, and runs for every split and every draw. Here an
unrolled threefry runs once per iteration, on the trial's seed and step count. A key is two words.
The first is uniformly random, and is the key's first draw. Other draws, splits and folds hash both.
"""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from tdx._core.hashing import threefry

_GOLDEN_RATIO = np.uint32(0x9E3779B9)
# Values of threefry's second counter word. A step uses 0, and a reset 1.
_INITIALIZATION_DOMAIN = 2
_EVALUATION_DOMAIN = 3
# Offsets that prevent collisions between the salts of draws, splits and streams.
_SPLIT_SALT = np.uint32(0x85EBCA6B)
_STREAM_SALT = np.uint32(0xC2B2AE35)


def _hash_words(words: Array, salt: Any) -> Array:
    """Apply three rounds of xorshift and multiply, with the constants of Wellons's `triple32`."""
    x = words[0] + salt
    x = (x ^ x >> 17) * np.uint32(0xED5AD4BB) + words[1]
    x = (x ^ x >> 11) * np.uint32(0xAC4C1B51)
    x = (x ^ x >> 15) * np.uint32(0x31848BAB)
    return x ^ x >> 14


def _derive_child(words: Array, salt: Any) -> Array:
    return jnp.stack([_hash_words(words, salt), words[1] + words[0] + salt], axis=-1)


def _build_counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def fold_in(words: Array, data: Any) -> Array:
    return _derive_child(words, jnp.asarray(data, jnp.uint32) * _GOLDEN_RATIO + _SPLIT_SALT)


def split(words: Array, shape: tuple[int, ...]) -> Array:
    return fold_in(words, _build_counters(shape))


def random_bits(words: Array, bit_width: int, shape: tuple[int, ...]) -> Array:
    counters = _build_counters(shape)
    bits = jnp.where(counters == 0, words[0], _hash_words(words, counters * _GOLDEN_RATIO))
    if bit_width == 64:
        low = _hash_words(words, ~counters * _GOLDEN_RATIO)
        return bits.astype(jnp.uint64) << 32 | low.astype(jnp.uint64)
    return (bits >> (32 - bit_width)).astype(f"uint{bit_width}")


def _expand_seed(seed: Array) -> Array:
    zero = jnp.uint32(0)
    return jnp.stack(threefry(zero, seed.astype(jnp.uint32), zero, zero))


PRNG_IMPL: Any = define_prng_impl(
    key_shape=(2,),
    seed=_expand_seed,
    split=split,
    random_bits=random_bits,
    fold_in=fold_in,
    name="tdx",
    tag="tdx",
)


def wrap_key_words(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl=PRNG_IMPL)


def draw_iteration_word(seed: Array, steps: Array, resetting: Array) -> Array:
    """Return the random word from which an iteration's keys derive. `steps` is uint32."""
    # XLA would run threefry once for each output word that is used, so use only one.
    return threefry(seed[0], seed[1], steps, resetting.astype(jnp.uint32))[0]


def derive_iteration_keys(
    seed: Array, steps: Array, resetting: Array, word: Array | None = None
) -> tuple[Array, Array]:
    """Return the environment's and the learner's key for one iteration of a trial.

    `word` is the result of `draw_iteration_word`, if the caller has already computed it.
    """
    steps = steps.astype(jnp.uint32)
    word = draw_iteration_word(seed, steps, resetting) if word is None else word
    root = jnp.stack([word, steps + seed[1]])
    return wrap_key_words(root), wrap_key_words(_derive_child(root, _STREAM_SALT))


def derive_initial_key(seed: Array, consumer: Literal["learner", "features"] = "learner") -> Array:
    """Return the key for a trial's initialization. It is a threefry key, as it is used once."""
    words = threefry(
        seed[0], seed[1], jnp.uint32(consumer == "features"), jnp.uint32(_INITIALIZATION_DOMAIN)
    )
    return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")


def derive_evaluation_seed(seed: Array, steps: Array) -> Array:
    """Return the seed words of the evaluation episodes that follow `steps` training steps."""
    return jnp.stack(
        threefry(seed[0], seed[1], steps.astype(jnp.uint32), jnp.uint32(_EVALUATION_DOMAIN))
    )


def stock_key(key: Array) -> Array:
    """Convert a key from the engine to JAX's `threefry2x32` implementation.

    The engine's keys use a faster implementation, which `jax.random.poisson` does not support.
    Convert a key only for such functions, because threefry is slower on the CPU.

    Args:
        key: A key that the engine passed to `reset`, `step` or `act`. Do not draw from it as well.

    Returns:
        A threefry key with the same key data.

    >>> int(jax.random.poisson(stock_key(jax.random.key(0)), 0.0))
    0
    """
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")
