"""A model's values and Jacobian, by `torch.func`."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from arrayfit.backends.model import COMPLEX_MODEL, over_members
from arrayfit.backends.torch.functions import detached
from arrayfit.backends.torch.internals import is_wrapped
from arrayfit.backends.trees import Array, tree_map


class TorchAutodiff(NamedTuple):
    function: Callable[..., Any]
    x_axes: int

    def values(self, x: Array, params: Array) -> Array:
        return self._call(self._values, x, params)

    def linearised(self, x: Array, params: Array) -> tuple[Array, Array]:
        both = torch.func.jacfwd(lambda *point: (self._values(*point),) * 2, 1, has_aux=True)
        jacobian, values = self._call(both, x, params)
        return values, jacobian

    def renewed(self, x: Array, params: Array) -> "TorchAutodiff":
        return self

    def captured(self, x: Array, params: Array) -> Array:
        return self.values(x.detach().to(params.dtype), params.detach())

    def _values(self, x: Array, params: Array) -> Array:
        # Copies, since the function may write to its arguments.
        values = self.function(x.clone(), *(each.clone() for each in params.unbind()))
        if values.is_complex():
            raise ValueError(COMPLEX_MODEL)
        return values.to(params.dtype)

    def _call(self, each: Callable[..., Any], x: Array, params: Array) -> Any:
        mapped = over_members(torch.func.vmap, each, x.ndim == self.x_axes, params)
        if not isinstance(params, np.ndarray):
            return mapped(x, params)
        return tree_map(
            lambda tensor: tensor.numpy(force=True), mapped(torch.tensor(x), torch.tensor(params))
        )


def try_autodiff(function: Callable[..., Any], x: Array, params: Array) -> TorchAutodiff | None:
    """None for a function that needs concrete values, as NumPy's own do."""
    model = TorchAutodiff(function, x.ndim)
    try:
        # torch warns of its own code the first time that forward mode runs.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script`")
            values, jacobian = model.linearised(x, params)
    except (RuntimeError, TypeError):
        return None
    if any(map(is_wrapped, (x, params, jacobian))):
        _require_plain_captures(model, x, params)
    else:
        for j in torch.nonzero((jacobian == 0).all(dim=0))[:, 0]:
            moved = params + 1e-3 * (params + (params == 0)) * (
                torch.arange(len(params), device=params.device) == j
            )
            if not torch.allclose(model.values(x, moved), values, equal_nan=True):
                raise TypeError(
                    f"the model hides its parameter {int(j) + 1} from autograd, as math.exp or "
                    "torch.tensor does. Write it with torch's own functions."
                )
    return model


def _require_plain_captures(model: TorchAutodiff, x: Array, params: Array) -> None:
    """The fit runs beneath `torch.func`'s transformations, where their tensors cannot be used."""

    def attempt(arrays: tuple[Array, Array]) -> Array:
        model.linearised(*arrays)[1].numpy(force=True)
        return arrays[1]

    try:
        detached(attempt, (x, params))
    except RuntimeError as error:
        raise TypeError(
            "the model closes over a tensor made inside a torch.func transformation, in which a "
            "fit has no derivative. Pass it through x, or make it a parameter and fix that with "
            "equal bounds."
        ) from error
