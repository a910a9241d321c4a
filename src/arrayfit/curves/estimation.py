"""From arrays to the numbers of a curve's fit, inside a backend call: nothing here can raise."""

import math
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, tree_leaves, tree_map
from arrayfit.curves.conclusion import (
    CurveOptions,
    conclude,
    flags_for,
)
from arrayfit.curves.curve import Curve
from arrayfit.curves.functions import Bounds, MeanFunction, NamedCurve
from arrayfit.curves.minimisation import Minimum, minimise
from arrayfit.curves.points import FEWEST_ROWS_IN_BLOCKS, Points, reduce_points, weighted
from arrayfit.curves.projection import best_minimum
from arrayfit.curves.sampling import condensed, fair_sample, random_sample
from arrayfit.curves.scaling import params_for_x, scaling_of, to_u
from arrayfit.curves.starts import find_start, many_starts
from arrayfit.linalg.arithmetic import add_trees, everywhere
from arrayfit.linalg.problem import Frame, Problem
from arrayfit.linalg.weights import count_dropped, read_weights, without_missing
from arrayfit.results.estimates import Estimates


class CurveArrays(NamedTuple):
    """Each has y's number of batch axes, of its sizes or of size 1."""

    x: Array
    y: Array  # (..., n)
    weights: Array | None  # (..., n)
    start: Array | None  # (..., P)
    bounds: Bounds  # each (..., P)


def estimate(backend: Backend, arrays: CurveArrays, options: CurveOptions) -> Estimates:
    """Any batch axes become one, and a large batch is fitted a part at a time."""
    xp, x_axes = backend.xp, options.function.x_axes
    if arrays.y.ndim == 1:
        columns = tree_map(lambda array: array[..., None], arrays[1:])
        return _of_members(backend, arrays.x, columns, options)
    batch = np.broadcast_shapes(
        *(a.shape[:-1] for a in tree_leaves(arrays[1:])), arrays.x.shape[:-x_axes]
    )
    members = (math.prod(batch),) if math.prod(batch) > 1 else ()

    def flat(array: Array, own_axes: int = 1) -> Array:
        own = array.shape[array.ndim - own_axes :]
        return xp.reshape(xp.broadcast_to(array, (*batch, *own)), (*members, *own))

    shared = math.prod(arrays.x.shape[:-x_axes]) == 1
    x = xp.reshape(arrays.x, arrays.x.shape[-x_axes:]) if shared else flat(arrays.x, x_axes)
    columns = tree_map(lambda array: flat(array)[..., None], arrays[1:])
    if options.function.by_rows and backend.is_concrete(arrays.y):
        own_x = None if shared else x[..., None]
        found = backend.blocks.map_members(
            lambda own: _of_members(backend, x if shared else own[1][..., 0], own[0], options),
            (columns, own_x),
            cost=3,
        )
    else:
        found = _of_members(backend, x, columns, options)
    if members == batch:
        return found
    return tree_map(lambda array: xp.reshape(array, (*batch, *array.shape[len(members) :])), found)


def counted_weights(
    backend: Backend, x: Array, y: Array, weights: Array | None, options: CurveOptions
) -> Array | None:
    """The weights, (..., n, 1) like y, with zero for each row that is dropped."""
    if not options.drop_missing:
        return weights
    return without_missing(
        backend, x[..., None] + backend.xp.zeros_like(y, dtype=x.dtype), y, weights
    )


