"""PyTorch's dtypes and calls."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import cache
from types import SimpleNamespace
from typing import Any

import array_api_compat.torch as compat
import ml_dtypes
import numpy as np
import torch

from arrayfit.backends.base import Backend
from arrayfit.backends.library import UNREADABLE, portable
from arrayfit.backends.numpy import NUMPY
from arrayfit.backends.torch.autodiff import TorchDerivatives
from arrayfit.backends.torch.blocks import CpuBlocks, TorchBlocks
from arrayfit.backends.torch.functions import detached
from arrayfit.backends.torch.handover import TorchHandover
from arrayfit.backends.torch.internals import (
    is_differentiated,
    is_wrapped,
    outside_transformations,
    refuse_trace,
)
from arrayfit.backends.torch.linalg import AutocastLinalg, TorchLinalg
from arrayfit.backends.trees import Array, DType, Tree, tree_leaves, tree_map


class TorchBackend(Backend):
    integer = torch.int64

    def __init__(self, device: Any, under_autocast: bool) -> None:
        # The standard versions of these two call `torch.moveaxis`, which fails under vmap.
        mended = {"moveaxis": torch.movedim, "vecdot": self._vecdot}
        super().__init__(
            SimpleNamespace(**vars(compat) | mended),
            device,
            linalg=AutocastLinalg if under_autocast else TorchLinalg,
            blocks=CpuBlocks if device.type == "cpu" else TorchBlocks,
            autodiff=TorchDerivatives,
            handover=TorchHandover,
        )

    def _vecdot(self, a: Array, b: Array) -> Array:
        """By our own product, which TF32 does not narrow."""
        dtype = torch.promote_types(a.dtype, b.dtype)
        a, b = torch.broadcast_tensors(a.to(dtype), b.to(dtype))
        return self.linalg.matmul(a[..., None, :], b[..., None])[..., 0, 0]

    @property
    def highest(self) -> DType:
        return torch.float32 if self.device.type == "mps" else torch.float64

    def kind(self, dtype: DType) -> str:
        if dtype.is_floating_point:
            return "float"
        return "other" if dtype.is_complex else "bool" if dtype == torch.bool else "integer"

    def is_concrete(self, array: Array) -> bool:
        return not is_wrapped(array)

    def to_host(self, array: Array) -> np.ndarray:
        if is_wrapped(array):
            raise TypeError(UNREADABLE)
        with outside_transformations(array):
            array = array.detach()
            return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def from_host(self, array: Any) -> Array:
        if array.dtype == ml_dtypes.bfloat16:
            return self.from_host(array.view(np.int16)).view(torch.bfloat16)
        # torch takes neither read-only memory nor negative strides.
        array = portable(np.asarray(array))
        tensor = torch.from_numpy(array if array.flags.carray else array.copy())
        if self.device.type == "cpu":
            return tensor
        return tensor.to(self.device, self.highest if tensor.dtype == torch.float64 else None)

    def host_view(self, array: Array) -> Array:
        if not (torch.is_tensor(array) and self._is_on_host(array)):
            return array
        with outside_transformations(array):
            if array.dtype == torch.bfloat16:
                return array.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
            return array.numpy(force=True)

    def call(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        if not compiled:
            self.handover.before_starting_jax()
        with outside_transformations(arrays):
            if not all(map(self._is_on_host, tree_leaves(arrays))):
                return super().call(function, arrays, options)
            views = tree_map(self.host_view, arrays)
            return tree_map(self.from_host, NUMPY.call(function, views, options, compiled))

    def call_detached(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        def run(plain: Any) -> Tree:
            with outside_transformations(plain):
                return self.call(function, tree_map(self.autodiff.detach, plain), options, compiled)

        if any(map(is_wrapped, tree_leaves(arrays))):
            return detached(run, tree_map(self.adopt, arrays))
        return run(arrays)

    def full_precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, enabled=False)

    def _is_on_host(self, array: Array) -> bool:
        if not torch.is_tensor(array):
            return True
        transformed = is_wrapped(array) or is_differentiated(array)
        return array.is_cpu and not transformed


_on_device = cache(TorchBackend)


def backend_for(array: Array) -> Backend:
    refuse_trace(array)
    if array.layout != torch.strided:
        raise TypeError("sparse tensors are not supported. Convert with .to_dense().")
    return _on_device(array.device, torch.is_autocast_enabled(array.device.type))
