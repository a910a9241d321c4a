"""Refusing PyTorch's tracers, which record the operations of one run.

Work on NumPy's view of a tensor, and each branch on a value, would enter the record as a constant.
"""

import sys

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from arrayfit.backends.dynamo import TRACED
from arrayfit.backends.trees import Array


def refuse_trace(tensor: Array) -> None:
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
