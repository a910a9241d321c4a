"""Tensors to JAX and back."""

from collections.abc import Callable, Hashable
from typing import Any

import torch

from arrayfit.backends.handover import DeviceHandover, Handover
from arrayfit.backends.trees import Array, Tree, tree_map


class TorchHandover(DeviceHandover):
    def to_jax(self, array: Array) -> Any:
        if array.is_cpu:
            return Handover.to_jax(self, array)
        if not array.is_contiguous() or array.data_ptr() % self.alignment:
            array = array.clone(memory_format=torch.contiguous_format)
        with torch.cuda.device_of(array):  # DLPack exports only from the current CUDA device
            return super().to_jax(array)

    def from_jax(self, array: Any) -> Array:
        return torch.from_dlpack(array).clone()

    def call_in_jax(self, function: Callable[..., Tree], arrays: Any, options: Hashable) -> Tree:
        from arrayfit.backends.torch.jax_function import call_in_jax  # loads JAX

        return call_in_jax(self, function, tree_map(self.library.adopt, arrays), options)
