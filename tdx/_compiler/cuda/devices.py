"""Identifies NVIDIA GPUs."""

from typing import Any

from tdx._compiler.cuda.errors import KernelError


def get_architecture(device: Any) -> int:
    """Return the compute capability of a JAX device, such as 90."""
    if "cuda" not in device.client.platform_version.lower():
        raise KernelError(
            f"The CUDA kernel needs an NVIDIA GPU, and JAX's device is '{device.device_kind}'."
        )
    return int(device.compute_capability.replace(".", ""))
