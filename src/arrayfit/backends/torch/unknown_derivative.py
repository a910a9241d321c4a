"""Values whose derivative is not known, and is NaN or an error in PyTorch rather than zero."""

from collections.abc import Sequence
from typing import Any

import torch

from arrayfit.backends.torch.functions import batch_first
from arrayfit.backends.torch.internals import primal_point
from arrayfit.backends.trees import Array


def with_nan_derivative(values: Sequence[Array], sources: Sequence[Array]) -> Sequence[Array]:
    """The values, with a NaN derivative in the sources. All are float tensors."""
    return _Unknown.apply(len(values), *(value.detach() for value in values), *sources)


class _Unknown(torch.autograd.Function):
    @staticmethod
    def forward(count: int, *tensors: Array) -> Any:
        return tuple(tensor.clone() for tensor in tensors[:count])

    @staticmethod
    def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
        context.count, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)

    @staticmethod
    def backward(context: Any, *cotangents: Array) -> Any:
        sources = context.saved_tensors[context.count :]
        return None, *[None] * context.count, *_nan_unless_zero(cotangents, sources, sources)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Array) -> Any:
        count = context.count
        with primal_point(context) as point:
            return _nan_unless_zero(tangents[count:], point[:count], point[count:])

    @staticmethod
    def vmap(info: Any, axes: Any, count: int, *tensors: Array) -> Any:
        values = batch_first(info, axes[1 : 1 + count], tensors[:count])
        return _Unknown.apply(count, *values, *tensors[count:]), (0,) * count


def _nan_unless_zero(
    directions: Sequence[Array], like: Sequence[Array], sources: Sequence[Array]
) -> Sequence[Array]:
    """A product with NaN would also spoil the derivative of results that do not use the values."""
    moves = torch.stack([(direction != 0).any() for direction in directions]).any()
    filler = torch.where(moves, torch.nan, 0.0)
    derivatives = [filler.to(tensor).expand(tensor.shape) for tensor in like]
    return with_nan_derivative(derivatives, (*directions, *sources))  # higher orders too


class Refused(torch.autograd.Function):
    """A zero whose backward pass to any of the tensors raises. It does not keep their values."""

    generate_vmap_rule = True

    @staticmethod
    def forward(refusal: str, *tensors: Array) -> Array:
        return torch.zeros((), device="cpu")

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Array) -> None:
        context.refusal = inputs[0]

    @staticmethod
    def backward(context: Any, *_: Array) -> Any:
        raise TypeError(context.refusal)


def leaves_of(tensor: Array) -> list[Array]:
    """The tensors, such as a network's parameters, at which the graph of this one begins."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if node.name() == "torch::autograd::AccumulateGrad"]
