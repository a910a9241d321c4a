"""Calls that PyTorch's autograd and `torch.func` must not look into.

A `Function` sees only flat tensors, so trees travel as their leaves.
"""

from collections.abc import Callable
from typing import Any

import torch

from arrayfit.backends.torch.internals import is_differentiated, is_wrapped, primal_point
from arrayfit.backends.trees import (
    Array,
    Tree,
    tree_leaves,
    tree_map,
    tree_with_leaves,
    with_positions,
)


def detached(function: Callable[[Any], Tree], arrays: Any) -> Tree:
    """`function(arrays)` on plain tensors. Under vmap it runs once, with a leading batch axis."""
    results: list[Any] = []

    def flat(*leaves: Array) -> tuple[Array, ...]:
        results.append(function(tree_with_leaves(arrays, leaves)))
        return tuple(leaf.contiguous().clone() for leaf in tree_leaves(results[0]))

    leaves = _Detached.apply(flat, *(leaf.detach() for leaf in tree_leaves(arrays)))
    return tree_with_leaves(results[0], leaves)


class _Detached(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[..., Any], *tensors: Array) -> Any:
        return function(*tensors)

    @staticmethod
    def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
        context.mark_non_differentiable(*outputs)

    @staticmethod
    def vmap(info: Any, axes: Any, function: Callable[..., Any], *tensors: Array) -> Any:
        outputs = _Detached.apply(function, *batch_first(info, axes[1:], tensors))
        return outputs, (0,) * len(outputs)


def batch_first(info: Any, axes: Any, tensors: Any) -> list[Array]:
    return [
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, axes, strict=True)
    ]


def implicit(step: Callable[[Tree, Any], Tree], solution: Tree, data: Any) -> Tree:
    """See `Derivatives.implicit`."""
    count = len(tree_leaves(solution))

    def flat(*leaves: Array) -> tuple[Array, ...]:
        return tuple(tree_leaves(step(*tree_with_leaves((solution, data), leaves))))

    return tree_with_leaves(solution, _Implicit.apply(flat, count, *tree_leaves((solution, data))))


class _Implicit(torch.autograd.Function):
    """Both derivatives are fixed points of the same kind, so the rule applies itself to them."""

    @staticmethod
    def forward(step: Callable[..., Any], count: int, *tensors: Array) -> Any:
        return tuple(tensor.clone() for tensor in tensors[:count])

    @staticmethod
    def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
        context.step, context.count, *tensors = inputs
        at_solution = (*outputs, *tensors[context.count :])
        context.save_for_backward(*at_solution)
        context.save_for_forward(*at_solution)
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *cotangents: Array) -> Any:
        step, count, point = context.step, context.count, context.saved_tensors
        wanted = [i for i in range(count, len(point)) if context.needs_input_grad[2 + i]]
        given = zip(cotangents, point, strict=False)
        cotangents = tuple(torch.zeros_like(s) if c is None else c for c, s in given)
        if any(is_wrapped(t) or is_differentiated(t) for t in (*point, *cotangents)):
            adjoint = _solve_linear(_pullback, step, point, cotangents)
            found = _pullback(step, point, wanted, adjoint)
        else:
            found = _last_pullback(step, point, wanted, cotangents)
        gradients = dict(zip(wanted, found, strict=True))
        return None, None, *map(gradients.get, range(len(point)))

    @staticmethod
    def jvp(context: Any, _: None, __: None, *tangents: Array) -> Any:
        step, count = context.step, context.count
        moved = [i for i in range(count, len(tangents)) if tangents[i] is not None]
        with primal_point(context) as point:
            pushed = _pushforward(step, point, moved, tuple(tangents[i] for i in moved))
            return _solve_linear(_pushforward, step, point, pushed)

    @staticmethod
    def vmap(info: Any, axes: Any, step: Callable[..., Any], count: int, *tensors: Array) -> Any:
        # Only the state must have the batch axis: shared data is not copied.
        start = batch_first(info, axes[2 : 2 + count], tensors[:count])
        mapped = torch.func.vmap(step, (*(0,) * count, *axes[2 + count :]))
        return _Implicit.apply(mapped, count, *start, *tensors[count:]), (0,) * count


def _solve_linear(product: Callable[..., Any], step: Any, point: Any, rhs: Any) -> Any:
    """The u with `u = rhs + J u`, where J, the step's Jacobian in its state, is zero here."""

    def linear_step(guess: Any, data: Any) -> Any:
        rhs, point = data
        return tree_map(torch.add, rhs, product(step, point, range(len(rhs)), guess))

    return implicit(linear_step, rhs, (rhs, tuple(point)))


def _vjp(step: Any, point: Any, positions: Any) -> Any:
    return torch.func.vjp(with_positions(step, point, positions), *(point[i] for i in positions))


def _pullback(step: Any, point: Any, positions: Any, cotangents: Any) -> Any:
    with torch.autocast(point[0].device.type, enabled=False):
        return _vjp(step, point, positions)[1](cotangents)


def _last_pullback(step: Any, point: Any, positions: Any, cotangents: Any) -> Any:
    """For a derivative that nothing differentiates again. Plain autograd is quicker.

    A backward pass may run in inference mode, where the step would record no graph.
    """
    no_autocast = torch.autocast(point[0].device.type, enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), no_autocast:
        moving = [point[i].detach().requires_grad_() for i in positions]
        outputs = with_positions(step, [t.detach() for t in point], positions)(*moving)
        used = [(o, c) for o, c in zip(outputs, cotangents, strict=True) if o.requires_grad]
        if not used:
            return [None] * len(moving)
        return torch.autograd.grad(
            [o for o, _ in used], moving, [c for _, c in used], materialize_grads=True
        )


def _pushforward(step: Any, point: Any, positions: Any, tangents: Any) -> Any:
    """By transposing the transpose, since forward mode cannot nest in `forward_ad`."""
    with torch.autocast(point[0].device.type, enabled=False):
        outputs, pullback = _vjp(step, point, positions)
        return torch.func.vjp(pullback, tree_map(torch.zeros_like, outputs))[1](tangents)[0]
