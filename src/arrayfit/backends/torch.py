"""PyTorch: eager, with products kept safe from TF32 and autocast."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any

import array_api_compat.torch as compat
import ml_dtypes
import numpy as np
import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

from arrayfit.backends import torch_autograd, torch_unknown
from arrayfit.backends.autodiff import Autodiff
from arrayfit.backends.base import UNREADABLE, Backend
from arrayfit.backends.handover import device_to_jax, portable, spare_gpu_memory
from arrayfit.backends.numpy import NUMPY
from arrayfit.backends.torch_autodiff import try_autodiff
from arrayfit.backends.torch_tracing import refuse_trace
from arrayfit.backends.trees import Array, DType, Tree, tree_leaves, tree_map


def _vecdot(a: Array, b: Array) -> Array:
    a, b = torch.broadcast_tensors(a, b)
    return compat.matmul(a[..., None, :], b[..., None])[..., 0, 0]


# The standard versions of these two call `torch.moveaxis`, which fails under vmap.
_XP = SimpleNamespace(**vars(compat) | {"moveaxis": torch.movedim, "vecdot": _vecdot})


class TorchBackend(Backend):
    integer = torch.int64

    def __init__(self, device: Any, under_autocast: bool) -> None:
        super().__init__(_XP, device)
        self._under_autocast = under_autocast

    @property
    def block_entries(self) -> int:  # type: ignore[override]
        return 2**21 if self.device.type == "cpu" else Backend.block_entries

    @property
    def highest(self) -> DType:
        return torch.float32 if self.device.type == "mps" else torch.float64

    def kind(self, dtype: DType) -> str:
        if dtype.is_floating_point:
            return "float"
        return "other" if dtype.is_complex else "bool" if dtype == torch.bool else "integer"

    def to_host(self, array: Array) -> np.ndarray:
        if _is_wrapped(array):
            raise TypeError(UNREADABLE)
        with _outside_transformations(array):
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
        with _outside_transformations(array):
            if array.dtype == torch.bfloat16:
                return array.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
            return array.numpy(force=True)

    def before_starting_jax(self) -> None:
        spare_gpu_memory()

    def to_jax(self, array: Array) -> Any:
        return super().to_jax(array) if array.is_cpu else device_to_jax(array.contiguous())

    def from_jax(self, array: Any) -> Array:
        return torch.from_dlpack(array).clone()

    def call(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        if not compiled:
            self.before_starting_jax()
        with _outside_transformations(arrays):
            if not all(map(self._is_on_host, tree_leaves(arrays))):
                return super().call(function, arrays, options)
            views = tree_map(self.host_view, arrays)
            return tree_map(self.from_host, NUMPY.call(function, views, options, compiled))

    def call_detached(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        def run(plain: Any) -> Tree:
            with _outside_transformations(plain):
                return self.call(function, tree_map(self.detach, plain), options, compiled)

        if any(map(_is_wrapped, tree_leaves(arrays))):
            return torch_autograd.detached(run, tree_map(self.adopt, arrays))
        return run(arrays)

    def call_with_rule(
        self,
        plain: Callable[[Any], Tree],
        anchored: Callable[[Any], Any],
        attach: Callable[[Any, Any], Tree],
        arrays: Any,
    ) -> Tree:
        if any(map(_is_differentiated, tree_leaves(arrays))):
            return attach(arrays, anchored(arrays))
        return plain(arrays)

    def call_in_jax(self, function: Callable[..., Tree], arrays: Any, options: Hashable) -> Tree:
        from arrayfit.backends.torch_to_jax import call_in_jax

        return call_in_jax(self, function, tree_map(self.adopt, arrays), options)

    def implicit(self, step: Callable[[Tree, Any], Tree], solution: Tree, data: Any) -> Tree:
        return torch_autograd.implicit(step, solution, data)

    def model(self, function: Callable[..., Array], x: Array, params: Array) -> Autodiff | None:
        return try_autodiff(function, x, params)

    def gradient(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return torch.func.grad(function)

    def is_concrete(self, array: Array) -> bool:
        return not _is_wrapped(array)

    def _is_on_host(self, array: Array) -> bool:
        if not torch.is_tensor(array):
            return True
        transformed = _is_wrapped(array) or _is_differentiated(array)
        return array.is_cpu and not transformed

    def full_precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, enabled=False)

    def detach(self, array: Array) -> Array:
        return array.detach() if torch.is_tensor(array) else array

    def is_differentiated(self, array: Array) -> bool:
        return _is_differentiated(array)

    def is_transformed(self, array: Array) -> bool:
        return _is_wrapped(array) or forward_ad.unpack_dual(array).tangent is not None

    def origins(self, array: Array) -> list[Array]:
        return [array, *torch_unknown.leaves_of(array)] if _is_differentiated(array) else []

    def refusing_derivative(self, results: Tree, origins: list[Array], refusal: str) -> Tree:
        zero = torch_unknown.Refused.apply(refusal, *origins)
        return tree_map(lambda a: a + zero.to(a) if a.is_floating_point() else a, results)

    def _with_nan_derivative(self, values: list[Array], sources: list[Array]) -> Sequence[Array]:
        return torch_unknown.with_nan_derivative(values, sources)

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype != torch.float32:
            return a @ b
        settings = torch.backends.cuda if self.device.type == "cuda" else torch.backends.mkldnn
        narrowed = settings.matmul.fp32_precision in ("tf32", "bf16")
        # The backward pass runs later, perhaps under the autocast that this call suspends.
        narrowed |= self._under_autocast and (a.requires_grad or b.requires_grad)
        if narrowed:
            # float64 is immune, and unlike the setting it is not shared with other threads.
            return (a.to(self.highest) @ b.to(self.highest)).float()
        return a @ b

    def cholesky(self, gram: Array) -> Array:
        upper, failed = torch.linalg.cholesky_ex(gram, upper=True)
        return torch.where(failed[..., None, None] != 0, torch.nan, upper)

    def triangular_factor(self, matrix: Array) -> Array:
        return torch.linalg.qr(matrix, mode="r")[1]

    def solve_triangular(self, upper: Array, rhs: Array) -> Array:
        return torch.linalg.solve_triangular(upper, rhs, upper=True)


def _is_wrapped(array: Array) -> bool:
    """Whether a `torch.func` transformation holds the array."""
    return torch.is_tensor(array) and _functorch.is_functorch_wrapped_tensor(array)


def _outside_transformations(arrays: Any) -> AbstractContextManager[Any]:
    """Inside `torch.func.grad`, even what is computed from constants is wrapped and unreadable."""
    if _functorch.peek_interpreter_stack() is None or any(map(_is_wrapped, tree_leaves(arrays))):
        return nullcontext()
    return temporarily_clear_interpreter_stack()


def _is_differentiated(array: Array) -> bool:
    if not torch.is_tensor(array):
        return False
    while _functorch.is_batchedtensor(array):
        array = _functorch.get_unwrapped(array)
    if _is_wrapped(array) or (array.requires_grad and torch.is_grad_enabled()):
        return True
    return forward_ad.unpack_dual(array).tangent is not None


_on_device = cache(TorchBackend)


def backend_for(array: Array) -> Backend:
    refuse_trace(array)
    if array.layout != torch.strided:
        raise TypeError("sparse tensors are not supported. Convert with .to_dense().")
    return _on_device(array.device, torch.is_autocast_enabled(array.device.type))
