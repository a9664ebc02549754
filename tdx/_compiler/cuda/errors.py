"""The errors of the CUDA back end."""


class UnsupportedProgramError(NotImplementedError):
    """A function has a primitive or a dtype for which no CUDA code can be generated."""


class KernelError(RuntimeError):
    """A generated kernel could not be compiled, or computed a wrong result."""
