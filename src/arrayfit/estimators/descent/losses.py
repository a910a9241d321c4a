"""A user's loss, row by row: its slopes, its kinks, and a smooth stand-in near them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun

from arrayfit.backends import Array
from arrayfit.backends.jax import JAX
from arrayfit.backends.jax.programs import ByProgram, with_own_constants
from arrayfit.backends.precision import DOUBLE, Precision
from arrayfit.estimators.descent.settings import RowLoss

_HALVINGS_PER_TRIP = 6


class Blur(NamedTuple):
    """What smoothing does to the loss: for each row and target, or as a mean over the rows."""

    gap: Array  # a bound on how far the loss lies above the tangent that has the smoothed slope
    depth: Array  # about twice the distance from the loss down to its envelope
    near: Array  # whether a kink is within reach


class Smoothed(NamedTuple):
    """For each row and target."""

    value: Array
    slope: Array
    loss: Array  # without smoothing
    blur: Blur | None


def checked_loss(function: Any, targets: tuple[int, ...], precision: Precision) -> RowLoss:
    """The loss, known by the program that it traces to now, whatever state it reads."""
    row = jax.ShapeDtypeStruct(targets, precision.name)

    def program_of(traced: Callable[[Array, Array], Array]) -> Any:
        # Wrapped anew, or JAX would answer with its last trace of the same function.
        with JAX.keeping_float64(precision is DOUBLE):
            return jax.make_jaxpr(lambda prediction, target: traced(prediction, target))(row, row)

    try:
        program = program_of(function)
    except (TypeError, ValueError, IndexError) as error:
        raise TypeError(
            f"loss cannot take one row's (prediction, target), as JAX floats of shape {targets}. "
            f"Write it with jax.numpy, and pass classes one-hot. It raised: {error}"
        ) from error
    if not all(map(JAX.is_concrete, program.consts)):
        raise TypeError(
            "loss closes over a traced value, in which a fit cannot be differentiated. Make that a "
            "constant, or pass it through X, y, weights or alpha."
        )
    shapes = [output.shape for output in program.out_avals]
    if shapes not in ([()], [targets]):
        raise ValueError(
            f"loss gave shape {', '.join(map(str, shapes))} for one row's prediction and target "
            f"of shape {targets}. It must give one number, or one for each target."
        )
    gradient = jax.grad(lambda *point: jnp.sum(function(*point), dtype=point[0].dtype), (0, 1))
    run = jaxpr_as_fun(with_own_constants(program))
    key = ByProgram(lambda *point: run(*point)[0], program, lambda: program_of(gradient))
    separable = shapes == [targets] or targets == (1,)
    return RowLoss(key, one_target=not targets, separable=separable)


def values(loss: RowLoss, predictions: Array, Y: Array) -> Array:
    """(n, k). The loss of a row's vector is shared equally among its targets."""
    function = jax.vmap(loss.function.value)
    each = function(predictions[:, 0], Y[:, 0]) if loss.one_target else function(predictions, Y)
    each = each.astype(predictions.dtype)
    return each if each.ndim == 2 else jnp.broadcast_to(each[:, None] / Y.shape[1], Y.shape)


def slopes(loss: RowLoss, predictions: Array, Y: Array) -> Array:
    return jax.grad(lambda at: jnp.sum(values(loss, at, Y)))(predictions)


def has_kink(loss: RowLoss, Y: Array, unit: Array) -> Array:
    """Whether the slope jumps within a few units of some target.

    Bisection follows the steepest change. A jump keeps its size, while a smooth change shrinks.
    """
    if not loss.separable:
        return jnp.zeros((), bool)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = (low + high) / 2
        go_left = jump(low, middle) >= jump(middle, high)
        return jnp.where(go_left, low, middle), jnp.where(go_left, middle, high)

    def jump(low: Array, high: Array) -> Array:
        return jnp.abs(slopes(loss, high, Y) - slopes(loss, low, Y))

    bracket = Y - 4.3 * unit, Y + 3.9 * unit  # lopsided, so that no midpoint is a target
    coarse = lax.fori_loop(0, 13, halve, bracket)
    fine = jump(*lax.fori_loop(0, 4, halve, coarse))
    rounding = 64 * jnp.finfo(Y.dtype).eps * jnp.abs(slopes(loss, coarse[0], Y))
    return jnp.any((fine > jump(*coarse) / 2) & (fine > 1e-3 * jump(*bracket) + rounding))


def seems_convex(loss: RowLoss, Y: Array, unit: Array) -> Array:
    """Whether the slope never falls, on a geometric grid of distances from each target."""
    if not loss.separable:
        return jnp.ones((), bool)
    distances = 1.1 * 4.0 ** np.arange(-20, 4)
    offsets = jnp.asarray(np.r_[-distances[::-1], distances], Y.dtype)
    found = jax.vmap(lambda offset: slopes(loss, Y + offset * unit, Y))(offsets)
    steepest = jnp.max(jnp.where(jnp.isfinite(found), jnp.abs(found), 0.0), axis=0)
    return ~jnp.any(found[1:] < found[:-1] - 1e-3 * steepest)


def smoothed(loss: RowLoss, predictions: Array, Y: Array, reach: Array | None) -> Smoothed:
    """The Moreau envelope `min over v of loss(v) + (v - prediction)² / (2 reach)`.

    It is the loss itself for a reach of zero. Its slope s solves `s = loss'(prediction - reach s)`,
    and lies between zero and the loss's own.
    """
    own = slopes(loss, predictions, Y)
    here = values(loss, predictions, Y)
    if reach is None:
        return Smoothed(here, own, here, None)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        near, far = ends
        for _ in range(_HALVINGS_PER_TRIP):
            middle = (near + far) / 2
            beyond = (slopes(loss, predictions - reach * middle, Y) - middle) * own > 0
            near, far = jnp.where(beyond, middle, near), jnp.where(beyond, far, middle)
        return near, far

    halvings = 36 if predictions.dtype == jnp.float64 else 18
    trips = jnp.where(jnp.any(reach > 0), halvings // _HALVINGS_PER_TRIP, 0)
    _, slope = lax.fori_loop(0, trips, halve, (jnp.zeros_like(own), own))
    there = values(loss, predictions - reach * slope, Y)
    # From the slopes, since a difference of values would drown in an outlier's rounding.
    gap = jnp.abs((own - slope) * reach * slope)
    depth = reach * slope * slope
    near = jnp.abs(slope) < 0.9 * jnp.abs(own)
    return Smoothed(there + depth / 2, slope, here, Blur(gap, depth, near.astype(gap.dtype)))
