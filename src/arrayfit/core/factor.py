"""The triangular factor of the rows, by Householder QR of blocks merged in a tree."""

from functools import partial
from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.core.ridge import penalty_rows
from arrayfit.core.rows import Rows


class Factor(NamedTuple):
    """`R` and `QᵀY` of a design `QR`. They stand for all its rows in a least-squares problem."""

    R: Array  # (..., m, p)
    projected: Array  # (..., m, k)


def factor_rows(rows: Rows, rotation: Array | None = None) -> Factor:
    """The factor of the centred columns, or of those columns times `rotation`.

    It includes the rows of a ridge penalty, unless the data is wide.
    """
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    lead = int(rows.intercept)  # factoring the constant first centres the other columns
    width = lead + (p if rotation is None else rotation.shape[-1])
    height = max(min(rows.n, width), lead + 1)

    def factor_block(block: Array) -> Factor:
        if rotation is not None:
            rotated = backend.matmul(block[..., 1 : 1 + p], rows.narrow(rotation))
            block = xp.concat([block[..., :1], rotated, block[..., 1 + p :]], axis=-1)
        return _triangularise(backend, block[..., 1 - lead :], width, height)

    merge = partial(merge_factors, backend)
    R, projected = rows.reduce(factor_block, merge, joined=True, fewest_rows=8 * width)
    factor = Factor(R[..., lead:, lead:], projected[..., lead:, :])
    if rows.alpha is None or rows.is_wide:
        return factor
    columns = backend.eye(p, R.dtype) if rotation is None else rotation
    return merge(factor, Factor(penalty_rows(rows).mT * columns, xp.zeros_like(factor.projected)))


def merge_factors(backend: Backend, first: Factor, second: Factor) -> Factor:
    """The factor of two sets of rows, read in the same frame, from the factor of each."""
    xp = backend.xp
    stacked = xp.concat([xp.concat(first, axis=-1), xp.concat(second, axis=-1)], axis=-2)
    height, width = first.R.shape[-2:]
    return _triangularise(backend, stacked, width, height)


def _triangularise(backend: Backend, matrix: Array, width: int, height: int) -> Factor:
    """The factor of `[design | targets]`, whose design has `width` columns."""
    xp = backend.xp
    *batch, rows, columns = matrix.shape
    if rows < height:
        padding = backend.full((*batch, height - rows, columns), 0, matrix.dtype)
        matrix = xp.concat([matrix, padding], axis=-2)
    if columns <= 2 * width:  # few targets: cheaper to carry them along than to form Q
        whole = backend.triangular_factor(matrix)[..., :height, :]
        R, projected = whole[..., :width], whole[..., width:]
    else:
        Q, R = backend.orthogonal_factors(matrix[..., :width])
        projected = backend.cross(Q, matrix[..., width:])
    return Factor(backend.cast(R, backend.wide), backend.cast(projected, backend.wide))
