"""PyTorch's blocks."""

import torch

from arrayfit.backends.blocks import Blocks
from arrayfit.backends.trees import Array

_SIGNED = {torch.uint32: torch.int32, torch.uint64: torch.int64}


class TorchBlocks(Blocks):
    def split_bits(self, integers: Array) -> tuple[Array, Array]:
        """CUDA has no bitwise operations for long unsigned integers."""
        if integers.dtype not in _SIGNED:
            return super().split_bits(integers)
        high, low = super().split_bits(integers.view(_SIGNED[integers.dtype]))
        return high.view(integers.dtype), low


class CpuBlocks(TorchBlocks):
    block_entries = 2**21
