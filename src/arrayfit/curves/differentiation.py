"""The derivative of a curve's fit in its data, from the condition that the gradient vanishes.

As for a linear fit, it is that of a Newton step with a frozen Hessian. Here the Hessian has the
model's second derivatives too.
"""

from functools import partial
from typing import Any

from arrayfit.backends import Array, Backend, Tree, tree_leaves, tree_map
from arrayfit.curves.conclusion import CurveOptions
from arrayfit.curves.estimation import CurveArrays, counted_weights
from arrayfit.curves.functions import AutodiffFunction, MeanFunction, NamedCurve, PlainFunction
from arrayfit.curves.scaling import params_for_x, to_u
from arrayfit.linalg.arithmetic import diagonal, nonzero
from arrayfit.linalg.solution import Status
from arrayfit.results.estimates import Estimates


def attach(
    backend: Backend, options: CurveOptions, arrays: CurveArrays, found: Estimates
) -> Estimates:
    """The same estimates, now with derivatives in x, y, the weights and the bounds.

    Those of the errors are NaN, and so are those of a parameter that the data does not determine.
    """
    if isinstance(options.function, PlainFunction):
        raise TypeError(f"a fit is differentiable only if its model is written in {backend.name}.")
    arrays = tree_map(backend.adopt, arrays._replace(start=None))
    own, users = backend.call(_changes, (arrays, found), options)

    def of_unsound_members(array: Array) -> Array:
        """Only these become NaN, so that the others of a batch stay right."""
        unsound = found.status != int(Status.OK)
        own_axes = [None] * (array.ndim - unsound.ndim)
        return backend.xp.where(unsound[(..., *own_axes)], array, backend.xp.zeros_like(array))

    sources = tuple(
        of_unsound_members(a) for a in tree_leaves(arrays) if backend.autodiff.is_differentiated(a)
    )
    unknown = backend.autodiff.nan_derivative(backend.xp.zeros_like(own), sources)
    failed = ~found.converged[..., None]
    own = backend.xp.where(failed, unknown, own)
    users = backend.xp.where(failed | found.aliased, backend.cast(unknown, users.dtype), users)
    whitener, evidence = backend.autodiff.nan_derivative((found.whitener, found.evidence), arrays)
    return found._replace(
        coef=found.coef + users,
        design_coef=found.design_coef + own,
        whitener=whitener,
        evidence=evidence,
    )


def with_captured(
    backend: Backend, function: MeanFunction, x: Array, found: Estimates, results: Tree
) -> Tree:
    """The results, with a NaN derivative in whatever the model's function captures."""
    if not isinstance(function, AutodiffFunction):
        return results
    x, params = backend.adopt(x), backend.adopt(found.design_coef)
    if x.ndim > function.x_axes:
        x = backend.xp.broadcast_to(x, (*params.shape[:-1], *x.shape[-function.x_axes :]))
    source = function.autodiff.captured(x, params)
    if source is None or not backend.autodiff.is_differentiated(source):
        return results

    def marked(array: Array) -> Array:
        if backend.kind(array.dtype) != "float":
            return array
        return array + backend.autodiff.nan_derivative(backend.xp.zeros_like(array), source)

    return tree_map(marked, results)


def _changes(
    backend: Backend, parts: tuple[CurveArrays, Estimates], options: CurveOptions
) -> tuple[Array, Array]:
    """Zeros with the derivatives of the model's own parameters, and of the user's."""
    xp, (arrays, found), model = backend.xp, parts, options.function
    failed = ~found.converged[..., None, None]
    solution = xp.where(failed, 1.0, found.line()[2])
    dtype, (*batch, count, _) = solution.dtype, solution.shape
    scaling = tree_map(lambda array: xp.where(failed, 1.0, array), found.basis_state)

    def gradient(params: Array, data: tuple[CurveArrays, Array, Array | None]) -> Array:
        (x, y, weights, *_), failed, scaling = data
        y = xp.broadcast_to(backend.cast(y, dtype), (*batch, y.shape[-1]))
        column = tree_map(lambda w: xp.broadcast_to(w, y.shape)[..., None], weights)
        weights = tree_map(
            lambda w: backend.cast(w[..., 0], dtype),
            counted_weights(backend, x, y[..., None], column, options),
        )
        x = xp.broadcast_to(x, (*batch, *x.shape[-options.function.x_axes :]))
        x = backend.cast(x, dtype) if scaling is None else to_u(backend, x, scaling)
        weights = xp.where(failed[..., 0], 0.0, xp.ones_like(y) if weights is None else weights)
        if x.shape == y.shape:  # a row that does not count takes the x of one that does
            heaviest = xp.take_along_axis(x, xp.argmax(weights, axis=-1, keepdims=True), axis=-1)
            x = xp.where(weights == 0, backend.autodiff.detach(heaviest), x)

        def loss(params: Array) -> Array:
            misses = xp.where(weights == 0, 0.0, y - model.values(backend, x, params[..., 0]))
            return xp.sum(weights * misses * misses) / 2

        return xp.where(failed, 0.0, backend.autodiff.gradient(loss)(params))

    def entry(j: int, params: Array) -> Array:
        return xp.sum(gradient(params, frozen)[..., j, :])

    data = arrays, failed, scaling
    frozen = tree_map(backend.autodiff.detach, data)
    rows = [backend.autodiff.gradient(partial(entry, j))(solution) for j in range(count)]
    hessian = backend.finite(xp.concat(rows, axis=-1))
    held = _held(backend, solution, frozen[0])[0]
    unit = xp.where(held.mT, 0.0, nonzero(xp, xp.abs(diagonal(xp, hessian))) ** -0.5)
    U, values, Vt = backend.linalg.svd(hessian * unit * unit.mT)
    values = xp.where(values > 16 * options.working.eps, 1 / values, 0.0)[..., None, :]
    inverse = backend.linalg.matmul(Vt.mT * values, U.mT) * unit * unit.mT

    def step(params: Array, data: tuple[Any, ...]) -> Array:
        live, inverse, solution = data
        held, bound = _held(backend, solution, live[0])
        params = xp.where(held, bound, params)
        return params - backend.linalg.matmul(inverse, gradient(params, live))

    (moved,) = backend.autodiff.implicit(
        lambda s, d: (step(s[0], d),), (solution,), (data, inverse, solution)
    )
    users = moved
    if scaling is not None:
        assert isinstance(model, NamedCurve)
        users = params_for_x(backend, model, moved, scaling)[0]
    return backend.autodiff.derivative_only(moved[..., 0]), backend.cast(
        backend.autodiff.derivative_only(users[..., 0]), found.coef.dtype
    )


def _held(backend: Backend, solution: Array, arrays: CurveArrays) -> tuple[Array, Array]:
    """Flags for the parameters that lie on a bound, and that bound."""
    if arrays.bounds is None:
        return backend.xp.zeros_like(solution, dtype=backend.xp.bool), solution
    low, high = (backend.cast(bound[..., None], solution.dtype) for bound in arrays.bounds)
    return (solution <= low) | (solution >= high), backend.xp.where(solution <= low, low, high)
