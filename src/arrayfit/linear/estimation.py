"""From arrays to the numbers of a fit, inside a backend call: nothing here can raise."""

from functools import reduce
from typing import NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.core.arithmetic import everywhere
from arrayfit.core.frames import frame_scales, open_rows
from arrayfit.core.moments import Moments
from arrayfit.core.ridge import smallest_alpha
from arrayfit.core.rows import Arrays, Rows, count_rows, without_missing
from arrayfit.core.solution import Solution, Status
from arrayfit.linear.problem import Options
from arrayfit.solvers import closed_form, gradient


class Estimates(NamedTuple):
    """The arrays of a fit, in the user's units and shapes. `k` is absent for a vector y."""

    coef: Array  # (..., p, k)
    intercept: Array  # (..., k)
    shift: Array  # (..., p)
    value_at_shift: Array  # (..., k)
    n_obs: Array  # (...)
    rank: Array  # (...)
    status: Array  # (...)
    converged: Array  # (...)
    solver: Array  # (...)
    n_iter: Array  # (...)
    history: Array | None  # (..., steps + 1)
    aliased: Array  # (..., p)
    factor: Array | None  # (..., p, p)
    condition: Array | None = None  # (...) where factors of unlike shapes could not be kept


_PER_TARGET = ("coef", "intercept", "value_at_shift")


def estimate(backend: Backend, arrays: Arrays, options: Options) -> Estimates:
    def estimate_members(members: Arrays) -> Estimates:
        return in_users_units(*solve(backend, members, options), options)

    matrices = as_matrices(backend, arrays, options)
    if options.closed_form:
        return backend.map_members(estimate_members, matrices)
    return estimate_members(matrices)


def as_matrices(backend: Backend, arrays: Arrays, options: Options) -> Arrays:
    """The arrays in the core's shapes, with a zero weight for each row that is dropped."""
    X, Y, weights, alpha = arrays
    X = X[..., None] if options.one_column else X
    Y = Y[..., None] if options.one_target else Y
    weights = None if weights is None else weights[..., None]
    if options.drop_missing:
        weights = without_missing(backend, X, Y, weights)
    return Arrays(X, Y, weights, alpha)


def solve(backend: Backend, matrices: Arrays, options: Options) -> tuple[Rows, Moments, Solution]:
    precision, intercept, solver = options.precision, options.intercept, options.solver
    if isinstance(solver, str):
        solver = "normal" if options.must_stream else solver
        return closed_form.solve(open_rows(backend, matrices, precision, intercept), solver)
    return gradient.solve(backend, matrices, precision, intercept, solver, options.loss)


def in_users_units(rows: Rows, moments: Moments, solution: Solution, options: Options) -> Estimates:
    backend, xp, (level, coef) = rows.backend, rows.backend.xp, solution.line
    shift, y_shift, scale = rows.frame
    if scale is not None:
        x_scale, y_scale = frame_scales(rows)
        level, coef = level / y_scale, coef * x_scale.mT / y_scale
    value = backend.cast(y_shift, backend.wide) + level
    intercept = value - backend.cast(shift, backend.wide) @ coef
    numbers = rows.narrow(xp.concat([intercept, value, coef], axis=-2))

    status, rank = solution.status, solution.rank
    usable = moments.valid & everywhere(xp, xp.isfinite(numbers))
    if backend.possibly(~usable | (status != 0) | (rank != rows.p)):
        status = _judge(rows, solution, moments.valid, usable)
        numbers = xp.where(status >= int(Status.REFUSED), xp.nan, numbers)
        rank = xp.where(status >= int(Status.REFUSED), -1, rank)
        rank = xp.where(rank < 0, -1, rank + int(rows.intercept))
    else:
        rank = rank + int(rows.intercept)

    targets = 0 if options.one_target else slice(None)
    n_iter = xp.zeros_like(rank) if solution.n_iter is None else solution.n_iter
    return Estimates(
        coef=numbers[..., 2:, targets],
        intercept=numbers[..., 0, targets],
        shift=shift[..., 0, :],
        value_at_shift=numbers[..., 1, targets],
        n_obs=count_rows(rows),
        rank=rank[..., 0, 0],
        status=status[..., 0, 0],
        converged=status[..., 0, 0] <= int(Status.RANK_DEFICIENT),
        solver=solution.solver[..., 0, 0],
        n_iter=n_iter[..., 0, 0],
        history=tree_map(lambda losses: rows.narrow(losses[..., 0, :]), solution.history),
        aliased=solution.aliased[..., 0, :],
        factor=tree_map(rows.narrow, solution.factor),
    )


def join_targets(backend: Backend, parts: list[Estimates]) -> Estimates:
    """One fit from those of the same X to several sets of targets. The worst status stands."""

    def worse(first: Estimates, second: Estimates) -> Estimates:
        return backend.select(second.status > first.status, second, first)

    shared = reduce(worse, (part._replace(**dict.fromkeys(_PER_TARGET)) for part in parts))
    joined = {
        name: backend.xp.concat([getattr(part, name) for part in parts], axis=-1)
        for name in _PER_TARGET
    }
    return shared._replace(**joined)


def _judge(rows: Rows, solution: Solution, valid: Array, finite: Array) -> Array:
    """The solver's status, with what only the input and the result can tell."""
    xp, status, rank = rows.backend.xp, solution.status, solution.rank
    solved = status == int(Status.OK)
    deficient = ((rank >= 0) & (rank < rows.p)) | xp.any(solution.aliased, axis=-1, keepdims=True)
    if rows.alpha is not None:
        deficient = deficient & (smallest_alpha(rows) == 0)
    status = xp.where(solved & deficient, int(Status.RANK_DEFICIENT), status)
    status = xp.where(solved & ~finite, int(Status.OVERFLOW), status)
    return xp.where(valid, status, int(Status.INVALID_INPUT))
