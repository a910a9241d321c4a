"""`fit` and `lstsq`."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from arrayfit.backends import Array, backend_of, graph_break, is_chunked
from arrayfit.design.reading import read_numbers
from arrayfit.design.tables import is_series, is_table, require_same_order
from arrayfit.estimators.descent.settings import GradientDescent
from arrayfit.estimators.penalties import Penalty
from arrayfit.estimators.robust import RobustLoss
from arrayfit.inputs.arrays import numeric_array
from arrayfit.inputs.limits import require_few_enough_columns
from arrayfit.linalg.problem import Arrays
from arrayfit.linear.arguments import Arguments, read_arguments
from arrayfit.linear.differentiation import Anchor, attach, estimate_and_anchor
from arrayfit.linear.reporting import RankWarning, report
from arrayfit.linear.routes import estimate
from arrayfit.linear.streams.accumulator import Accumulator
from arrayfit.linear.streams.fitting import read_streamed_arguments
from arrayfit.results.estimates import Estimates
from arrayfit.results.fit import Fit


@graph_break
def fit(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    solver: str | GradientDescent = "auto",
    missing: str = "raise",
    names: Sequence[str] | None = None,
    basis: Any = None,
    penalty: Penalty | None = None,
    positive: bool = False,
    loss: RobustLoss | Callable[[Any, Any], Any] | None = None,
    cov: str = "classical",
    clusters: Any = None,
) -> Fit:
    """Fit `y ≈ intercept + X @ coef` by least squares, in X's own library and on its device.

    Args:
        X: (..., n, p). A 1-D X is one column, and leading axes are independent fits.
            Or a table, in which case y, weights and clusters may name its columns.
        y: (..., n), or (..., n, k) for k targets.
        intercept: whether to fit a constant.
        weights: (..., n), multiplying the squared residuals. Zero removes a row.
        solver: "normal" (Cholesky, refined), "lstsq" (QR), "auto" (the first where it is
            accurate, otherwise the second), "gradient", or a `GradientDescent`.
        missing: "raise" on a NaN, or "drop" each row that holds one.
        names: the columns' names, for `Fit.names` and for messages.
        basis: `Polynomial`, `Fourier`, `Spline`, or a list or dict of functions of X.
        penalty: `Ridge`, `Lasso` or `ElasticNet`.
        positive: whether to keep `coef` at zero or above.
        loss: in place of the squared error, `Huber()` or `Bisquare()`. Or a JAX function of one
            row's `(prediction, target)`, for the gradient solver, which "auto" then means.
        cov: for standard errors: "classical", "HC0" to "HC3", or "cluster".
        clusters: (..., n), the label of each row's cluster.
    """
    options: dict[str, Any] = dict(
        intercept=intercept, solver=solver, names=names, penalty=penalty, positive=positive
    )
    if is_chunked(X):
        if cov != "classical" or clusters is not None:
            raise ValueError(
                f"cov={cov!r} and clusters= need the rows twice, and a Dask array is read once."
            )
        require_same_order(y=y, weights=weights)
        y = numeric_array(y, "y")  # the options are checked before the source is computed
        read_streamed_arguments(
            X.shape[-1] if X.ndim > 1 else 1, y.shape[1:2], loss=loss, **options
        )
        require_few_enough_columns(X.shape[-1] if X.ndim > 1 else 1)
        return Accumulator(basis, missing=missing).update(X, y, weights).fit(**options)
    options |= dict(missing=missing, basis=basis, loss=loss, cov=cov, clusters=clusters)
    return fit_arguments(read_arguments(X, y, weights=weights, **options))


def fit_arguments(arguments: Arguments) -> Fit:
    return Fit(estimates_for(arguments, report), arguments.model)


@graph_break
def lstsq(A: Any, b: Any) -> Array:
    """The shortest x among those that minimise `‖A @ x - b‖`, for any rank and shape.

    A is (..., n, p) and b is (..., n) or (..., n, k), so x is (..., p) or (..., p, k).
    """
    if is_chunked(A):
        with warnings.catch_warnings(action="ignore", category=RankWarning):
            return fit(A, b, intercept=False).coef
    if is_table(b) or is_series(b):  # without its name, so that it takes no column out of A
        require_same_order(A=A, b=b)
        b = read_numbers(b, "b", None)[0]
    arguments = read_arguments(A, b, intercept=False, labels=("A", "b"))
    arguments = arguments._replace(options=arguments.options._replace(coef_only=True))

    def check(arguments: Arguments, estimates: Estimates) -> None:
        if estimates.status is not None:
            report(arguments, estimates, warn_of_rank=False)

    return estimates_for(arguments, check).coef


def estimates_for(arguments: Arguments, check: Callable[[Arguments, Estimates], None]) -> Estimates:
    """The estimates. `check` sees them before derivatives are attached, while they may be read."""
    backend, options = arguments.backend, arguments.options

    def plain(arrays: Arrays) -> Estimates:
        estimates = backend.call_detached(estimate, arrays, options, options.closed_form)
        check(arguments._replace(arrays=arrays), estimates)
        return _without_unused_history(estimates)

    def anchored(arrays: Arrays) -> tuple[Estimates, Anchor]:
        result = backend.call_detached(estimate_and_anchor, arrays, options, options.closed_form)
        check(arguments._replace(arrays=arrays), result[0])
        return _without_unused_history(result[0]), result[1]

    attached = partial(attach, backend, options)
    return backend.autodiff.call_with_rule(plain, anchored, attached, arguments.arrays)


def _without_unused_history(estimates: Estimates) -> Estimates:
    if estimates.history is None:
        return estimates
    if not (backend := backend_of(estimates.history)).is_concrete(estimates.history):
        return estimates
    # On the host, since slicing a JAX array compiles for each new length.
    steps = int(backend.to_host(estimates.n_iter).max())
    history = backend.to_host(estimates.history)[..., : steps + 1].copy()
    return estimates._replace(history=backend.from_host(history))
