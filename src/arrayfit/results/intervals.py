"""Confidence and prediction limits, in the rows' own library, and which fits have them."""

from functools import partial
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.design.model import Model
from arrayfit.inference.distributions import t_quantile_on_device
from arrayfit.results.estimates import Estimates
from arrayfit.results.evaluator import Evaluator, of_own_member

NEEDS_WEIGHTS = (
    "the fit was weighted, so a new value's variance is sigma² / weight, and a prediction "
    "interval needs the new rows' weights. Pass weights=, on the scale of the fit's: one "
    "for each row, or one number for all."
)


class IntervalOptions(NamedTuple):
    evaluator: Evaluator
    kind: str
    level: float
    eps: float  # of the fit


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


def is_weighted(backend: Backend, n_obs: Array, root_weight: Array, log_weights: Array) -> Array:
    """Whether any row that counted, of any member, had a weight other than 1.

    All are 1 just if both their geometric and their arithmetic mean are.
    """
    xp, count = backend.xp, backend.cast(n_obs[..., None, None], root_weight.dtype)
    root_count, eps = xp.sqrt(count), float(xp.finfo(root_weight.dtype).eps)
    uneven = xp.abs(root_weight - root_count) > root_count * eps**0.5
    return xp.any((uneven | (xp.abs(log_weights) > 0)) & (count > 0))


def limits(
    backend: Backend, arrays: tuple[Any, ...], options: IntervalOptions
) -> tuple[Array, Array]:
    """`fitted ∓ t · error`. A new value's error also has its own variance, `sigma² / weight`."""
    xp, evaluator = backend.xp, options.evaluator
    X, members, estimates, weights = arrays
    fitted, relative_error = evaluator.with_errors(backend, X, members, estimates)
    for_rows = partial(of_own_member, backend, members, fitted.dtype)

    evidence, df = estimates.evidence, estimates.df(backend)
    t_df = df if evidence.n_clusters is None else evidence.n_clusters - 1
    t = for_rows(t_quantile_on_device(backend, options.level, t_df))
    t_noise = t * for_rows(estimates.noise(backend, options.eps))
    half = t_noise * relative_error
    if options.kind == "prediction":
        t_sigma = t_noise * for_rows(evidence.root_weight) / xp.sqrt(for_rows(df))
        if weights is None:  # under a trace, nothing could ask for them
            sums = estimates.n_obs, evidence.root_weight, evidence.log_weights
            t_sigma = xp.where(is_weighted(backend, *sums), xp.nan, t_sigma)
        else:
            t_sigma = t_sigma / xp.sqrt(backend.cast(weights[..., None], t_sigma.dtype))
        half = xp.hypot(half, t_sigma)

    dtype = evaluator.precision.dtype(backend)
    targets = 0 if estimates.one_target else slice(None)
    lower, upper = fitted - half, fitted + half
    return backend.cast(lower[..., targets], dtype), backend.cast(upper[..., targets], dtype)
