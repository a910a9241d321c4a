"""Confidence and prediction intervals, in the rows' own library."""

from functools import partial
from typing import Any

from arrayfit.backends import NUMPY, Array, Backend, backend_of, is_chunked, tree_map
from arrayfit.design.model import Model
from arrayfit.design.reading import read_row_weights
from arrayfit.inference.distributions import check_interval, t_quantile_on_device
from arrayfit.inference.limits import NEEDS_WEIGHTS, limits
from arrayfit.inputs.arrays import numeric_array
from arrayfit.results.estimates import Estimates
from arrayfit.results.prediction import (
    Request,
    of_own_member,
    prepare,
    require_single_fit,
    with_variance,
)


def obstacle_to_inference(estimates: Estimates, model: Model) -> str | None:
    if estimates.evidence is None:
        return (
            "needs the factor of all rows, which the gradient solver does not keep. Fit with "
            "solver='auto', and without a loss of your own."
        )
    if model.penalty is not None:
        return "would mislead, since a penalty or a constraint biases the fit. Fit without it."
    return "needs more rows than the fit has parameters." if estimates.whitener is None else None


def require_inference(estimates: Estimates, model: Model, wanted: str) -> None:
    if obstacle := obstacle_to_inference(estimates, model):
        raise ValueError(f"{wanted} {obstacle}")


def require_least_squares(estimates: Estimates, model: Model, wanted: str) -> None:
    require_inference(estimates, model, wanted)
    if model.robust_loss:
        raise ValueError(
            f"{wanted} is for least squares, not a robust fit. See fit.robust_weights."
        )


def had_weights(estimates: Estimates) -> bool:
    """Whether the fit is known to have been weighted. A trace hides that."""
    backend, evidence = backend_of(estimates.coef), estimates.evidence
    if evidence is None:
        return False
    sums = [
        array if backend.is_concrete(array) else backend.autodiff.detach(array)
        for array in (estimates.n_obs, evidence.root_weight, evidence.log_weights)
    ]
    return all(map(backend.is_concrete, sums)) and bool(
        _is_weighted(NUMPY, *map(backend.to_host, sums))
    )


def _is_weighted(backend: Backend, n_obs: Array, root_weight: Array, log_weights: Array) -> Array:
    """Whether any row that counted, of any member, had a weight other than 1.

    All are 1 just if both their geometric and their arithmetic mean are.
    """
    xp, count = backend.xp, backend.cast(n_obs[..., None, None], root_weight.dtype)
    root_count, eps = xp.sqrt(count), float(xp.finfo(root_weight.dtype).eps)
    uneven = xp.abs(root_weight - root_count) > root_count * eps**0.5
    return xp.any((uneven | (xp.abs(log_weights) > 0)) & (count > 0))


def interval(
    estimates: Estimates,
    model: Model,
    X: Array,
    members: Any,
    kind: str,
    level: float,
    weights: Any,
) -> tuple[Array, Array]:
    check_interval(kind, level)
    require_inference(estimates, model, "an interval")
    if kind == "prediction" and weights is None and had_weights(estimates):
        raise ValueError(NEEDS_WEIGHTS)
    if is_chunked(X):
        require_single_fit(estimates, X, model)
        weights = None if weights is None else numeric_array(weights, "weights")
        of_chunk, beside = partial(_one_end, estimates, model, kind, level), {"weights": weights}
        if weights is None or weights.ndim == 0:
            of_chunk, beside = partial(of_chunk, weights=weights), {}
        lower, upper = (
            backend_of(X).blocks.map_chunks(partial(of_chunk, e), X, **beside) for e in (0, 1)
        )
        return lower, upper
    backend, X, members, request = prepare(estimates, model, X, members)
    arrays = X, members, estimates, read_row_weights(weights, X)
    eps = backend_of(estimates.coef).precision_of(estimates.coef).eps
    request = request._replace(differentiated=backend.autodiff.is_differentiated(X))
    return backend.call(_interval, arrays, (request, kind, float(level), eps))


def _one_end(
    estimates: Estimates, model: Model, kind: str, level: float, end: int, X: Array, weights: Any
) -> Array:
    return interval(estimates, model, X, None, kind, level, weights)[end]


def _interval(
    backend: Backend, arrays: tuple[Any, ...], static: tuple[Request, str, float, float]
) -> tuple[Array, Array]:
    xp, (X, members, estimates, weights), (request, kind, level, eps) = backend.xp, arrays, static
    fitted, _, variance = with_variance(backend, X, members, estimates, request)
    for_rows = partial(of_own_member, backend, members, fitted.dtype)

    df, evidence = estimates.df_residual(backend), estimates.evidence
    noise, new_row = for_rows(estimates.noise(backend, eps)), None
    if kind == "prediction":
        new_row = noise * for_rows(evidence.root_weight) / xp.sqrt(for_rows(df))
        if weights is None:  # under a trace, nothing could ask for them
            sums = estimates.n_obs, evidence.root_weight, evidence.log_weights
            new_row = xp.where(_is_weighted(backend, *sums), xp.nan, new_row)
    if evidence.n_clusters is not None:
        df = evidence.n_clusters - 1
    quantile = for_rows(t_quantile_on_device(backend, level, df))
    ends = limits(backend, fitted, noise * xp.sqrt(variance), new_row, weights, quantile)
    dtype, targets = request.precision.dtype(backend), 0 if estimates.one_target else slice(None)
    return tree_map(lambda end: backend.cast(end[..., targets], dtype), ends)
