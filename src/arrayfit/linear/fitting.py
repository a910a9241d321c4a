"""`fit` and `lstsq`: check the arguments, estimate inside a backend call, and report any trouble.

The arithmetic of a plain fit is in `linalg.moments.measure` and `linalg.normal.solve`.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend, backend_of, graph_break, is_chunked
from arrayfit.design.reading import read_numbers
from arrayfit.design.tables import is_series, is_table, require_same_order
from arrayfit.estimators.base import RowEstimator
from arrayfit.estimators.descent.settings import GradientDescent
from arrayfit.estimators.penalties import Penalty
from arrayfit.inputs.arrays import numeric_array
from arrayfit.inputs.limits import require_few_enough_columns
from arrayfit.linalg.problem import Arrays
from arrayfit.linear.arguments import Arguments, read_arguments
from arrayfit.linear.differentiation import Anchor, attach, estimate_and_anchor
from arrayfit.linear.estimation import as_matrices, estimate_from_rows
from arrayfit.linear.from_summary import estimate_by_summarising
from arrayfit.linear.keywords import BasisOption, Covariance, Loss, Missing, SolverName
from arrayfit.linear.options import Options
from arrayfit.linear.reporting import RankWarning, report
from arrayfit.linear.streams.accumulator import Accumulator
from arrayfit.linear.streams.fitting import read_streamed_arguments
from arrayfit.results.estimates import Estimates
from arrayfit.results.fit import Fit

_NO_ESTIMATES = Estimates._make([None] * len(Estimates._fields))


@graph_break
def fit(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    solver: SolverName | GradientDescent = "auto",
    missing: Missing = "raise",
    names: Sequence[str] | None = None,
    basis: BasisOption | None = None,
    penalty: Penalty | None = None,
    positive: bool = False,
    loss: Loss | None = None,
    cov: Covariance = "classical",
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

    Returns:
        The `Fit`, whose arrays are in X's library, on its device and of its floating dtype.

    Example:
        >>> import arrayfit as af
        >>> fit = af.fit([[0, 1], [1, 0], [2, 2], [3, 1]], [4, 3, 11, 10])
        >>> fit.coef.round(6), float(fit.intercept.round(6))
        (array([2., 3.]), 1.0)
        >>> fit.predict([[10, 10]]).round(6)
        array([51.])
    """
    options: dict[str, Any] = dict(
        intercept=intercept, solver=solver, names=names, penalty=penalty, positive=positive
    )
    on_rows: dict[str, Any] = dict(loss=loss, cov=cov, clusters=clusters)
    if is_chunked(X):  # a Dask array is read once, as a stream
        require_same_order(y=y, weights=weights)
        y = numeric_array(y, "y")  # the options are checked before the source is computed
        columns = X.shape[-1] if X.ndim > 1 else 1
        read_streamed_arguments(columns, y.shape[1:2], **options, **on_rows)
        require_few_enough_columns(columns)
        return Accumulator(basis, missing=missing).update(X, y, weights).fit(**options)
    arguments = read_arguments(
        X, y, weights=weights, missing=missing, basis=basis, **options, **on_rows
    )
    return Fit(estimates_for(arguments, report), arguments.model)


@graph_break
def lstsq(A: Any, b: Any) -> Array:
    """Solve `A @ x ≈ b` by least squares, for any rank and shape.

    Args:
        A: (..., n, p).
        b: (..., n), or (..., n, k) for k right-hand sides.

    Returns:
        The shortest x among those that minimise `‖A @ x - b‖`: (..., p), or (..., p, k).

    Example:
        >>> import arrayfit as af
        >>> af.lstsq([[1, 1], [1, 1]], [1, 3]).round(6)
        array([1., 1.])
    """
    if is_chunked(A):
        with warnings.catch_warnings(action="ignore", category=RankWarning):
            return fit(A, b, intercept=False).coef
    if is_table(b) or is_series(b):  # without its name, so that it takes no column out of A
        require_same_order(A=A, b=b)
        b = read_numbers(b, "b", None)[0]
    arguments = read_arguments(A, b, intercept=False, labels=("A", "b"))
    demand = arguments.options.demand._replace(factor_error=math.inf)  # no standard errors
    options = arguments.options._replace(coef_only=True, demand=demand)
    return estimates_for(
        arguments._replace(options=options), partial(report, warn_of_rank=False)
    ).coef


def estimates_for(
    arguments: Arguments, on_trouble: Callable[[Arguments, Estimates], None] | None
) -> Estimates:
    """The estimates, with their derivatives if the arrays are being differentiated.

    Most fits take `plain`. A differentiated one takes `anchored`, which also keeps the Jacobian at
    the solution, and then `attached`, which adds the derivatives.

    `on_trouble` sees estimates whose status is not OK, while their values can still be read.
    """
    backend, options = arguments.backend, arguments.options
    compiled = options.estimator.compiled

    def checked(arrays: Arrays, estimates: Estimates) -> Estimates:
        status = estimates.status
        if status is None or not backend.is_concrete(status):  # `coef` alone, or under a trace
            return estimates
        if on_trouble is not None and np.count_nonzero(backend.to_host(status)):
            on_trouble(arguments._replace(arrays=arrays), estimates)
        return estimates if estimates.history is None else _without_unused_history(estimates)

    def plain(arrays: Arrays) -> Estimates:
        return checked(arrays, backend.call_detached(_estimate, arrays, options, compiled))

    def anchored(arrays: Arrays) -> tuple[Estimates, Anchor]:
        estimates, anchor = backend.call_detached(estimate_and_anchor, arrays, options, compiled)
        return checked(arrays, estimates), anchor

    attached = partial(attach, backend, options)
    return backend.autodiff.call_with_rule(plain, anchored, attached, arguments.arrays)


def _estimate(backend: Backend, arrays: Arrays, options: Options) -> Estimates:
    """Inside a backend call. A batch is solved a part at a time, where that is quicker."""
    on_rows = isinstance(options.estimator, RowEstimator)
    estimate = estimate_from_rows if on_rows else estimate_by_summarising

    def of_members(members: Arrays) -> Estimates:
        return estimate(backend, options, members)[0]

    matrices, dropped = as_matrices(backend, arrays, options)
    if options.estimator.compiled:
        found = backend.blocks.map_members(of_members, matrices)
    else:
        found = of_members(matrices)
    if options.coef_only and not backend.flow.possibly(~found.converged):
        return _NO_ESTIMATES._replace(coef=found.coef)  # each array costs a call to hand back
    return found if dropped is None else found._replace(n_dropped=dropped)


def _without_unused_history(estimates: Estimates) -> Estimates:
    """Cut on the host, since slicing a JAX array compiles for each new length."""
    backend = backend_of(estimates.history)
    steps = int(backend.to_host(estimates.n_iter).max())
    history = backend.to_host(estimates.history)[..., : steps + 1].copy()
    return estimates._replace(history=backend.from_host(history))
