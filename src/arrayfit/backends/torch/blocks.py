"""PyTorch's blocks."""

import torch

from arrayfit.backends.blocks import Blocks, WritableBlocks
from arrayfit.backends.torch.internals import is_differentiated, is_wrapped
from arrayfit.backends.trees import Array

_SIGNED = {torch.uint32: torch.int32, torch.uint64: torch.int64}


class TorchBlocks(WritableBlocks):
    def augment(self, *arrays: Array) -> Array:
        if any(is_wrapped(array) or is_differentiated(array) for array in arrays):
            return Blocks.augment(self, *arrays)  # transformations cannot follow `out=`
        return super().augment(*arrays)

    def split_bits(self, integers: Array) -> tuple[Array, Array]:
        """CUDA has no bitwise operations for long unsigned integers."""
        if integers.dtype not in _SIGNED:
            return super().split_bits(integers)
        high, low = super().split_bits(integers.view(_SIGNED[integers.dtype]))
        return high.view(integers.dtype), low


class CpuBlocks(TorchBlocks):
    block_entries = 2**21
