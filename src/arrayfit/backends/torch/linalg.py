"""PyTorch's products and factorisations."""

import torch

from arrayfit.backends.linalg import Linalg
from arrayfit.backends.trees import Array


class TorchLinalg(Linalg):
    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype == torch.float32 and self._would_narrow(a, b):
            # float64 is immune, and unlike the setting it is not shared with other threads.
            return (a.to(self.library.highest) @ b.to(self.library.highest)).float()
        return a @ b

    def _would_narrow(self, a: Array, b: Array) -> bool:
        on_cuda = self.library.device.type == "cuda"
        settings = torch.backends.cuda if on_cuda else torch.backends.mkldnn
        return settings.matmul.fp32_precision in ("tf32", "bf16")

    def cholesky(self, gram: Array) -> Array:
        upper, failed = torch.linalg.cholesky_ex(gram, upper=True)
        return torch.where(failed[..., None, None] != 0, torch.nan, upper)

    def triangular_factor(self, matrix: Array) -> Array:
        return torch.linalg.qr(matrix, mode="r")[1]

    def solve_triangular(self, upper: Array, rhs: Array) -> Array:
        return torch.linalg.solve_triangular(upper, rhs, upper=True)


class AutocastLinalg(TorchLinalg):
    """A call suspends autocast, but its backward pass runs later, and perhaps under it."""

    def _would_narrow(self, a: Array, b: Array) -> bool:
        return a.requires_grad or b.requires_grad or super()._would_narrow(a, b)
