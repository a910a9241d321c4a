"""The sums under the metrics, in a form that merges."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.linalg.pooling import Centre, pool
from arrayfit.metrics.sums import ErrorSums, Residuals, sum_errors


class ErrorSummary(NamedTuple):
    """Each is (..., 1, k). All are zero for a target without weight."""

    centre: Centre  # of the true values
    mae: Array
    rmse: Array
    spread: Array  # the true values' root mean square about their mean


def summarise_errors(residuals: Residuals, largest_weight: Array | None) -> ErrorSummary:
    xp, sums = residuals.backend.xp, sum_errors(residuals, spread=True)
    assert sums.spread_squares is not None
    root_weight = xp.sqrt(xp.ones_like(sums.absolute) * sums.weight)
    summary = ErrorSummary(
        Centre(root_weight, *sums.mean),
        sums.absolute / sums.weight,
        sums.error_scale * (xp.sqrt(sums.error_squares) / root_weight),
        sums.spread_scale * (xp.sqrt(xp.abs(sums.spread_squares)) / root_weight),
    )
    if largest_weight is None:
        return summary
    centre = summary.centre._replace(root_weight=root_weight * xp.sqrt(largest_weight))
    summary = summary._replace(centre=centre)
    return tree_map(lambda part: xp.where(largest_weight == 0, 0.0, part), summary)


def merge_errors(
    backend: Backend, pair: tuple[ErrorSummary, ErrorSummary], _: None
) -> ErrorSummary:
    xp, (first, second) = backend.xp, pair
    centre, (a, b), gap = pool(backend, first.centre, second.centre)
    merged = ErrorSummary(
        centre,
        a * a * first.mae + b * b * second.mae,
        xp.hypot(a * first.rmse, b * second.rmse),
        xp.hypot(xp.hypot(a * first.spread, b * second.spread), gap),
    )
    return backend.flow.select(centre.root_weight == 0, first, merged)


def as_sums(backend: Backend, summary: ErrorSummary) -> ErrorSums:
    """The sums of rows whose weights add up to one."""
    xp, (centre, mae, rmse, spread) = backend.xp, summary
    one = xp.where(centre.root_weight > 0, xp.ones_like(mae), xp.nan)
    return ErrorSums(one, mae, one, xp.sign(spread), centre[1:], rmse, spread)
