"""Turning a fit's status into an error or a warning, where its values can be read."""

import sys
import traceback
import warnings
from collections.abc import Callable

import numpy as np

from arrayfit.backends import Array, backend_of
from arrayfit.design.planning import require_finite_functions
from arrayfit.inputs.arrays import member
from arrayfit.inputs.bad_values import ALL_ZERO_WEIGHTS, require_valid_rows
from arrayfit.linalg.solution import Solver, Status
from arrayfit.linear.arguments import Arguments
from arrayfit.results.estimates import Estimates

_MOST_NAMES = 8
_OWN_PACKAGES = ("arrayfit", "jax", "torch")


class RankWarning(UserWarning):
    """Some columns are linearly dependent, so their coefficients are not identified.

    Example:
        >>> import arrayfit as af
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     fit = af.fit([[0, 0], [1, 2], [2, 4], [3, 6]], [1, 3, 4, 7])
        >>> caught[0].category is af.RankWarning, fit.status
        (True, 'rank_deficient')
    """


class ConvergenceWarning(UserWarning):
    """A fit, or a member of a batch, did not reach the solution.

    Example:
        >>> import arrayfit as af
        >>> solver = af.GradientDescent(max_steps=1, precondition=False)
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     fit = af.fit([10.0, 11.0, 12.0], [1.0, 3.0, 4.0], solver=solver)
        >>> caught[0].category is af.ConvergenceWarning, fit.status
        (True, 'stopped_early')
    """


def report(
    arguments: Arguments,
    estimates: Estimates,
    *,
    warn_of_rank: bool = True,
    groups: np.ndarray | None = None,
) -> None:
    def explain(status: Status, index: tuple[int, ...]) -> str | None:
        if status == Status.INVALID_INPUT:
            raise_for_bad_values(arguments)
        is_quiet = status == Status.RANK_DEFICIENT and not warn_of_rank
        return None if is_quiet else _explain(status, arguments, estimates, index)

    announce(estimates.status, explain, groups)


def announce(
    codes: Array,
    explain: Callable[[Status, tuple[int, ...]], str | None],
    groups: np.ndarray | None = None,
) -> None:
    """Warn once for each kind of trouble, as `explain` words it for the first member that has it.

    A failure raises for a single fit, but only warns in a batch, whose other members are right.
    """
    backend = backend_of(codes)
    if not backend.is_concrete(codes) or not np.count_nonzero(codes := backend.to_host(codes)):
        return
    for status in map(Status, np.unique(codes[codes > 0])[::-1]):
        members = np.argwhere(codes == int(status))
        first = tuple(map(int, members[0]))
        if (message := explain(status, first)) is None:
            continue
        if first:
            others = f" (and {len(members) - 1} more)" if len(members) > 1 else ""
            who = member(first, "") if groups is None else f"group {groups.item(first)!r}"
            message = f"{who}{others}: {message}"
        elif status >= Status.REFUSED:
            raise ValueError(message)
        category = RankWarning if status == Status.RANK_DEFICIENT else ConvergenceWarning
        warnings.warn(message, category, stacklevel=users_stack_level())


def users_stack_level() -> int:
    """The level of the nearest caller that is neither arrayfit nor a transformation."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    return next((i for i, name in enumerate(packages, 1) if name not in _OWN_PACKAGES), 1)


def raise_for_bad_values(arguments: Arguments, first_row: int = 0) -> None:
    cure = None
    if not arguments.options.drop_missing:
        cure = "Remove or fill it" + (
            ", or pass missing='drop' to leave such rows out."
            if arguments.labels[0] == "X"
            else "."
        )
    (X, y, weights, *_), model, plan = arguments.arrays, arguments.model, arguments.options.plan
    names = model.given_names if plan is model.plan else model.names
    arrays = dict(zip(arguments.labels, (X, y), strict=True))
    require_valid_rows(arrays, weights, cure, first_row, names)
    require_finite_functions(plan, X, weights)


def _explain(
    status: Status, arguments: Arguments, estimates: Estimates, index: tuple[int, ...]
) -> str:
    def read(array: Array) -> np.ndarray:
        return backend_of(array).to_host(array[(*index, ...)])

    X, dtype = arguments.labels[0], arguments.options.precision.name
    if status == Status.RANK_DEFICIENT:
        return _explain_rank(
            arguments,
            read(estimates.aliased),
            int(read(estimates.rank)),
            int(read(estimates.n_obs)),
        )
    if status in (Status.STOPPED_EARLY, Status.DIVERGED):
        return arguments.options.estimator.explain(status, int(read(estimates.n_iter)), dtype)
    if status == Status.REFUSED and read(estimates.solver) == Solver.LSTSQ:
        return (
            f"the targets' alphas lie too far apart to share one factor of this {X} in {dtype}. "
            "Fit the targets with the smallest alphas apart from the others."
        )
    if status == Status.REFUSED and arguments.options.must_stream:
        return (
            f"{X} is wide and its rows are nearly dependent, so an exact fit would load it whole. "
            "Pass a stronger penalty=af.Ridge(alpha), drop repeated rows, or load it yourself."
        )
    if status == Status.REFUSED:
        return (
            f"solver='normal' cannot fit this {X} accurately in {dtype}: it is rank-deficient or "
            "too ill-conditioned for the normal equations. Use solver='lstsq' or 'auto'."
        )
    if status == Status.INVALID_INPUT and read(estimates.n_obs) == 0:
        if arguments.options.drop_missing:
            return "no rows are left: each has a missing value or a zero weight."
        return ALL_ZERO_WEIGHTS
    return explain_overflow(arguments)


def explain_overflow(arguments: Arguments) -> str:
    (X, y), dtype = arguments.labels, arguments.options.precision.name
    return (
        f"the values of {X} and {y}, or the coefficients between them, overflow {dtype}. "
        "Rescale the columns" + (", or use float64." if dtype == "float32" else ".")
    )


def _explain_rank(arguments: Arguments, aliased: np.ndarray, rank: int, rows: int) -> str:
    parameters = aliased.size + arguments.options.intercept
    if rows < parameters:
        cause = f"X has {rows} rows for {parameters} parameters"
        cure = "add rows or drop columns"
    elif arguments.model.plan is not None and arguments.model.plan.rewrites:
        cause = f"the polynomial has rank {rank} for {parameters} parameters"
        cure = "drop columns with too few distinct values"
    else:
        columns = np.flatnonzero(aliased)
        known = (
            arguments.model.names if arguments.model.given_names or arguments.model.plan else None
        )
        names = [repr(known[j]) if known else str(j) for j in columns[:_MOST_NAMES]]
        listed = ", ".join(names)
        if len(columns) > _MOST_NAMES:
            listed += f" and {len(columns) - _MOST_NAMES} more"
        cause = f"X has rank {rank} for {parameters} parameters: " if rank >= 0 else "in X, "
        if len(columns) == 1:
            cause += f"column {listed} is {'constant' if arguments.options.intercept else 'zero'}"
            cure = "drop that column"
        else:
            cause += f"columns {listed} are constant or linearly dependent"
            cure = f"drop {parameters - rank} of those columns" if rank >= 0 else "drop them"
    cure += ", or use a smaller basis" * (arguments.model.plan is not None)
    return (
        f"{cause}. The fitted values are right, but other coefficients would give them too. "
        f"To identify the coefficients, {cure}."
    )
