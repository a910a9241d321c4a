"""A summary of rows that will not be seen again, by the cheapest route that is accurate enough."""

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision, highest_precision
from arrayfit.linalg.ladder import Demand, factorise
from arrayfit.linalg.pooling import Centre
from arrayfit.linalg.problem import Arrays, Expansion, count_rows, pose_problem, sum_log_weights
from arrayfit.linalg.qr import Factor
from arrayfit.linalg.seminormal import TYPICAL_GRAM_NOISE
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
    # With this factor, the slopes of the merged rows are wrong by about eps κ³ times the residual.
    # That must be within the floor, unless storing the data has already cost eps κ².
    noise = TYPICAL_GRAM_NOISE * working.eps
    most_squared_condition = max((stored.floor / noise) ** (2 / 3), (stored.eps / noise) ** 2)
    demand = Demand(factor_only=True, factor_error=working.eps * most_squared_condition)
    problem, moments, found = factorise(problem, demand)
    mean, factor = found.mean, found.factor
    assert factor is not None

    x_scale, y_scale = problem.scales
    root = xp.sqrt(moments.weight)
    scales = x_scale, y_scale, y_scale
    factor = Factor(*(part / root / scale for part, scale in zip(factor, scales, strict=True)))
    if problem.weights is not None:
        root = root * xp.sqrt(backend.cast(problem.weights.largest, backend.highest))
    shift = xp.concat([backend.cast(part, backend.highest) for part in problem.frame[:2]], axis=-1)
    centre = Centre(root, shift, mean / xp.concat([x_scale, y_scale], axis=-1))
    offset = problem.rounded_offset(stored)
    return (
        Summary(centre, factor, offset, sum_log_weights(problem)),
        count_rows(problem),
        moments.valid,
    )
