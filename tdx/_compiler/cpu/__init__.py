"""Rewrites one trial's step, written in plain JAX, into a form that XLA compiles to fast code.

Each pass traces a function and replays its operations through tables of rules, keyed by primitive.
An operation with no rule is replayed unchanged, so a missing rule affects only speed.

- `scalarization` unrolls small arrays, so that a batch of trials fills the vector registers. Its
  rules are in `scalar_rules`, `indexing` and `reductions`. Tables are accessed through
  `flat_tables`, and rows of a few elements through `short_rows`.
- `fusion` selects the values that are computed once and stored (`barriers`), orders reads before
  writes (`ordering`), prevents fused multiply-adds (`rounding`), and accesses long `rows` in place.
- `batching` applies both passes around `vmap`, and `xla` compiles the result as one kernel.
"""
