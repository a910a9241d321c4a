"""A summary of rows that will not be seen again, by the cheapest route that is accurate enough."""

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision, highest_precision
from arrayfit.linalg import normal
from arrayfit.linalg.arithmetic import column_norms
from arrayfit.linalg.frames import frame_scales, pose_problem
from arrayfit.linalg.moments import Moments, measure
from arrayfit.linalg.pooling import Centre
from arrayfit.linalg.problem import Arrays, Expansion, Problem, count_rows, sum_log_weights
from arrayfit.linalg.qr import Factor, factor_with_constant
from arrayfit.linalg.rank import rounded_offset
from arrayfit.linalg.summary import Summary


def summarise(
    backend: Backend, matrices: Arrays, stored: Precision, expansion: Expansion | None = None
) -> tuple[Summary, Array, Array]:
    """The summary, in the highest precision; the rows with a weight; whether it is valid."""
    xp, working = backend.xp, highest_precision(backend)
    working = working._replace(
        floor=stored.floor if working.name == stored.name else stored.eps / 16
    )
    problem = pose_problem(backend, matrices, working, True, expansion=expansion)
    problem, moments = measure(problem, gram=not problem.is_wide)

    def by_qr() -> tuple[Array, Factor]:
        factor = factor_with_constant(problem, in_runs=True)
        sums = xp.concat([factor.R[..., :1, 1:], factor.projected[..., :1, :]], axis=-1)
        return sums / factor.R[..., :1, :1], factor.centred()

    if problem.is_wide:
        mean, factor = moments.mean, _centred_rows(problem)
    else:
        factor, accurate = _by_gram(problem, moments, stored)
        mean, factor = backend.flow.when(moments.valid & ~accurate, by_qr, (moments.mean, factor))

    x_scale, y_scale = frame_scales(problem)
    root = xp.sqrt(moments.weight)
    scales = x_scale, y_scale, y_scale
    factor = Factor(*(part / root / scale for part, scale in zip(factor, scales, strict=True)))
    if problem.weights is not None:
        root = root * xp.sqrt(backend.cast(problem.weights.largest, backend.highest))
    shift = xp.concat([backend.cast(part, backend.highest) for part in problem.frame[:2]], axis=-1)
    centre = Centre(root, shift, mean / xp.concat([x_scale, y_scale], axis=-1))
    offset = rounded_offset(problem, stored)
    return (
        Summary(centre, factor, offset, sum_log_weights(problem)),
        count_rows(problem),
        moments.valid,
    )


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


def _by_gram(problem: Problem, moments: Moments, stored: Precision) -> tuple[Factor, Array]:
    """The factor whose own solution is the corrected one, and whether it is accurate.

    An error in R then multiplies only the distance from that solution to the final one, which is
    at most the final residual.
    """
    backend, xp = problem.backend, problem.backend.xp
    assert moments.gram is not None
    gram = normal.invert_gram(problem, moments.gram[..., : problem.p])
    solution = normal.solve_with(problem, moments, gram)
    solved = solution.status == 0
    weakness = normal.weakness(problem, gram)
    # Errors relative to the residual's norm: in the slopes with this R, and as the contract allows.
    error = normal.TYPICAL_GRAM_NOISE * problem.precision.eps * weakness * xp.sqrt(weakness)
    rough = solved & (error > xp.clip(stored.eps * weakness, min=stored.floor))
    R = backend.flow.when(rough, lambda: normal.sharpened(problem, moments, gram), gram.R)
    R = R * moments.norm[..., : problem.p]
    return Factor(R, R @ solution.line.coef, solution.residual), solved
