"""Compiles one trial's function to a CUDA kernel that runs a batch of trials.

`kernel` generates the source from the `rules`, `nvrtc` compiles it, and `launcher` calls it from
JAX, on a GPU or in the host `emulator`.
"""
