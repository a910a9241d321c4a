"""The normal equations for wide data, through its n × n side.

The shortest solution is `Aᵀλ` with `A Aᵀ λ = y`, where A is the centred design in the user's
units.
"""

from functools import partial

from arrayfit.backends import Array
from arrayfit.core.arithmetic import add_trees, column_norms, diagonal, nonzero
from arrayfit.core.frames import frame_scales
from arrayfit.core.moments import Moments
from arrayfit.core.rank import grains
from arrayfit.core.refinement import (
    Correction,
    Line,
    against_design,
    refine,
    residuals,
    through_means,
)
from arrayfit.core.rows import Rows, block_rows
from arrayfit.core.solution import Solution, Solver, Status
from arrayfit.solvers.normal import invert_gram


def solve(rows: Rows, moments: Moments) -> Solution:
    """The shortest exact fit, or REFUSED unless the rows are clearly independent."""
    backend, xp, p, eps = rows.backend, rows.backend.xp, rows.p, rows.precision.eps
    x_scale, _ = frame_scales(rows)
    largest = xp.max(moments.norm[..., :p] / x_scale, axis=-1, keepdims=True)
    units = xp.where(moments.norm[..., :p] == 0, 0.0, 1 / (x_scale * largest))  # frame to A
    root = _root_weights(rows)
    kernel, row_norm = _unit_kernel(rows, root, units * x_scale)
    gram = invert_gram(rows, kernel)

    inflation = xp.where(root == 0, 0.0, diagonal(xp, gram.inverse).mT / row_norm**2)
    shortest = xp.sum(inflation, axis=-2, keepdims=True) ** -0.5
    coarsest = xp.max(grains(rows, moments, p**0.5) * units, axis=-1, keepdims=True)
    independent = gram.usable & moments.near_mean & (shortest > 2 * eps * coarsest)

    y_norm = nonzero(xp, moments.norm[..., p:])
    mean = moments.mean[..., :p].mT

    def improve(line: Line) -> Correction:
        line = Line(*(backend.cast(rows.narrow(part), backend.wide) for part in line))
        residual = backend.cast(rows.map(residuals(rows, line)), backend.wide)
        drift = root.mT @ residual / moments.weight * float(rows.intercept)
        dual = gram.inverse @ ((residual - root * drift) / y_norm / row_norm) / row_norm
        total, products = rows.reduce(partial(against_design, backend), beside=(rows.narrow(dual),))
        step = (products - mean * total) * units.mT
        change = step * units.mT * y_norm
        line = Line(line.level + drift - mean.mT @ change, line.coef + change)
        length = column_norms(xp, line.coef / y_norm / nonzero(xp, units.mT))
        size = column_norms(xp, step) / nonzero(xp, length)
        return Correction(line, size, xp.ones_like(size) * eps * xp.sqrt(gram.size))

    zero = through_means(moments, xp.zeros_like(mean * y_norm))
    start = Correction(zero, xp.ones_like(y_norm), xp.zeros_like(y_norm))
    line, settled = refine(rows, start, improve, gram.rate, independent)
    count = xp.sum(backend.cast(root != 0, backend.integer), axis=-2, keepdims=True)
    return Solution(
        line,
        status=backend.cast(~settled, backend.integer) * int(Status.REFUSED),
        solver=backend.full(settled.shape, int(Solver.NORMAL), backend.integer),
        rank=count - int(rows.intercept),
        aliased=backend.full(units.shape, True, xp.bool),
        factor=None,
    )


def _root_weights(rows: Rows) -> Array:
    backend = rows.backend
    if rows.weights is None:
        return backend.full((*rows.X.shape[:-1], 1), 1, backend.wide)
    return backend.cast(rows.root_weights(rows.weights.values), backend.wide)


def _unit_kernel(rows: Rows, root: Array, factors: Array) -> tuple[Array, Array]:
    """`A Aᵀ` over the norms of A's rows, made definite where it is null by design; those norms.

    A is the shifted columns times `factors`.
    """
    backend, xp = rows.backend, rows.backend.xp

    def sum_columns(columns: Array, shift: Array, factors: Array) -> Array:
        block = backend.subtract(columns, shift) * factors
        if rows.weights is not None:
            block = rows.weigh(block, rows.narrow(root.mT))
        return backend.cross(block, block)

    arrays = (rows.X.mT, rows.frame.x_shift.mT, rows.narrow(factors.mT))
    size = max(2 * rows.n, block_rows(backend, rows.X.mT))
    kernel = backend.reduce_rows(sum_columns, add_trees, arrays, size)
    row_norm = nonzero(xp, xp.sqrt(diagonal(xp, kernel).mT))

    if rows.intercept:  # centre what the shift left, then fill the null direction that this makes
        constant = root / column_norms(xp, root)
        kernel = kernel - constant @ (constant.mT @ kernel)
        kernel = kernel - (kernel @ constant) @ constant.mT
        null = root * row_norm / column_norms(xp, root * row_norm)
        kernel = kernel + (null * row_norm) @ (null * row_norm).mT
    removed = xp.where(root == 0, backend.eye(rows.n, kernel.dtype), 0.0)
    return kernel / (row_norm * row_norm.mT) + removed, row_norm
