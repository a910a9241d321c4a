"""Handing a library's arrays to JAX, on their own device: `backend.handover`.

The gradient solver and a user's loss run only on JAX.
"""

import os
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from arrayfit.backends.library import Part, portable
from arrayfit.backends.trees import Array, Tree


class Handover(Part):
    """By way of NumPy."""

    def before_starting_jax(self) -> None:
        """Protect what this library needs from JAX."""

    def running_jax(self) -> AbstractContextManager[Any]:
        """A context in which JAX works on this library's arrays at once, even inside a trace."""
        import jax

        return jax.core.eval_context()

    def to_jax(self, array: Array) -> Any:
        import jax

        return jax.device_put(portable(self.library.to_host(array)), jax.devices("cpu")[0])

    def from_jax(self, array: Any) -> Array:
        return self.library.from_host(np.array(array))

    def call_in_jax(self, function: Callable[..., Tree], arrays: Any, options: Hashable) -> Tree:
        """As `backend.call`, with JAX as the engine. Only a library with derivatives needs it."""
        raise NotImplementedError


class DeviceHandover(Handover):
    """By DLPack, for a library that may share a GPU with JAX."""

    #: In bytes. XLA refuses an array that starts elsewhere, as a slice of another may.
    alignment = 16

    def before_starting_jax(self) -> None:
        """Unless the user chose otherwise, keep JAX from taking 75% of the GPU when it starts."""
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def to_jax(self, array: Array) -> Any:
        """A view of the array, which must be contiguous and aligned."""
        import jax

        try:
            return jax.dlpack.from_dlpack(array)
        except (RuntimeError, TypeError) as error:
            raise ValueError(
                f"the gradient solver runs on JAX, which cannot use X's device ({array.device}). "
                "Install arrayfit[cuda] for a CUDA device, move X to the CPU, or use solver='auto'."
            ) from error
