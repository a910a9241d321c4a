"""The triangular factor of the rows, by Householder QR of blocks merged in a tree."""

from functools import partial, reduce
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.linalg.arithmetic import column_norms, safe_column_norms
from arrayfit.linalg.problem import Problem

_SHORTEST_RUN = 256


class Factor(NamedTuple):
    """`R` and `QᵀY` of a design `QR`. They stand for all its rows in a least-squares problem."""

    R: Array  # (..., m, p)
    projected: Array  # (..., m, k)
    residual: Array  # (..., 1, k) the norm of what is left of each target

    def centred(self) -> "Factor":
        """Factoring a constant first centres the other columns: their factor."""
        return Factor(self.R[..., 1:, 1:], self.projected[..., 1:, :], self.residual)


def factor_rows(problem: Problem, rotation: Array | None = None) -> Factor:
    """The factor of the centred columns, or of those columns times `rotation`.

    It includes the rows of a ridge penalty, unless the data is wide.
    """
    backend = problem.backend
    factor = _factor_with_constant(problem, rotation)
    factor = factor.centred() if problem.intercept else factor
    if problem.penalty is None or problem.is_wide:
        return factor
    columns = backend.eye(problem.p, factor.R.dtype) if rotation is None else rotation
    added = problem.penalty.diagonal(backend, problem.scales[0]).mT * columns
    return merge_factors(backend, factor, without_targets(backend.xp, added, factor))


def lasting_factor(problem: Problem, mean: Array) -> tuple[Array, Factor]:
    """The means and the factor of the centred columns, for rows that will not be read again."""
    if problem.is_wide and problem.intercept:
        return mean, _centred_rows(problem)
    factor = _factor_with_constant(problem, in_runs=True)
    if not problem.intercept:
        return mean, factor
    totals = problem.backend.xp.concat(
        [factor.R[..., :1, 1:], factor.projected[..., :1, :]], axis=-1
    )
    return totals / factor.R[..., :1, :1], factor.centred()


def _centred_rows(problem: Problem) -> Factor:
    """Wide rows are their own factor, once a Householder reflection has taken out the constant."""
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    block = backend.blocks.map_rows(problem.joined_block, problem.arrays, problem.n)
    if problem.n == 1:
        block = xp.concat([block, xp.zeros_like(block)], axis=-2)
    constant, values = block[..., :1], block[..., 1:]
    length = column_norms(xp, constant)
    along = backend.linalg.matmul(constant.mT, values) / length + values[..., :1, :]
    centred = values[..., 1:, :] - constant[..., 1:, :] * (along / (length + constant[..., :1, :]))
    return Factor(centred[..., :p], centred[..., p:], xp.zeros_like(along[..., p:]))


def _factor_with_constant(
    problem: Problem, rotation: Array | None = None, *, in_runs: bool = False
) -> Factor:
    """The factor of the constant, if there is an intercept, and the shifted columns.

    Repeated values bias the rounding of a long QR. Short runs avoid that, for a factor that
    cannot be checked against the rows later.
    """
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    lead = int(problem.intercept)
    width = lead + (p if rotation is None else rotation.shape[-1])
    height = max(min(problem.n, width), lead + 1)
    of_block = _triangularise_in_runs if in_runs else triangularise

    def factor_block(block: Array) -> Factor:
        if rotation is not None:
            rotated = backend.linalg.matmul(block[..., 1 : 1 + p], problem.narrow(rotation))
            block = xp.concat([block[..., :1], rotated, block[..., 1 + p :]], axis=-1)
        return of_block(backend, block[..., -(width + problem.k) :], width, height)

    if problem.n <= width:  # the factors of parts would not merge into as few rows
        return factor_block(
            backend.blocks.map_rows(problem.joined_block, problem.arrays, problem.n)
        )
    merge = partial(merge_factors, backend)
    return problem.reduce(factor_block, merge, joined=True, fewest_rows=8 * width)


def without_targets(xp: Any, R: Array, like: Factor) -> Factor:
    """Rows whose targets are zero."""
    return Factor(R, xp.zeros_like(like.projected), xp.zeros_like(like.residual))


def merge_factors(backend: Backend, *factors: Factor, height: int | None = None) -> Factor:
    """The factor of several sets of rows, read in the same frame, from the factor of each."""
    xp, first = backend.xp, factors[0].R
    stacked = xp.concat([xp.concat(factor[:2], axis=-1) for factor in factors], axis=-2)
    merged = triangularise(backend, stacked, first.shape[-1], height or first.shape[-2])
    return merged._replace(residual=reduce(xp.hypot, (f.residual for f in (merged, *factors))))


def _triangularise_in_runs(backend: Backend, matrix: Array, width: int, height: int) -> Factor:
    xp = backend.xp
    *batch, rows, columns = matrix.shape
    run = max(_SHORTEST_RUN, 8 * width)
    if rows < 2 * run:
        return triangularise(backend, matrix, width, height)
    whole = rows - rows % run
    runs = xp.reshape(matrix[..., :whole, :], (*batch, rows // run, run, columns))
    parts = triangularise(backend, runs, width, width)
    stacked = xp.reshape(xp.concat(parts[:2], axis=-1), (*batch, -1, columns))
    if whole < rows:
        stacked = xp.concat([stacked, matrix[..., whole:, :]], axis=-2)
    factor = _triangularise_in_runs(backend, stacked, width, height)
    residual = safe_column_norms(xp, parts.residual[..., 0, :])
    return factor._replace(residual=xp.hypot(factor.residual, residual))


def triangularise(backend: Backend, matrix: Array, width: int, height: int) -> Factor:
    """The factor of `[design | targets]`, whose design has `width` columns."""
    xp = backend.xp
    *batch, rows, columns = matrix.shape
    if rows <= height:
        padding = backend.full((*batch, height + 1 - rows, columns), 0, matrix.dtype)
        matrix = xp.concat([matrix, padding], axis=-2)
    if columns <= 2 * width:  # few targets: cheaper to carry them along than to form Q
        whole = backend.linalg.triangular_factor(matrix)
        R, projected, left = whole[..., :width], whole[..., width:], whole[..., height:, width:]
    else:
        Q, R = backend.linalg.orthogonal_factors(matrix[..., :width])
        projected = backend.linalg.cross(Q, matrix[..., width:])
        left = matrix[..., width:] - backend.linalg.matmul(Q, backend.cast(projected, Q.dtype))
    parts = R[..., :height, :], projected[..., :height, :], safe_column_norms(xp, left)
    return Factor(*(backend.cast(part, backend.highest) for part in parts))
