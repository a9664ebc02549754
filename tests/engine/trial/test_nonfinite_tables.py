"""The detection of NaN and infinity in tables that are large enough for a reduction tree."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tdx._engine.trial.divergence import has_nonfinite_values


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nonfinite_element_flags_only_its_trial(dtype):
    tables = np.random.default_rng(0).normal(size=(6, 11_003, 3)).astype(dtype)
    tables[0, :, 0] = -np.finfo(dtype).max
    tables[1, 0, 0] = np.nan
    tables[2, -1, -1] = -np.inf
    tables[3, 5000, 1] = -np.nan
    tables[4, 77, 2] = np.inf
    with jax.enable_x64(dtype is np.float64):
        flags = jax.jit(lambda tables: has_nonfinite_values(tables, jnp))(tables)
    assert flags.tolist() == [False, True, True, True, True, False]
