"""A JAX function as a differentiable PyTorch one, for a user's loss on tensors."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import torch

from arrayfit.backends.handover import Handover
from arrayfit.backends.jax import JAX
from arrayfit.backends.torch.functions import batch_first
from arrayfit.backends.torch.internals import primal_point
from arrayfit.backends.trees import Array, tree_leaves, tree_map, tree_with_leaves, with_positions

Flat = Callable[..., tuple[Array, ...]]


def call_in_jax(
    handover: Handover, function: Callable[..., Any], arrays: Any, options: Hashable
) -> Any:
    """`function(JAX, arrays, options)`, which returns a flat tuple of floats."""
    outline = tree_map(lambda _: 0, arrays)

    def flat(*leaves: Array) -> tuple[Array, ...]:
        return JAX.handover.call_in_jax(function, tree_with_leaves(outline, leaves), options)

    return _InJax.apply(handover, flat, *tree_leaves(arrays))


class _InJax(torch.autograd.Function):
    """Each rule is JAX's transformation of the function, run in the same way."""

    @staticmethod
    def forward(handover: Handover, function: Flat, *tensors: Array) -> Any:
        with JAX.keeping_float64(any(tensor.element_size() == 8 for tensor in tensors)):
            outputs = function(*(handover.to_jax(tensor.detach()) for tensor in tensors))
            return tuple(map(handover.from_jax, outputs))

    @staticmethod
    def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
        context.handover, context.function, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)

    @staticmethod
    def backward(context: Any, *cotangents: Array) -> Any:
        point = context.saved_tensors
        wanted = [i for i, needed in enumerate(context.needs_input_grad[2:]) if needed]
        pullback = partial(_pullback, context.function, len(point), wanted)
        gradients = _InJax.apply(context.handover, pullback, *point, *cotangents)
        return None, None, *map(dict(zip(wanted, gradients, strict=True)).get, range(len(point)))

    @staticmethod
    def jvp(context: Any, _: None, __: None, *tangents: Array) -> Any:
        with primal_point(context) as point:
            moved = [i for i, tensor in enumerate(point) if tensor.is_floating_point()]
            pushforward = partial(_pushforward, context.function, len(point), moved)
            given = (
                torch.zeros_like(point[i]) if tangents[i] is None else tangents[i] for i in moved
            )
            return _InJax.apply(context.handover, pushforward, *point, *given)

    @staticmethod
    def vmap(info: Any, axes: Any, handover: Handover, function: Flat, *tensors: Array) -> Any:
        outputs = _InJax.apply(handover, jax.vmap(function), *batch_first(info, axes[2:], tensors))
        return outputs, (0,) * len(outputs)


def _pullback(function: Flat, count: int, positions: list[int], *arrays: Array) -> Any:
    point = arrays[:count]
    moving = with_positions(function, point, positions)
    return jax.vjp(moving, *(point[i] for i in positions))[1](arrays[count:])


def _pushforward(function: Flat, count: int, positions: list[int], *arrays: Array) -> Any:
    point = arrays[:count]
    moving = with_positions(function, point, positions)
    return jax.jvp(moving, tuple(point[i] for i in positions), arrays[count:])[1]
