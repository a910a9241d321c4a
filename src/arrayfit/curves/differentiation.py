"""A curve's equations for the derivative rule, and NaN for the derivatives that are unknown.

At the minimum of `L(θ) = ½ Σ w (y - f(x, θ))²`, the gradient vanishes in each free parameter, and
each of the others equals its bound. The Jacobian of that condition is L's Hessian, which is JᵀJ
less the residuals times f's second derivatives, so the fit's own factor cannot serve.
"""

from functools import partial
from typing import NamedTuple

from arrayfit.backends import Array, Backend, Tree, tree_leaves, tree_map
from arrayfit.curves.conclusion import CurveOptions
from arrayfit.curves.estimation import CurveArrays, counted_weights
from arrayfit.curves.functions import AutodiffFunction, MeanFunction, NamedCurve, PlainFunction
from arrayfit.curves.scaling import params_for_x, to_u
from arrayfit.linalg.arithmetic import diagonal, nonzero
from arrayfit.linalg.derivative import Equations, differentiable
from arrayfit.linalg.solution import Status
from arrayfit.results.estimates import Estimates


class _Data(NamedTuple):
    """All arrays that the equations use. Those of parameters are (..., P, 1)."""

    arrays: CurveArrays
    scaling: Array | None  # from x to u
    solution: Array
    failed: Array  # (..., 1, 1) members without a minimum, whose equations are 0 = 0
    inverse_hessian: Array = None


def attach(
    backend: Backend, options: CurveOptions, arrays: CurveArrays, found: Estimates
) -> Estimates:
    """The same estimates, now with derivatives in x, y, the weights and the bounds.

    Those of the errors are NaN, and so are those of a parameter that the data does not determine.
    """
    if isinstance(options.function, PlainFunction):
        raise TypeError(f"a fit is differentiable only if its model is written in {backend.name}.")
    arrays = tree_map(backend.adopt, arrays._replace(start=None))
    own, reported = backend.call(_tangents, (arrays, found), options)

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
    unknown = backend.cast(unknown, reported.dtype)
    reported = backend.xp.where(failed | found.aliased, unknown, reported)
    whitener, evidence = backend.autodiff.nan_derivative((found.whitener, found.evidence), arrays)
    return found._replace(
        coef=found.coef + reported,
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


def _tangents(
    backend: Backend, parts: tuple[CurveArrays, Estimates], options: CurveOptions
) -> tuple[Array, Array]:
    """Zeros with the derivatives of the parameters as fitted, and as reported."""
    xp, (arrays, found) = backend.xp, parts
    failed = ~found.converged[..., None, None]
    fitted = found.basis_state, found.line()[2]
    scaling, solution = tree_map(lambda array: xp.where(failed, 1.0, array), fitted)
    data = _Data(arrays, scaling, solution, failed)
    inverse = _inverse_hessian(backend, options, tree_map(backend.autodiff.detach, data))

    equations = partial(_equations, backend, options)
    own = reported = differentiable(
        backend, equations, solution, data._replace(inverse_hessian=inverse)
    )
    if scaling is not None:
        assert isinstance(options.function, NamedCurve)
        reported = params_for_x(backend, options.function, own, scaling)[0]
    own, reported = (backend.autodiff.derivative_only(each[..., 0]) for each in (own, reported))
    return own, backend.cast(reported, found.coef.dtype)


def _equations(backend: Backend, options: CurveOptions, data: _Data) -> Equations:
    """A parameter on its bound moves with the bound, and Newton's step moves the others."""
    held, bound = _held(backend, data)

    def condition(params: Array) -> Array:
        return _gradient(backend, options, data, backend.xp.where(held, bound, params))

    def step(params: Array, gradient: Array) -> Array:
        change = backend.linalg.matmul(data.inverse_hessian, gradient)
        return backend.xp.where(held, bound, params) - change

    return Equations(condition, step)


def _gradient(backend: Backend, options: CurveOptions, data: _Data, params: Array) -> Array:
    """∂L/∂θ"""
    xp, (x, y, weights) = backend.xp, _counted_points(backend, options, data)

    def loss(params: Array) -> Array:
        residuals = y - options.function.values(backend, x, params[..., 0])
        residuals = xp.where(weights == 0, 0.0, residuals)
        return xp.sum(weights * residuals * residuals) / 2

    return xp.where(data.failed, 0.0, backend.autodiff.gradient(loss)(params))


def _inverse_hessian(backend: Backend, options: CurveOptions, data: _Data) -> Array:
    """The pseudo-inverse of ∂²L/∂θ², in the free parameters, from that with a unit diagonal."""
    xp, count = backend.xp, data.solution.shape[-2]

    def slope(j: int, params: Array) -> Array:
        return xp.sum(_gradient(backend, options, data, params)[..., j, :])

    columns = [backend.autodiff.gradient(partial(slope, j))(data.solution) for j in range(count)]
    hessian = backend.finite(xp.concat(columns, axis=-1))
    held, _ = _held(backend, data)
    scale = xp.where(held.mT, 0.0, nonzero(xp, xp.abs(diagonal(xp, hessian))) ** -0.5)
    U, values, Vt = backend.linalg.svd(hessian * scale * scale.mT)
    inverses = xp.where(values > 16 * options.working.eps, 1 / values, 0.0)[..., None, :]
    return backend.linalg.matmul(Vt.mT * inverses, U.mT) * scale * scale.mT


def _counted_points(
    backend: Backend, options: CurveOptions, data: _Data
) -> tuple[Array, Array, Array]:
    """Each member's x, y and weights, such that no NaN in a row without weight reaches a slope."""
    xp, (x, y, given, *_) = backend.xp, data.arrays
    dtype, batch = data.solution.dtype, data.solution.shape[:-2]
    y = xp.broadcast_to(backend.cast(y, dtype), (*batch, y.shape[-1]))
    given = None if given is None else xp.broadcast_to(given, y.shape)[..., None]
    weights = counted_weights(backend, x, y[..., None], given, options)
    weights = xp.ones_like(y) if weights is None else backend.cast(weights[..., 0], dtype)
    weights = xp.where(data.failed[..., 0], 0.0, weights)

    x = xp.broadcast_to(x, (*batch, *x.shape[-options.function.x_axes :]))
    x = backend.cast(x, dtype) if data.scaling is None else to_u(backend, x, data.scaling)
    if x.shape == y.shape:  # a row that does not count takes the x of one that does
        heaviest = xp.take_along_axis(x, xp.argmax(weights, axis=-1, keepdims=True), axis=-1)
        x = xp.where(weights == 0, backend.autodiff.detach(heaviest), x)
    return x, y, weights


def _held(backend: Backend, data: _Data) -> tuple[Array, Array]:
    """Flags for the parameters that lie on a bound, and that bound."""
    xp, solution, bounds = backend.xp, data.solution, data.arrays.bounds
    if bounds is None:
        return xp.zeros_like(solution, dtype=xp.bool), solution
    low, high = (backend.cast(bound[..., None], solution.dtype) for bound in bounds)
    return (solution <= low) | (solution >= high), xp.where(solution <= low, low, high)
