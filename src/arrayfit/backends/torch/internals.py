"""What only PyTorch's private modules can tell: which transformations and tracers are at work."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from arrayfit.backends.transformations import TRACED
from arrayfit.backends.trees import Array, tree_leaves


def is_wrapped(array: Array) -> bool:
    """Whether a `torch.func` transformation holds the array."""
    return torch.is_tensor(array) and _functorch.is_functorch_wrapped_tensor(array)


def outside_transformations(arrays: Any) -> AbstractContextManager[Any]:
    """Inside `torch.func.grad`, even what is computed from constants is wrapped and unreadable."""
    if _functorch.peek_interpreter_stack() is None or any(map(is_wrapped, tree_leaves(arrays))):
        return nullcontext()
    return temporarily_clear_interpreter_stack()


def is_differentiated(array: Array) -> bool:
    if not torch.is_tensor(array):
        return False
    while _functorch.is_batchedtensor(array):
        array = _functorch.get_unwrapped(array)
    if is_wrapped(array) or (array.requires_grad and torch.is_grad_enabled()):
        return True
    return forward_ad.unpack_dual(array).tangent is not None


@contextmanager
def primal_point(context: Any) -> Iterator[tuple[Array, ...]]:
    """The saved tensors, inside a jvp rule that an outer forward mode can differentiate.

    Forward mode is off in such a rule, which would silently make the outer derivative zero.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield tuple(forward_ad.unpack_dual(tensor).primal for tensor in context.saved_tensors)


def refuse_trace(tensor: Array) -> None:
    """Refuse PyTorch's tracers, which record the operations of one run.

    Work on NumPy's view of a tensor, and each branch on a value, would be recorded as a constant.
    """
    if torch.jit.is_tracing() or tensor.is_meta or isinstance(tensor, FakeTensor) or _is_recorded():
        raise ValueError(TRACED)


def _is_recorded() -> bool:
    """PyTorch's other modes, such as the one that counts operations, only watch a real run."""
    # Importing this module is slow, and nothing of make_fx can be running without it.
    fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return (fx is not None and fx.get_proxy_mode() is not None) or any(
        mode.is_infra_mode() or not type(mode).__module__.startswith("torch.")
        for mode in _get_current_dispatch_mode_stack()
    )
