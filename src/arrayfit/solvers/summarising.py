"""A summary of rows that will not be seen again, by the cheapest route that is accurate enough."""

from arrayfit.backends import Array, Backend
from arrayfit.core.arithmetic import column_norms
from arrayfit.core.factor import Factor, factor_with_constant
from arrayfit.core.frames import frame_scales, open_rows
from arrayfit.core.moments import Moments, measure
from arrayfit.core.pooling import Centre
from arrayfit.core.precision import Precision, widest
from arrayfit.core.rank import rounded_offset
from arrayfit.core.rows import Arrays, Expansion, Rows, count_rows, sum_log_weights
from arrayfit.core.summary import Summary
from arrayfit.solvers import normal


def summarise(
    backend: Backend, matrices: Arrays, stored: Precision, expansion: Expansion | None = None
) -> tuple[Summary, Array, Array]:
    """The summary, computed in the widest float; the rows with a weight; whether it is valid."""
    xp, working = backend.xp, widest(backend)
    working = working._replace(
        floor=stored.floor if working.name == stored.name else stored.eps / 16
    )
    rows = open_rows(backend, matrices, working, True, expansion=expansion)
    rows, moments = measure(rows, gram=not rows.is_wide)

    def by_qr() -> tuple[Array, Factor]:
        factor = factor_with_constant(rows, in_runs=True)
        sums = xp.concat([factor.R[..., :1, 1:], factor.projected[..., :1, :]], axis=-1)
        return sums / factor.R[..., :1, :1], factor.centred()

    if rows.is_wide:
        mean, factor = moments.mean, _centred_rows(rows)
    else:
        factor, accurate = _by_gram(rows, moments, stored)
        mean, factor = backend.when(moments.valid & ~accurate, by_qr, (moments.mean, factor))

    x_scale, y_scale = frame_scales(rows)
    root = xp.sqrt(moments.weight)
    scales = x_scale, y_scale, y_scale
    factor = Factor(*(part / root / scale for part, scale in zip(factor, scales, strict=True)))
    if rows.weights is not None:
        root = root * xp.sqrt(backend.cast(rows.weights.largest, backend.wide))
    shift = xp.concat([backend.cast(part, backend.wide) for part in rows.frame[:2]], axis=-1)
    centre = Centre(root, shift, mean / xp.concat([x_scale, y_scale], axis=-1))
    offset = rounded_offset(rows, stored)
    return Summary(centre, factor, offset, sum_log_weights(rows)), count_rows(rows), moments.valid


def _centred_rows(rows: Rows) -> Factor:
    """Wide rows are their own factor, once a Householder reflection has taken out the constant."""
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    block = backend.map_rows(rows.joined_block, rows.arrays, rows.n)
    if rows.n == 1:
        block = xp.concat([block, xp.zeros_like(block)], axis=-2)
    constant, values = block[..., :1], block[..., 1:]
    length = column_norms(xp, constant)
    along = backend.matmul(constant.mT, values) / length + values[..., :1, :]
    centred = values[..., 1:, :] - constant[..., 1:, :] * (along / (length + constant[..., :1, :]))
    return Factor(centred[..., :p], centred[..., p:], xp.zeros_like(along[..., p:]))


def _by_gram(rows: Rows, moments: Moments, stored: Precision) -> tuple[Factor, Array]:
    """The factor whose own solution is the corrected one, and whether it is accurate.

    An error in R then multiplies only the distance from that solution to the final one, which is
    at most the final residual.
    """
    backend, xp = rows.backend, rows.backend.xp
    assert moments.gram is not None
    gram = normal.invert_gram(rows, moments.gram[..., : rows.p])
    solution = normal.solve_with(rows, moments, gram)
    solved = solution.status == 0
    weakness = normal.weakness(rows, gram)
    # Errors relative to the residual's norm: in the slopes with this R, and as the contract allows.
    error = normal.TYPICAL_GRAM_NOISE * rows.precision.eps * weakness * xp.sqrt(weakness)
    rough = solved & (error > xp.clip(stored.eps * weakness, min=stored.floor))
    R = backend.when(rough, lambda: normal.sharpened(rows, moments, gram), gram.R)
    R = R * moments.norm[..., : rows.p]
    return Factor(R, R @ solution.line.coef, solution.residual), solved
