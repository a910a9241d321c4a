"""JAX's dtypes and calls."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from arrayfit.backends.base import Backend
from arrayfit.backends.handover import Handover
from arrayfit.backends.jax.autodiff import JaxDerivatives
from arrayfit.backends.jax.blocks import JaxBlocks
from arrayfit.backends.jax.compiling import jit_recent
from arrayfit.backends.jax.flow import JaxFlow
from arrayfit.backends.jax.linalg import JaxLinalg
from arrayfit.backends.jax.sharding import mesh_of
from arrayfit.backends.library import UNREADABLE, portable
from arrayfit.backends.numpy import NUMPY
from arrayfit.backends.trees import Array, DType, Tree, tree_leaves, tree_map


class JaxHandover(Handover):
    """The arrays are there already."""

    def running_jax(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def to_jax(self, array: Array) -> Any:
        return array

    def from_jax(self, array: Any) -> Array:
        return array

    def call_in_jax(self, function: Callable[..., Tree], arrays: Any, options: Hashable) -> Tree:
        return _run_compiled(function, options, tree_map(self.library.adopt, arrays))


class JaxBackend(Backend):
    def __init__(self, device: Any = None) -> None:
        super().__init__(
            jnp,  # with no device, since the compiler places new arrays
            linalg=JaxLinalg,
            flow=JaxFlow,
            blocks=JaxBlocks,
            autodiff=JaxDerivatives,
            handover=JaxHandover,
        )
        self.name = "jax"
        self._device = device

    @property
    def highest(self) -> DType:
        return jax.dtypes.canonicalize_dtype(np.float64)

    @property
    def integer(self) -> DType:
        return jax.dtypes.canonicalize_dtype(np.int64)

    def kind(self, dtype: DType) -> str:
        return NUMPY.kind(dtype)

    def keeping_float64(self, wanted: bool) -> AbstractContextManager[Any]:
        return jax.enable_x64(True) if wanted else nullcontext()

    def rounded(self, array: Array) -> Array:
        # XLA recomputes a product in each user, and fuses it unrounded with a sum in some of them.
        # A barrier is gone by then, but a selection is not.
        return jnp.where(jnp.isnan(array), jnp.nan, array)

    def is_concrete(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer)

    def to_host(self, array: Array) -> np.ndarray:
        if not self.is_concrete(array):
            raise TypeError(UNREADABLE)
        return jax.device_get(array)

    def from_host(self, array: Any) -> Array:
        return jax.device_put(tree_map(portable, array), self._device)

    def host_view(self, array: Array) -> Array:
        return np.asarray(array) if self._is_on_host(array) else array

    def call(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        if all(map(self._is_on_host, tree_leaves(arrays))):
            return self.from_host(
                NUMPY.call(function, tree_map(np.asarray, arrays), options, compiled)
            )
        if compiled or mesh_of(arrays) is not None:
            return self.handover.call_in_jax(function, arrays, options)
        arrays = tree_map(self.adopt, arrays)
        with jax.transfer_guard_host_to_device("allow"):  # only Python's scalars are left to cross
            return _run(function, options, arrays)

    def call_detached(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        return self.call(function, tree_map(self.autodiff.detach, arrays), options, compiled)

    def full_precision(self) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")

    def _is_on_host(self, array: Array) -> bool:
        if not isinstance(array, jax.Array):
            return True
        return self.is_concrete(array) and [d.platform for d in array.devices()] == ["cpu"]


JAX = JaxBackend()


def _run(function: Callable[..., Tree], options: Hashable, arrays: Any) -> Tree:
    with JAX.full_precision():
        return function(JAX, arrays, options)


_run_compiled = jit_recent(_run, most=48)
_committed_to = cache(JaxBackend)


def backend_for(array: Array) -> Backend:
    if JAX.is_concrete(array) and array.committed and len(array.devices()) == 1:
        return _committed_to(*array.devices())
    return JAX
