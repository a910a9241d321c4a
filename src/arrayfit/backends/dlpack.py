"""Lending another library's device arrays to JAX, for the gradient solver."""

import os
from typing import Any

from arrayfit.backends.trees import Array


def lend_to_jax(array: Array) -> Any:
    """A JAX view of a contiguous array, on the same device."""
    # JAX otherwise takes three quarters of the GPU's memory from the user's own library.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    try:
        return jax.dlpack.from_dlpack(array)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"the gradient solver runs on JAX, which cannot use X's device ({array.device}). "
            "Install arrayfit[cuda] for a CUDA device, move X to the CPU, or use solver='auto'."
        ) from error