def _of_members(
    backend: Backend,
    x: Array,
    columns: tuple[Any, ...],
    options: CurveOptions,
) -> Estimates:
    y, given_weights, start, bounds = columns
    xp, function, dtype = backend.xp, options.function, options.working.dtype(backend)
    weights = counted_weights(backend, x, y, given_weights, options)
    problem = Problem(
        backend, options.working, False, y, y, read_weights(backend, weights), Frame(None, None)
    )
    roots = None if weights is None else problem.root_weights(problem.arrays[2])[..., 0]
    start, bounds = tree_map(lambda array: backend.cast(array, dtype), (start, bounds))
    points, scaling = Points(x, backend.cast(y[..., 0], dtype), roots), None
    is_near = False

    if start is None:
        assert isinstance(function, NamedCurve)
        curve = function.curve
        scaling = scaling_of(backend, x, weights, curve.origin, dtype, options.precision)
        in_u = points._replace(x=to_u(backend, x, scaling))
        scaling = scaling + xp.zeros_like(points.y[..., None, :1])
        few = _telling_points(backend, curve, in_u)
        if function.scaled:
            points, start = in_u, find_start(backend, curve, function, few)
        else:  # bounds are in the user's form
            assert bounds is not None
            starts = many_starts(backend, curve, function, few, (*bounds, scaling))[..., None]
            starts = params_for_x(backend, function, starts, scaling[..., None, :, :])[0][..., 0]
            starts = xp.minimum(xp.maximum(starts, bounds[0].mT), bounds[1].mT)
            few = few._replace(x=scaling[..., 0, :1] + scaling[..., 0, 1:] * few.x)
            start = best_minimum(backend, function, few, starts, bounds)
            start, scaling = _conventional(backend, function, start, scaling, bounds), None
        is_near = curve.scout is not None
    points = points._replace(x=backend.cast(points.x, dtype))
    if function.by_rows and y.shape[-2] > FEWEST_ROWS_IN_BLOCKS and not is_near:
        start = _nearer(backend, function, points, start, bounds)
    found = minimise(backend, function, points, start, bounds, trusted=scaling is not None)
    if isinstance(function, NamedCurve) and function.curve.unsigned and bounds is None:
        found = _without_signs(backend, function.curve, found)

    dropped = count_dropped(backend, given_weights, weights) if options.drop_missing else None
    return conclude(problem, points, found, scaling, dropped, bounds, options)


def _telling_points(backend: Backend, curve: Curve, points: Points) -> Points:
    """As few as show all that the curve could fit."""
    if curve.periodic:
        return points
    is_simple = curve.scout is None and curve.tries == 1  # one term, which spans y's range
    return (fair_sample if is_simple else condensed)(backend, points)


def _without_signs(backend: Backend, curve: Curve, found: Minimum) -> Minimum:
    """A descent may have taken a width through zero."""
    flips = flags_for(backend, curve, curve.unsigned) & (found.params < 0)
    params, R = found.params, found.R
    return found._replace(
        params=backend.xp.where(flips, -params, params), R=backend.xp.where(flips.mT, -R, R)
    )


def _conventional(
    backend: Backend, model: NamedCurve, params: Array, like: Array, bounds: tuple[Array, Array]
) -> Array:
    """With signs such as a width's as `to_x` gives them, if the bounds allow that."""
    if model.curve.inner is not None:
        return params
    xp = backend.xp
    in_place = xp.concat([xp.zeros_like(like[..., :1]), xp.ones_like(like[..., :1])], axis=-1)
    tidy = params_for_x(backend, model, params, in_place)[0]
    return xp.where(everywhere(xp, (tidy >= bounds[0]) & (tidy <= bounds[1])), tidy, params)


def _nearer(
    backend: Backend, function: MeanFunction, points: Points, start: Array, bounds: Bounds
) -> Array:
    """The minimum for a sample, which spares most passes over all rows, if it suits those."""
    found = minimise(
        backend, function, random_sample(backend, points), start, bounds, most_steps=100
    )

    def change_in_squares(block: Points) -> Array:
        new, old = (
            weighted(backend, block.y - function.values(backend, block.x, p[..., 0]), block.roots)
            for p in (found.params, start)
        )
        return backend.xp.vecdot(new - old, new + old)[..., None, None]

    is_better = reduce_points(backend, change_in_squares, add_trees, points) < 0
    return backend.xp.where(found.converged & is_better, found.params, start)
