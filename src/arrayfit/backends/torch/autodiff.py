"""Derivative rules in PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from arrayfit.backends.model import Autodiff
from arrayfit.backends.torch.functions import implicit
from arrayfit.backends.torch.internals import is_differentiated, is_wrapped
from arrayfit.backends.torch.model import try_autodiff
from arrayfit.backends.torch.unknown_derivative import Refused, leaves_of, with_nan_derivative
from arrayfit.backends.transformations import Derivatives
from arrayfit.backends.trees import Array, Tree, tree_leaves, tree_map


class TorchDerivatives(Derivatives):
    def call_with_rule(
        self,
        plain: Callable[[Any], Tree],
        anchored: Callable[[Any], Any],
        attach: Callable[[Any, Any], Tree],
        arrays: Any,
    ) -> Tree:
        if any(map(is_differentiated, tree_leaves(arrays))):
            return attach(arrays, anchored(arrays))
        return plain(arrays)

    def implicit(self, step: Callable[[Tree, Any], Tree], solution: Tree, data: Any) -> Tree:
        return implicit(step, solution, data)

    def model(self, function: Callable[..., Array], x: Array, params: Array) -> Autodiff | None:
        return try_autodiff(function, x, params)

    def gradient(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return torch.func.grad(function)

    def detach(self, array: Array) -> Array:
        return array.detach() if torch.is_tensor(array) else array

    def is_differentiated(self, array: Array) -> bool:
        return is_differentiated(array)

    def is_transformed(self, array: Array) -> bool:
        return is_wrapped(array) or forward_ad.unpack_dual(array).tangent is not None

    def origins(self, array: Array) -> list[Array]:
        return [array, *leaves_of(array)] if is_differentiated(array) else []

    def refusing_derivative(self, results: Tree, origins: list[Array], refusal: str) -> Tree:
        zero = Refused.apply(refusal, *origins)
        return tree_map(lambda a: a + zero.to(a) if a.is_floating_point() else a, results)

    def _with_nan_derivative(self, values: list[Array], sources: list[Array]) -> Sequence[Array]:
        return with_nan_derivative(values, sources)
