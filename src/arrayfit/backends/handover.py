"""Handing another library's arrays to JAX, on their own device, for the gradient solver."""

import os
from typing import Any

import numpy as np

from arrayfit.backends.trees import Array


def spare_gpu_memory() -> None:
    """Unless the user chose otherwise, keep JAX from taking 75% of the GPU when it starts."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def portable(array: np.ndarray) -> np.ndarray:
    """In a dtype that other libraries have: native byte order, and no long double."""
    if array.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def host_to_jax(array: np.ndarray) -> Any:
    import jax

    return jax.device_put(portable(array), jax.devices("cpu")[0])


def device_to_jax(array: Array) -> Any:
    """A JAX view of a contiguous array."""
    import jax

    try:
        return jax.dlpack.from_dlpack(array)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"the gradient solver runs on JAX, which cannot use X's device ({array.device}). "
            "Install arrayfit[cuda] for a CUDA device, move X to the CPU, or use solver='auto'."
        ) from error
