"""PyTorch: eager, with products kept safe from TF32 and autocast."""

from arrayfit.backends.torch.backend import TorchBackend, backend_for

__all__ = ["TorchBackend", "backend_for"]
